// cvt, between all the types of numbers.
#include "emulator/instructions/floats.h"

namespace opcheck::emulator {
namespace {

// An integer of 64 bits, signed or not, as the nearest that a narrower type has.
u64 clamped_to(const Widen& range, u64 x, bool is_signed) {
  if (is_signed && static_cast<int64_t>(x) < 0)
    return std::max(static_cast<int64_t>(x), static_cast<int64_t>(range.least()));
  return std::min(x, range.largest());
}

double whole(Direction direction, double x) {
  switch (direction) {
    case Direction::kNearest: return std::rint(x);
    case Direction::kZero: return std::trunc(x);
    case Direction::kDown: return std::floor(x);
    default: return std::ceil(x);
  }
}

std::optional<Direction> take_whole_direction(Decoder& s) {
  const int position = s.take_any({"rni", "rzi", "rmi", "rpi"});
  return position < 0 ? std::nullopt : std::optional(static_cast<Direction>(position));
}

Step between_integers(Decoder& s, const Type& to, const Type& from) {
  if (!s.take("sat"))
    return lanewise<1>(s, [out = Widen(to), in = Widen(from)](u64 x) { return out(in(x)); });
  return lanewise<1>(
      s, [&](u64 x) { return clamped_to(Widen(to), Widen(from)(x), from.is_signed()); });
}

// It always saturates. NaN gives 0, or the highest bit alone if either type has 64 bits.
Step to_integer(Decoder& s, const Type& to, const Type& from, double least) {
  const std::optional<Direction> direction = take_whole_direction(s);
  require(direction.has_value());
  s.take("sat");
  const Widen range(to);
  const u64 of_nan = to.bits == 64 || from.bits == 64 ? range(u64{1} << (to.bits - 1)) : 0;
  const double end = std::ldexp(1.0, to.bits - (to.is_signed() ? 1 : 0));
  const auto convert = [=, &to, &from](u64 bits) -> u64 {
    const double x = whole(*direction, flushed(number_in(from, bits), least));
    if (x != x) return of_nan;
    if (x >= end) return range.largest();
    if (x <= (to.is_signed() ? -end : 0)) return range.least();
    return x < 0 ? static_cast<int64_t>(x) : static_cast<u64>(x);
  };
  return lanewise<1>(s, convert, &from);
}

// The two halves are exact as doubles, so their sum rounds once.
Step from_integer(Decoder& s, const Type& to, const Type& from) {
  const Direction direction = s.take_direction().value_or(Direction::kNearest);
  const auto convert = [=, &to, &from, saturates = s.take("sat")](u64 bits) {
    const u64 x = Widen(from)(bits);
    const auto high =
        static_cast<double>(static_cast<int64_t>(Widen(32, from.is_signed())(x >> 32))) * 0x1p32;
    const auto low = static_cast<double>(static_cast<uint32_t>(x));
    double value = high + low;
    if (to.bits < 64)
      value = rounded(*to.format, direction, with_sticky_bit(value, low - (value - high)));
    return bits_in(to, saturates ? saturated(value) : value);
  };
  return directed(to.bits == 64 ? direction : Direction::kNearest, lanewise<1>(s, convert));
}

Step between_floats(Decoder& s, const Type& to, const Type& from, bool flushes) {
  const std::optional<Direction> to_whole = take_whole_direction(s);
  const bool ties_away = to.is("tf32") && s.take("rna");
  const Direction direction = s.take_direction().value_or(Direction::kNearest);
  const bool saturates = s.take("sat");
  const bool rectifies = s.take("relu");
  const bool stays_finite = s.take("satfinite");
  const auto least_of = [&](const Type& type) { return flushes && type.is("f32") ? 0x1p-126 : 0; };
  const auto convert = [=, &to, &from, least_in = least_of(from),
                        least_out = least_of(to)](u64 bits) {
    double x = flushed(number_in(from, bits), least_in);
    if (to_whole) x = whole(*to_whole, x);
    if (ties_away) x = with_sticky_bit(x, x);
    x = flushed(direction == Direction::kNearest ? round_to(*to.format, x)
                                                 : rounded(*to.format, direction, x),
                least_out);
    if (stays_finite && std::isinf(x)) x = std::copysign(to.format->largest, x);
    return bits_in(to, saturates ? saturated(x) : (rectifies ? rectified(x) : x));
  };
  if (to.elements == 1) return lanewise<1>(s, convert, &from);
  return lanewise<2>(
      s, [=](u64 high, u64 low) { return convert(high) << 16 | convert(low); }, &from);
}

// Two integers are narrowed and packed, below the low bits of a third.
Step pack_integers(Decoder& s, const Type& to) {
  require(s.take("sat") && !to.is_float() && to.bits <= 16);
  s.take_type({"s32"});
  const Register rest = s.take("b32") ? s.source(3) : s.constant(0);
  const auto pack = [&to](u64 a, u64 b, u64 c) {
    const auto narrowed = [&](u64 x) {
      return clamped_to(Widen(to), Widen(32, true)(x), true) & low_bits(to.bits);
    };
    return (c << to.bits | narrowed(a)) << to.bits | narrowed(b);
  };
  return lanewise(s.result(), pack, s.source(1), s.source(2), rest);
}

Step convert_number(Decoder& s) {
  const Type& to = s.take_type();
  if (s.take("pack")) return pack_integers(s, to);
  const Type& from = s.take_type();
  require(from.elements == 1);
  const bool flushes = s.take("ftz");
  if (from.is_float() && to.is_float()) return between_floats(s, to, from, flushes);
  if (from.is_float()) return to_integer(s, to, from, flushes && from.is("f32") ? 0x1p-126 : 0);
  return to.is_float() ? from_integer(s, to, from) : between_integers(s, to, from);
}

}  // namespace

Opcodes conversion_opcodes() { return {{"cvt", convert_number}}; }

}  // namespace opcheck::emulator
