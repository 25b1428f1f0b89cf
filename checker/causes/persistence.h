// Tells rounding from a fault of the same size.
//
// Move each input by some roundings of the narrow format. Rounding errors are then new ones, while
// the error of a lost term, a wrong divisor or a biased scale stays what it was. So over several
// such calls the mean product of two calls' errors, over their mean square, is near 0 for rounding
// and near 1 for a fault. This share is the errors' *persistence*.
//
// Moving one input alone renews only the roundings that come after it, which tells where they are.
#pragma once

#include "checker/causes/hypothesis.h"

namespace opcheck {

// Much further, and a fault's error is a new one too.
inline constexpr double kMostReach = 0.25;

class MovedCalls {
 public:
  // Moves each element by up to `reach` of itself: in one input slot, or in all. Calls go on until
  // the persistence is known to about `accuracy`.
  MovedCalls(const Symptom& symptom, double reach, std::optional<size_t> only, double accuracy);

  // NaN if the kernel made no errors, or gave no results.
  double persistence() const;
  double persistence_of(const Override& model) const;
  // The kernel's, without what the model predicts. Sums that absorb their terms do have a bias.
  double persistence_beyond(const Override& model) const;

 private:
  bool add_call(double reach, std::optional<size_t> only, int number);
  Arrays errors_of(const Override& model) const;

  Symptom symptom_;
  std::vector<Inputs> inputs_;
  Arrays exact_;
  Arrays errors_;
};

// How far inputs must move for the roundings of these allowances to be new ones.
double reach_for(const Symptom& symptom, const Allowances& allowed);

}  // namespace opcheck
