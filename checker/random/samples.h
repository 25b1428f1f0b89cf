// Samples of a graph that draws random numbers. The steps that no draw reaches are computed once.
#pragma once

#include "checker/budget/sampler.h"

namespace opcheck {

using NodeValues = std::map<int, Values>;

class RandomSamples {
 public:
  // A negative root stands for an absent tensor.
  RandomSamples(const Program& program, std::vector<int> roots, const Arrays& inputs);

  const Graph& graph() const { return program_->graph(); }
  const std::vector<int>& roots() const { return roots_; }
  // The nodes that a draw reaches, arguments first.
  const std::vector<int>& random_steps() const { return steps_; }
  bool is_random(int id) const { return !fixed_.contains(behind_whole_views(graph(), id)); }
  // Of a node that a random step reads, and that no draw reaches.
  Values fixed_value(int id) const;

  // Each number gives other draws.
  NodeValues draws(uint64_t number) const;
  // The roots, if these nodes have these values. They must include the draws that the roots need.
  Arrays given(NodeValues values) const;
  Arrays sample(uint64_t number) const { return given(draws(number)); }

  // Visits the same graph as a kernel's roundings could leave its fixed steps, wherever that
  // changes a whole number, or which elements are zero.
  void for_each_rounding(const Arrays& inputs, const Precision& precision,
                         const std::function<void(const RandomSamples&)>& visit) const;

 private:
  const Program* program_;
  std::vector<int> roots_;
  std::vector<int> steps_;
  NodeValues fixed_;
};

}  // namespace opcheck
