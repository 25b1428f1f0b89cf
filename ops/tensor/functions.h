// exp and tanh without branches or calls, so that loops over them vectorise. Unlike Eigen's, they
// are right at infinities and subnormals: exp to one unit in the last place, and tanh to three.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace opcheck::vectorised {

// e^x = 2^k (1 + rest)
struct Reduced {
  // Adding this leaves the nearest whole number in the last bits.
  static constexpr double kPusher = 0x1.8p52;

  explicit Reduced(double x) : k(((x * std::numbers::log2e) + kPusher) - kPusher) {
    // The first part of log 2 is short enough for an exact product.
    const double r = (x - (k * 0x1.62e42fep-1)) - (k * 0x1.f473de6af278fp-30);
    double series = 0;
    double factorial = 6227020800;
#pragma GCC unroll 12
    for (int n = 13; n >= 2; factorial /= n--) series = (series * r) + (1 / factorial);
    rest = r + (r * r * series);
  }

  static double two_to(double whole) {
    return std::bit_cast<double>((std::bit_cast<uint64_t>(whole + kPusher) + 1023) << 52);
  }

  double k;
  double rest = 0;
};

template <class T>
[[gnu::always_inline]] inline T exp(T x) {
  const Reduced e(x < -750 ? -750 : (x > 710 ? 710 : x));
  // In two factors, so that the result may overflow or be subnormal.
  const double half = ((e.k / 2) + Reduced::kPusher) - Reduced::kPusher;
  return static_cast<T>((1 + e.rest) * Reduced::two_to(half) * Reduced::two_to(e.k - half));
}

template <class T>
[[gnu::always_inline]] inline T tanh(T x) {
  const Reduced e(std::abs(x) > 20 ? 40 : 2 * std::abs(x));
  const double power = Reduced::two_to(e.k);
  const double less_one = (power * e.rest) + (power - 1);
  return std::copysign(static_cast<T>(less_one / (less_one + 2)), x);
}

}  // namespace opcheck::vectorised
