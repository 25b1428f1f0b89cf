// The values of an input at which a comparison, a floor or a rounding in the op changes its answer.
#pragma once

#include "ops/library/program.h"

namespace opcheck {

// Only thresholds are found that an element reaches by itself, without a sum on the way.
class Thresholds {
 public:
  Thresholds(const Program& program, size_t input);

  size_t count() const { return steps_.size(); }
  // The input with each element on its nearest threshold number `which`, and NaN where it has none.
  Values nearest(size_t which, Arrays inputs) const;
  // Not zero where the input lies exactly on any of them, or within `reach` of one.
  Values touched(const Arrays& inputs, double reach = 0) const;

 private:
  Graph graph_;
  size_t input_;
  std::vector<int> steps_;  // of the Gauss-Newton method
};

}  // namespace opcheck
