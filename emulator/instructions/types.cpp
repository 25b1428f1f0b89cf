#include "emulator/instructions/types.h"

namespace opcheck::emulator {

const Type* Type::named(std::string_view name) {
  using enum Kind;
  static constexpr std::array<Type, 22> kTypes{{
      {"pred", kBits, 1},
      {"b8", kBits, 8},
      {"b16", kBits, 16},
      {"b32", kBits, 32},
      {"b64", kBits, 64},
      {"u4", kUnsigned, 4},
      {"u8", kUnsigned, 8},
      {"u16", kUnsigned, 16},
      {"u32", kUnsigned, 32},
      {"u64", kUnsigned, 64},
      {"s4", kSigned, 4},
      {"s8", kSigned, 8},
      {"s16", kSigned, 16},
      {"s32", kSigned, 32},
      {"s64", kSigned, 64},
      {"f16", kFloat, 16, &kF16},
      {"bf16", kFloat, 16, &kBF16},
      {"tf32", kFloat, 32, &kTF32},
      {"f32", kFloat, 32, &kF32},
      {"f64", kFloat, 64, &kF64},
      {"f16x2", kFloat, 16, &kF16, 2},
      {"bf16x2", kFloat, 16, &kBF16, 2},
  }};
  const auto* found = std::ranges::find(kTypes, name, &Type::name);
  return found == kTypes.end() ? nullptr : found;
}

double rounded(const Format& format, Direction direction, double x) {
  if (direction == Direction::kNearest || !std::isfinite(x) || &format == &kF64)
    return round_to(format, x);
  const bool is_outward = direction == (x < 0 ? Direction::kDown : Direction::kUp);
  double size = std::abs(cut_to(format, x));
  if (is_outward && size != std::abs(x))
    size += std::ldexp(1.0, std::max(std::ilogb(x), format.min_exponent) - format.fraction_bits);
  if (size > format.largest) size = is_outward ? kInfinity : format.largest;
  return std::copysign(size, x);
}

double with_sticky_bit(double x, double rest) {
  if (!std::isfinite(x) || rest == 0 || (bits_of(x) & 1) != 0) return x;
  return std::nextafter(x, std::copysign(kInfinity, rest));
}

}  // namespace opcheck::emulator
