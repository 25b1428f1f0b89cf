// Arithmetic on errors, in forms that vectorise.
#pragma once

#include "ops/tensor/dtype.h"

namespace opcheck {

inline bool is_finite(double x) { return std::abs(x) < kInfinity; }

// Two NaNs count as equal.
inline constexpr auto differs = [](double a, double b) { return a != b && (a == a || b == b); };

// A zero wins, even against an infinity or a NaN.
inline double times(double a, double b) { return a == 0 || b == 0 ? 0 : a * b; }

// The root of the sum of the squares, without overflow or underflow.
template <class... Doubles>
double root_of_squares(Doubles... x) {
  const double size = (... + std::abs(x));
  const double down = size > 0x1p500 ? 0x1p-600 : (size < 0x1p-500 ? 0x1p600 : 1);
  const double up = size > 0x1p500 ? 0x1p600 : (size < 0x1p-500 ? 0x1p-600 : 1);
  return std::sqrt((... + (x * down * (x * down)))) * up;
}

inline double quadrature(double a, double b) { return root_of_squares(a, b); }

}  // namespace opcheck
