// Runs a graph several times, each time with other rounding errors.
//
// A primitive says only what error it adds itself. No rule passes errors on: each run is a plain
// evaluation, so it carries every correlation of fan-out, broadcasts and cancellation.
#pragma once

#include <functional>

#include "checker/budget/noise.h"
#include "checker/limits.h"
#include "ops/graph/quantisation.h"
#include "ops/graph/tiles.h"
#include "ops/library/program.h"

namespace opcheck {

// How much work goes into an error budget.
enum class Effort : uint8_t {
  // Large steps get no samples, and add an error only on their way out to a result. This costs
  // little more than the exact values, and gives a budget that is too tight.
  kRough,
  kSampled,
  kThorough,  // more samples
};

inline int sample_count(Effort effort) {
  return effort == Effort::kThorough ? limits::kMoreSamples : limits::kSamples;
}

// One node in some runs.
struct Sampled {
  Values exact;
  Arrays runs;               // no array where it is exact
  OwnError error;            // not yet in `runs`
  bool is_large = false;     // a tile of a large step
  bool is_carried = false;   // its one run strays in one direction, and so says nothing of averages
  double unit = 0;           // a kernel's value already fits a format with this unit roundoff
  bool given = true;         // no step has rounded it
  bool was_rounded = false;  // it has errors beside those of decisions that flipped
};

// The rounding that storing `x` in `format` adds, if any.
std::optional<Format> rounding_to(const Format& format, const Sampled& x);

// How many runs go through a graph together, if one of them holds this many elements at a time.
int runs_at_once(double peak_elements);

class Sampler {
 public:
  // Sees each node of the tiles that is no view, with its arguments' exact values, before it gets
  // its own error. Different tiles may come from different threads.
  using Observer =
      std::function<void(int id, const Arrays& arguments, std::span<const Run>, const Sampled&)>;

  // `tiles` are made from the program's graph, and `roots` are the wanted nodes in them.
  Sampler(const Program& program, int order, const Tiles& tiles, std::vector<int> roots,
          const Arrays& inputs, const Precision& precision, Effort effort);

  // Makes the run that really rounds, and the samples. The observer sees some of them at a time.
  void run(const Observer& observe);

  // After `run`: the roots' values if each decision that a sample could flip had gone the other
  // way, with a jump at each such kink. Nothing if there was none, or if there are several tiles.
  Arrays across_kinks() const;

 private:
  using Shared = std::shared_ptr<const Sampled>;
  static constexpr size_t kCarried = 1;  // among the runs of a rough pass: the first sample

  Precision precision_at(const Node& node) const {
    return (graph().has_step_dtypes ? precision_.of_step(node.dtype) : precision_)
        .of_named_step(node.step);
  }
  bool holds_no_runs() const;
  Sampled step(int id, const std::vector<Shared>& arguments, std::span<const Run> runs,
               const Observer& observe);
  Sampled evaluated(int id, const std::vector<Shared>& arguments, const Arrays& x,
                    std::span<const Run> runs);
  Values decided(int id, const Arrays& x, const Values& margin, const Values& answer,
                 const Values& flipped, Run run);
  void add_own_error(int id, const std::vector<Shared>& arguments, const Arrays& x,
                     Sampled& y) const;

  const Graph& graph() const { return tiles_.graph; }
  int origin(int id) const { return tiles_.origins[id]; }
  Tiles::Role role(int id) const { return tiles_.roles[id]; }
  // In an alike sample, the tiles of one step share their errors.
  int source(int id, Run run) const { return run.is_apart() ? id : origin(id); }
  OwnError own_error(int id, const std::vector<Shared>& arguments, const Arrays& x, const Values& y,
                     const Precision& precision) const;

  // sampler_rough.cpp
  bool is_rough() const { return effort_ == Effort::kRough; }
  std::vector<bool> steps_leading_out() const;
  void carry_one_run(int id, const std::vector<Shared>& arguments, const Arrays& x,
                     Sampled& y) const;

  const Tiles& tiles_;
  std::vector<int> roots_;
  const Arrays& inputs_;
  const Precision& precision_;
  Effort effort_;
  // By node of the tiles.
  std::vector<bool> is_used_;
  std::vector<bool> leads_out_;  // it is large, and reaches a large result element by element
  std::map<int, Values> other_answers_;  // of decisions that could go either way
  Quantisation quantisation_;
  // By node of the program's graph.
  std::vector<int> uses_;        // behind views
  std::vector<bool> is_shared_;  // all its uses see one value
  std::map<int, Format> saved_;  // what order 0 stored, which derivatives may read
};

}  // namespace opcheck
