// Element types, and the floating-point formats behind them.
//
// A format with m stored fraction bits spaces its numbers 2^(e - m) apart in [2^e, 2^(e+1)), and
// evenly below 2^min_exponent. Rounding to nearest errs by at most u|x|, with u = 2^-(m+1).
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace opcheck {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

enum class DType : uint8_t {
  kF64,
  kF32,
  kF16,
  kBF16,
  kF8E4M3,
  kF8E5M2,
  kI32,
  kI64,
  kBool,
  kI8,
  kU8,
  kI16
};

struct Format {
  std::string_view name;
  int fraction_bits = 0;
  int min_exponent = 0;  // of the smallest normal number
  double largest = 0;
  bool has_infinity = true;

  double unit() const { return std::ldexp(1.0, -fraction_bits - 1); }
  double smallest_normal() const { return std::ldexp(1.0, min_exponent); }
  double smallest() const { return std::ldexp(1.0, min_exponent - fraction_bits); }

  // Whether every number of `other` is one of this format's.
  bool holds(const Format& other) const {
    return fraction_bits >= other.fraction_bits && min_exponent <= other.min_exponent;
  }
  bool operator==(const Format&) const = default;
};

inline constexpr Format kF64{"f64", 52, -1022, std::numeric_limits<double>::max()};
inline constexpr Format kF32{"f32", 23, -126, 0x1.fffffep127};
inline constexpr Format kTF32{"tf32", 10, -126, 0x1.ffcp127};
inline constexpr Format kF16{"f16", 10, -14, 65504};
inline constexpr Format kBF16{"bf16", 7, -126, 0x1.fep127};
inline constexpr Format kF8E4M3{"f8e4m3fn", 3, -6, 448, false};
inline constexpr Format kF8E5M2{"f8e5m2", 2, -14, 57344};

// Rounds once, to nearest with ties to even. Overflow gives infinity, or NaN without one.
inline double round_to(const Format& format, double x) {
  if (format.fraction_bits >= kF64.fraction_bits) return x;
  // Adding 1.5 * 2^52 spacings pushes the bits to be dropped off the end of the double.
  const double size = std::abs(x);
  const auto exponent = std::clamp<int64_t>(std::bit_cast<int64_t>(size) >> 52,
                                            format.min_exponent + 1023, 1023 + 200);
  const auto pusher =
      std::bit_cast<double>(((exponent + 52 - format.fraction_bits) << 52) | (int64_t{1} << 51));
  const double rounded = (size + pusher) - pusher;
  const double beyond = format.has_infinity ? kInfinity : kNaN;
  return std::copysign(rounded > format.largest ? beyond : rounded, x);
}

// Rounds toward zero. The result may be past the format's largest number.
inline double cut_to(const Format& format, double x) {
  const auto exponent = std::clamp<int64_t>(std::bit_cast<int64_t>(std::abs(x)) >> 52,
                                            std::max(format.min_exponent, -900) + 1023, 2046);
  const auto spacing = std::bit_cast<double>((exponent - format.fraction_bits) << 52);
  return std::trunc(x / spacing) * spacing;
}

constexpr bool is_float(DType dtype) { return dtype <= DType::kF8E5M2; }
constexpr bool is_fp8(DType dtype) { return dtype == DType::kF8E4M3 || dtype == DType::kF8E5M2; }

constexpr bool is_integer(DType dtype) { return !is_float(dtype) && dtype != DType::kBool; }

// The least and the largest of a dtype that is no float, as far as fp64 holds them all.
std::pair<double, double> range_of(DType dtype);
// Integers and booleans are held exactly, as in f64.
const Format& format_of(DType dtype);
int64_t byte_size(DType dtype);
std::string dtype_name(DType dtype);
// As NumPy and PyTorch have it.
std::string long_dtype_name(DType dtype);
std::vector<std::string> dtype_names();

// Both also take NumPy's and PyTorch's spellings, in any letter case.
std::optional<DType> parse_dtype(std::string_view text);
std::optional<Format> parse_format(std::string_view text);

}  // namespace opcheck
