#include "ops/tensor/fill.h"

#include <bit>
#include <cmath>
#include <numbers>

namespace opcheck {
namespace {

// SplitMix64's step and output function (Steele, Lea and Flood, 2014).
constexpr uint64_t kStep = 0x9E3779B97F4A7C15;

uint64_t mix(uint64_t z) {
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
  return z ^ (z >> 31);
}

// A double in [1, 2) with the given 52 fraction bits.
double with_fraction(uint64_t bits) { return std::bit_cast<double>((uint64_t{1023} << 52) | bits); }

// Uniform in (0, 1), ends excluded.
double unit(uint64_t key, uint64_t counter) {
  return with_fraction(mix(key + (counter * kStep)) >> 12) - (1 - 0x1p-53);
}

// log(m 2^e) = e log 2 + 2 atanh((m - 1) / (m + 1)), with m in [1/sqrt 2, sqrt 2).
double logarithm(double x) {
  const auto bits = std::bit_cast<uint64_t>(x * std::numbers::sqrt2);
  const double exponent = ((with_fraction(bits >> 52) - 1) * 0x1p52) - 1023;
  const double m = x * std::bit_cast<double>((2046 - (bits >> 52)) << 52);
  const double t = (m - 1) / (m + 1);
  double series = 0;
#pragma GCC unroll 8
  for (int n = 15; n > 0; n -= 2) series = (series * (t * t)) + (1.0 / n);
  return (exponent * std::numbers::ln2) + (2 * t * series);
}

// Taylor's series, for |x| <= pi / 2.
double sine(double x) {
  double series = 1;
#pragma GCC unroll 8
  for (int n = 16; n > 0; n -= 2) series = 1 - (series * (x * x) * (1.0 / (n * (n + 1))));
  return x * series;
}

// The Box-Muller transform. Only inlined does it vectorise.
[[gnu::always_inline]] inline double normal(uint64_t key, uint64_t position) {
  return std::sqrt(-2 * logarithm(unit(key, 2 * position))) *
         sine(std::numbers::pi * (unit(key, (2 * position) + 1) - 0.5));
}

// Glorot and Bengio's bound. Axes after the first two count toward both fans.
double xavier_bound(const Shape& shape) {
  const int64_t first = shape.empty() ? 1 : shape[0];
  const int64_t fans = (first + (shape.size() > 1 ? shape[1] : first)) * extent(shape, ~Axes{3});
  return std::sqrt(6.0 / static_cast<double>(std::max<int64_t>(fans, 1)));
}

}  // namespace

template <class T>
Array<T> draw(const Fill& fill, const Shape& shape, uint64_t seed, std::string_view stream) {
  uint64_t key = mix(seed + kStep);
  for (const char letter : stream) key = mix(key + kStep + static_cast<unsigned char>(letter));
  const double a = fill.first;
  const double b = fill.second;
  switch (fill.kind) {
    case Fill::Kind::kNormal:
      return generate<T>(shape, [=](int64_t i) { return a + (b * normal(key, i)); });
    case Fill::Kind::kUniform:
      return generate<T>(shape, [=](int64_t i) { return a + ((b - a) * unit(key, i)); });
    case Fill::Kind::kIntegers:
      return generate<T>(shape, [=](int64_t i) {
        return std::min(b, a + std::floor((b - a + 1) * unit(key, i)));
      });
    case Fill::Kind::kSigns:
      return generate<T>(shape, [=](int64_t i) { return unit(key, i) < 0.5 ? -1 : 1; });
    case Fill::Kind::kXavier: {
      const double bound = a * xavier_bound(shape);
      return draw<T>({Fill::Kind::kUniform, -bound, bound}, shape, seed, stream);
    }
    case Fill::Kind::kConstant: break;
  }
  return Array<T>::constant(shape, static_cast<T>(a));
}

template Array<float> draw(const Fill&, const Shape&, uint64_t, std::string_view);
template Array<double> draw(const Fill&, const Shape&, uint64_t, std::string_view);

}  // namespace opcheck
