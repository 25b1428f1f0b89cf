// What the samples say of one result. Its last step's error is known, and needs no samples.
#pragma once

#include "checker/budget/expected.h"
#include "checker/budget/sampler.h"

namespace opcheck {

class Tally {
 public:
  // The parts of one result have different numbers, so that they draw different errors.
  Tally(const Node& node, DType dtype, const Precision& precision, Effort effort, int part = 0);

  void add(std::span<const Run> runs, const Sampled& y);
  Expected finish();

 private:
  void start(const Sampled& y);
  void widen_range(const Values& value);
  void measure_averages();

  bool is_whole_;  // it errs by whole steps
  bool on_grid_;
  Precision precision_;
  Effort effort_;
  int samples_;
  int part_;
  Expected expected_;
  double least_share_ = 0;  // a result that was computed has at least one rounding
  Values probes_;
  OwnError probe_error_;
  Arrays errors_;  // at the probes, by run
};

// From the node behind a root's views to the root.
void move_to(const Graph& graph, int root, Expected& expected);

}  // namespace opcheck
