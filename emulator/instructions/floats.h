// What the instructions on floats share.
#pragma once

#include "emulator/instructions/decoder.h"

namespace opcheck::emulator {

// The least size that .ftz keeps, or 0 without it.
double take_flush(Decoder& statement, const Type& type);

// Runs a step with the processor rounding in this direction.
Step directed(Direction direction, Step step);

// As .sat and .relu clamp a result.
inline double saturated(double x) { return x > 0 ? std::min(x, 1.0) : 0; }
inline double rectified(double x) { return x <= 0 ? 0 : x; }

// The lesser or the greater of two. -0 is less than 0, and a number is preferred to NaN.
template <class T>
T extreme_of(T a, T b, bool wants_less) {
  const bool is_less = a < b || (a == b && std::signbit(a));
  return std::isnan(b) || (!std::isnan(a) && is_less == wants_less) ? a : b;
}

// What an .approx instruction gives, before that is rounded.
//
// A card's errors are not published, only their bounds. So each gets an error that depends on
// nothing but the argument, and is evenly spread up to a good part of the bound. A kernel then
// looks about as accurate as it is. An exact result and a power of two stay, as libdevice expects.
struct Approximation {
  std::string_view opcode;
  double (*exact)(double);
  double relative = 0;  // the largest error, as a share of the result
  double absolute = 0;

  static const Approximation& of(std::string_view opcode);
  double operator()(double argument) const;
};

}  // namespace opcheck::emulator
