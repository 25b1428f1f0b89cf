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
  kF8E8M0,
  kF6E2M3,
  kF6E3M2,
  kF4E2M1,
  kI32,
  kI64,
  kBool,
  kI8,
  kU8,
  kI16,
  kI4,
  kU4
};

struct Format {
  std::string_view name;
  int fraction_bits = 0;
  int min_exponent = 0;  // of the smallest normal number
  double largest = 0;
  bool has_infinity = true;
  bool has_nan = true;
  double least = 0;  // in size; not zero in a format that has no zero, and no sign either

  double unit() const { return std::ldexp(1.0, -fraction_bits - 1); }
  double smallest_normal() const { return std::ldexp(1.0, min_exponent); }
  double smallest() const { return std::ldexp(1.0, min_exponent - fraction_bits); }
  // The distance between its numbers around x. This vectorises.
  double ulp(double x) const {
    const auto power = [](int exponent) {
      return std::bit_cast<double>(uint64_t{1023U + exponent} << 52);
    };
    const auto binade = std::bit_cast<double>(std::bit_cast<uint64_t>(x) & (uint64_t{0x7FF} << 52));
    return std::max(binade, power(min_exponent)) * power(-fraction_bits);
  }

  // What a size past the largest becomes.
  double beyond() const { return has_infinity ? kInfinity : (has_nan ? kNaN : largest); }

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
inline constexpr Format kF8E8M0{"f8e8m0", 0, -127, 0x1p127, false, true, 0x1p-127};
inline constexpr Format kF6E2M3{"f6e2m3", 3, 0, 7.5, false, false};
inline constexpr Format kF6E3M2{"f6e3m2", 2, -2, 28, false, false};
inline constexpr Format kF4E2M1{"f4e2m1", 1, 0, 6, false, false};

// Rounds once, to nearest with ties to even. Overflow gives infinity, else NaN, else the largest.
inline double round_to(const Format& format, double x) {
  if (format.fraction_bits >= kF64.fraction_bits) return x;
  // Adding 1.5 * 2^52 spacings pushes the bits to be dropped off the end of the double.
  const double size = std::abs(x);
  const auto exponent = std::clamp<int64_t>(std::bit_cast<int64_t>(size) >> 52,
                                            format.min_exponent + 1023, 1023 + 200);
  const auto pusher =
      std::bit_cast<double>(((exponent + 52 - format.fraction_bits) << 52) | (int64_t{1} << 51));
  const double rounded = (size + pusher) - pusher;
  const double held = rounded < format.least ? format.least : rounded;
  return std::copysign(held > format.largest ? format.beyond() : held, x);
}

// Rounds toward zero. The result may be past the format's largest number.
inline double cut_to(const Format& format, double x) {
  const auto exponent = std::clamp<int64_t>(std::bit_cast<int64_t>(std::abs(x)) >> 52,
                                            std::max(format.min_exponent, -900) + 1023, 2046);
  const auto spacing = std::bit_cast<double>((exponent - format.fraction_bits) << 52);
  return std::trunc(x / spacing) * spacing;
}

constexpr bool is_float(DType dtype) { return dtype <= DType::kF4E2M1; }
constexpr bool is_fp8(DType dtype) { return dtype == DType::kF8E4M3 || dtype == DType::kF8E5M2; }
// A float of fewer than 16 bits, which kernels store but do not compute in.
constexpr bool is_minifloat(DType dtype) { return is_float(dtype) && dtype >= DType::kF8E4M3; }
// One that serves only as a code or a scale: it has no gradient, and is judged by its rounding.
constexpr bool is_code_float(DType dtype) { return is_minifloat(dtype) && !is_fp8(dtype); }
constexpr bool is_integer(DType dtype) { return !is_float(dtype) && dtype != DType::kBool; }
constexpr bool is_unsigned(DType dtype) {
  return dtype == DType::kU8 || dtype == DType::kU4 || dtype == DType::kBool ||
         dtype == DType::kF8E8M0;
}

// The least and the largest of a dtype that is no float, as far as fp64 holds them all.
std::pair<double, double> range_of(DType dtype);
// Integers and booleans are held exactly, as in f64.
const Format& format_of(DType dtype);
int bit_size(DType dtype);
// Of an element that is stored alone.
inline int64_t byte_size(DType dtype) { return (bit_size(dtype) + 7) / 8; }
// In a kernel's memory, elements of 4 bits lie two to a byte, the first in the low half. Those of 6
// lie in the low bits of one byte each.
inline bool is_packed(DType dtype) { return bit_size(dtype) == 4; }
inline int64_t bytes_for(DType dtype, int64_t count) {
  return is_packed(dtype) ? (count + 1) / 2 : count * byte_size(dtype);
}
std::string dtype_name(DType dtype);
// As NumPy and PyTorch have it.
std::string long_dtype_name(DType dtype);
std::vector<std::string> dtype_names();

// Both also take NumPy's and PyTorch's spellings, in any letter case.
std::optional<DType> parse_dtype(std::string_view text);
std::optional<Format> parse_format(std::string_view text);

// opcheck holds a complex tensor as a real one with one more axis, for the two parts of each
// number. So c64 and c128 are no DType: they are f32 and f64 with a flag beside them.
std::string dtype_name(DType parts, bool is_complex);
// That of the parts, if the text names a complex type.
std::optional<DType> parse_complex_dtype(std::string_view text);
// That of the parts or the elements, whichever the text names.
inline std::optional<DType> parse_real_dtype(std::string_view text) {
  return parse_dtype(text) ? parse_dtype(text) : parse_complex_dtype(text);
}
// The parts of the complex type that goes with this one.
constexpr DType complex_parts(DType dtype) { return dtype == DType::kF64 ? dtype : DType::kF32; }

}  // namespace opcheck
