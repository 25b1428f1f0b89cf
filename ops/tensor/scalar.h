// Arithmetic on errors, in forms that vectorise.
#pragma once

#include "ops/tensor/dtype.h"

namespace opcheck {

inline bool is_finite(double x) { return std::abs(x) < kInfinity; }

// A zero wins, even against an infinity or a NaN.
inline double times(double a, double b) { return a == 0 || b == 0 ? 0 : a * b; }

// sqrt(a^2 + b^2), without overflow or underflow.
inline double quadrature(double a, double b) {
  const double size = std::abs(a) + std::abs(b);
  const double down = size > 0x1p500 ? 0x1p-600 : (size < 0x1p-500 ? 0x1p600 : 1);
  const double up = size > 0x1p500 ? 0x1p600 : (size < 0x1p-500 ? 0x1p-600 : 1);
  return std::sqrt((a * down * (a * down)) + (b * down * (b * down))) * up;
}

}  // namespace opcheck
