// Sums, maxima and products of arrays, in the arrays' own type.
#pragma once

#include <string>

#include "ops/tensor/array.h"
#include "ops/tensor/scalar.h"

namespace opcheck {

inline Values absolute(const Values& x) {
  return map([](double v) { return std::abs(v); }, x);
}
inline Values finite_or_zero(const Values& x) {
  return map([](double v) { return is_finite(v) ? v : 0; }, x);
}

// Reductions keep their axes, at size 1. Sums are pairwise.
template <class T>
Array<T> sum_over(const Array<T>& x, Axes axes);

Values mean_over(const Values& x, Axes axes);
// The root mean square, with 0 for each element that is not finite.
Values rms_over(const Values& x, Axes axes);

// NaN wins; the maximum of nothing is -inf.
template <class T>
Array<T> max_over(const Array<T>& x, Axes axes);

// The largest size of a finite element, or 0.
template <class T>
Array<T> largest_finite_over(const Array<T>& x, Axes axes);

// Undoes a broadcast from `shape`.
template <class T>
Array<T> sum_to(const Array<T>& x, const Shape& shape);

// Zeros of `shape`, with `x` where `slice` points.
template <class T>
Array<T> padded(const Array<T>& x, const Slice& slice, const Shape& shape);

template <class T>
Array<T> concatenated(const std::vector<Array<T>>& parts, int64_t axis);

// A sum of products in Einstein's notation, one letter for each axis: "ik", "kj", "ij" is a matrix
// product. Each letter stands in at least two of the three, and at most once in each.
struct Contraction {
  std::string left;
  std::string right;
  std::string result;

  Contraction swapped() const { return {right, left, result}; }
  // The axes of the left operand that are summed over.
  Axes summed() const;
  // The result's axes that bear the letters of the left operand's `axes`.
  Axes kept(Axes axes) const;
  // The right operand's axes that bear the letters of the left operand's `axes`.
  Axes opposite(Axes axes) const;
  Shape result_shape(const Shape& a, const Shape& b) const;
  // The order that puts the left operand's axes as the result has them, the summed ones last.
  Shape result_order() const;
  // A left operand whose summed axes have size 1, broadcast to the result's shape.
  Values broadcast_over(const Values& rows, const Shape& shape) const;
  auto operator<=>(const Contraction&) const = default;
};

// [..., M, K] by [..., K, N] at the given rank.
Contraction matrix_contraction(size_t rank);

// Any contraction as one product of [B, M, K] by [B, K, N].
class Stacking {
 public:
  Stacking(const Contraction& how, const Shape& a, const Shape& b);

  template <class A, class Multiply>
  A apply(const A& a, const A& b, const Multiply& multiply) const {
    return multiply(a.permuted(left_.order).reshaped(left_.shape),
                    b.permuted(right_.order).reshaped(right_.shape))
        .reshaped(result_.shape)
        .permuted(result_.order);
  }

 private:
  struct Form {
    Shape order;
    Shape shape;
  };
  Form left_;
  Form right_;
  Form result_;
};

template <class T>
Array<T> contract(const Array<T>& a, const Array<T>& b, const Contraction& how);

}  // namespace opcheck
