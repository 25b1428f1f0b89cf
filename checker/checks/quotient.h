// Central differences of one order of the fp64 reference, along one of its inputs.
//
// With f the results and v their cotangents, D(h) = <v, f(x + h d) - f(x - h d)> / 2h tends to
// <d, gradient>. Richardson's (4 D(h/2) - D(h)) / 3 removes the error's h^2 term, and the size of
// that term bounds what is left. Decisions keep the values that they have at x, so no step crosses
// a kink. No derivative rule enters a difference.
#pragma once

#include "checker/data/dataset.h"

namespace opcheck {

struct Quotient {
  double step = 0;
  double central = 0;  // D(h)
  double forward = 0;  // <v, f(x + h d) - f(x)> / h
  double value = 0;    // extrapolated
  double error = 0;    // of `value`: truncation and rounding
};

class Differencer {
 public:
  // Differences order `order - 1` along its input `slot`, under the cotangents of `order`.
  Differencer(const Program& program, Dataset& dataset, int order, size_t slot);

  Quotient along(const Values& direction, double step) const;
  // <d, gradient> by the derivative rules, at x + h d.
  double exact_slope(const Values& direction, double step) const;

  // The inputs of the order below, moved by `step` along `direction`.
  std::vector<Values> moved(const Values& direction, double step) const;
  // <v, ahead - here> / h, for results of the order below.
  double forward(const std::vector<Values>& ahead, const std::vector<Values>& here,
                 double step) const;
  // The same of the reference as it is, with decisions free to change.
  double forward_across_kinks(const Values& direction, const Quotient& quotient) const;
  // How far a correct kernel's own errors can move its forward difference, times h.
  double kernel_noise() const;

 private:
  std::vector<std::vector<Values>> results_at(const Values& direction,
                                              const std::vector<double>& steps) const;

  const Program& program_;
  Dataset& dataset_;
  int order_;
  size_t slot_;
  std::vector<Values> cotangents_;  // zero where the result is not finite
  Values unseen_;                   // what the cotangents there add to the gradient
  std::vector<int> roots_;          // the results that depend on the slot
  std::vector<int> degree_;         // of each node as a polynomial in the slot; 3 stands for more
  bool holds_decisions_ = false;
  bool is_quadratic_ = true;
  double noise_ = 0;  // the rounding error of D(h), times h
};

// sum of a b, with 0 times anything 0; and the square root of the sum of its squares.
double dot(const Values& a, const Values& b);
double product_norm(const Values& a, const Values& b);
inline double finite_norm(const Values& x) {
  return product_norm(x, map([](double v) { return is_finite(v); }, x));
}

}  // namespace opcheck
