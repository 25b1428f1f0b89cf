// The values that the results of a random op can take, where they are few enough to list.
//
// A *source* is a comparison of a uniform draw, which has two outcomes, or a categorical draw,
// which has one for each weight that is not zero. If an element of a result depends on only one
// element of one source, its possible values follow from giving all sources each of their outcomes
// in turn.
#pragma once

#include "checker/budget/scores.h"
#include "checker/random/samples.h"

namespace opcheck {

// The results with their error budgets, if these nodes have these values.
using BudgetsGiven = std::function<std::vector<Expected>(const NodeValues&)>;

struct Impossible {
  size_t result = 0;
  int64_t position = 0;
  double got = 0;
  std::vector<double> possible;
  bool contradicts_another = false;  // it is possible alone, but not beside another element
};

class Outcomes {
 public:
  Outcomes(const RandomSamples& samples, const BudgetsGiven& budgets);

  // Leaves out the elements whose possible values rounding could change, as a tie in a top-k does.
  void leave_out_undecided(const RandomSamples& samples, const Arrays& inputs,
                           const Precision& precision);
  // By result: not zero where it is left out. No array if nowhere.
  const Arrays& undecided() const { return undecided_; }
  // The results at the two outcomes of the comparisons. Empty if there is no such source.
  const std::vector<std::vector<Expected>>& extremes() const { return extremes_; }

  struct Reading {
    std::optional<Impossible> impossible;
    // Among the comparisons whose outcome the results show, the share whose draw was low.
    double low_share = 0;
  };
  Reading read(const Arrays& results) const;

 private:
  using Sets = std::vector<std::vector<double>>;  // by element, in rising order
  std::vector<Sets> categorical_sets(const RandomSamples& samples) const;

  int64_t comparisons_ = 0;  // source elements up to this number belong to comparisons
  // By result, the number of the source element behind each element: 0 for none, -1 for several.
  Arrays lineages_;
  std::vector<std::vector<Expected>> extremes_;
  std::vector<Sets> sets_;  // by result; empty unless it holds whole numbers
  Arrays undecided_;
};

}  // namespace opcheck
