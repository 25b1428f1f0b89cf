// Measures results against their error budgets, with no more effort than the verdict needs.
//
// Samples are the costly part. So a large result first meets a rough budget, which is too tight: a
// tile that passes even that needs no more. The other tiles get samples, and those that are still
// near a limit get more.
#pragma once

#include "checker/budget/expectation.h"
#include "checker/budget/scores.h"

namespace opcheck {

// What the results of a call are compared with.
struct Standard {
  std::shared_ptr<Expectation> expectation;      // null if they are not compared
  std::map<size_t, Tolerance> tolerances;        // by result, in place of its budget
  bool elements_only = false;                    // no statistics over a tensor
  std::function<void(size_t, Expected&)> widen;  // changes any tile of that result
  bool is_reversed = false;  // the call had the expectation's inputs back to front

  Criterion criterion(size_t result, const Expected& expected) const;
};

struct Measurement {
  std::map<size_t, Scores> scores;  // by result
  std::vector<Effort> efforts;      // that it took, by tile
};

// `got` is by result. One without an array is left out.
Measurement measure(const Standard& standard, const Arrays& got);

// The whole results at those efforts, as the call should have given them.
std::vector<Expected> expected_results(const Standard& standard,
                                       const std::vector<Effort>& efforts);

}  // namespace opcheck
