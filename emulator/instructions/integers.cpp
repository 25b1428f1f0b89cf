// Arithmetic on integers. All of it is done in 64 bits, since readers ignore the high ones.
#include "emulator/instructions/decoder.h"

namespace opcheck::emulator {
namespace {

__extension__ using i128 = __int128;
__extension__ using u128 = unsigned __int128;

const Type& take_integer(Decoder& s) {
  return s.take_type({"u16", "u32", "u64", "s16", "s32", "s64"});
}

int64_t signed32(u64 x) { return static_cast<int32_t>(x); }

u64 saturated32(int64_t x) { return std::clamp<int64_t>(x, INT32_MIN, INT32_MAX); }

// a + b + carry, or a - b - borrow. The flag may be read, and may be written.
Step with_carry(Decoder& s, const Type& type, Register a, Register b, bool subtracts) {
  const Register flag = s.symbols().carry();
  const Register in = s.opcode().ends_with('c') ? flag : s.constant(0);
  const Register out = s.take("cc") ? flag : s.temporary();
  return [=, result = s.result(), bits = type.bits](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      const u128 left = warp.read(a)[lane] & low_bits(bits);
      const u128 right = u128{warp.read(b)[lane] & low_bits(bits)} + (warp.read(in)[lane] & 1);
      const u128 total = subtracts ? left - right : left + right;
      warp.write(result)[lane] = static_cast<u64>(total);
      warp.write(out)[lane] = static_cast<u64>(total >> bits);
    });
  };
}

bool uses_carry(Decoder& s) { return s.opcode().ends_with('c') || s.has("cc"); }

template <bool kSubtracts>
Step add_integers(Decoder& s) {
  const Type& type = take_integer(s);
  if (uses_carry(s)) return with_carry(s, type, s.source(1), s.source(2), kSubtracts);
  if (type.is("s32") && s.take("sat")) {
    return lanewise<2>(s, [](u64 a, u64 b) {
      return saturated32(signed32(a) + (kSubtracts ? -signed32(b) : signed32(b)));
    });
  }
  return lanewise<2>(s, [](u64 a, u64 b) { return kSubtracts ? a - b : a + b; });
}

// out = a * b + c, with the part of the product that the statement names.
Step multiply_add(Decoder& s, const Type& type, Register out, Register c) {
  const bool has_24_bits = s.opcode().ends_with("24");
  const Widen widen(has_24_bits ? 24 : type.bits, type.is_signed());
  const int part = s.take_one({"lo", "wide", "hi"});
  const Register x = s.source(1);
  const Register y = s.source(2);
  if (part == 2 && type.bits == 64) {
    const auto high = [is_signed = type.is_signed()](u64 a, u64 b, u64 more) {
      const u128 product =
          is_signed ? i128{static_cast<int64_t>(a)} * static_cast<int64_t>(b) : u128{a} * b;
      return static_cast<u64>(product >> 64) + more;
    };
    return lanewise(out, high, x, y, c);
  }
  if (part == 0 && !has_24_bits)
    return lanewise(out, [](u64 a, u64 b, u64 more) { return (a * b) + more; }, x, y, c);
  const int shift = part < 2 ? 0 : (has_24_bits ? 16 : type.bits);
  return lanewise(
      out, [=](u64 a, u64 b, u64 more) { return (widen(a) * widen(b) >> shift) + more; }, x, y, c);
}

Step multiply_integers(Decoder& s) {
  return multiply_add(s, take_integer(s), s.result(), s.constant(0));
}

Step multiply_and_add(Decoder& s) {
  const Type& type = take_integer(s);
  if (!uses_carry(s)) return multiply_add(s, type, s.result(), s.source(3));
  const Register product = s.temporary();
  s.first(multiply_add(s, type, product, s.constant(0)));
  return with_carry(s, type, product, s.source(3), false);
}

// The card does not trap at a divisor of zero.
template <bool kGivesRemainder>
Step divide_integers(Decoder& s) {
  const Type& type = take_integer(s);
  return lanewise<2>(s, [widen = Widen(type), is_signed = type.is_signed()](u64 a, u64 b) -> u64 {
    a = widen(a);
    b = widen(b);
    if (b == 0) return ~u64{0};
    if (!is_signed) return kGivesRemainder ? a % b : a / b;
    if (b == ~u64{0}) return kGivesRemainder ? 0 : -a;
    const auto dividend = static_cast<int64_t>(a);
    const auto divisor = static_cast<int64_t>(b);
    return kGivesRemainder ? dividend % divisor : dividend / divisor;
  });
}

Step choose_integer(Decoder& s) {
  return lanewise<2>(
      s, [widen = Widen(take_integer(s)), wants_less = s.opcode() == "min"](u64 a, u64 b) {
        return (widen.rank(a) < widen.rank(b)) == wants_less ? a : b;
      });
}

u64 distance_between(const Widen& widen, u64 a, u64 b) {
  return widen.rank(a) < widen.rank(b) ? b - a : a - b;
}

// Four products of bytes, or two of a 16-bit number and a byte.
Step dot_product(Decoder& s) {
  const int count = s.opcode() == "dp4a" ? 4 : 2;
  const int skipped = count == 2 ? 16 * s.take_one({"lo", "hi"}) : 0;
  const Widen left(32 / count, s.take_type({"u32", "s32"}).is_signed());
  const Widen right(8, s.take_type({"u32", "s32"}).is_signed());
  return lanewise<3>(s, [=](u64 a, u64 b, u64 total) {
    for (int i = 0; i < count; ++i)
      total += left(a >> (32 / count * i)) * right(b >> (skipped + (8 * i)));
    return total;
  });
}

// The one video instruction that sm_80 has in hardware.
Step distances_of_bytes(Decoder& s) {
  s.take_type({"u32", "s32"});
  const Widen left(8, s.take_type({"u32", "s32"}).is_signed());
  const Widen right(8, s.take_type({"u32", "s32"}).is_signed());
  return lanewise<3>(s, [=, adds = s.take("add")](u64 a, u64 b, u64 c) {
    u64 result = adds ? c : 0;
    for (int shift = 0; shift < 32; shift += 8) {
      const u64 distance = std::abs(static_cast<int64_t>(left(a >> shift) - right(b >> shift)));
      result += adds ? distance : (distance & 0xFF) << shift;
    }
    return result;
  });
}

}  // namespace

Opcodes integer_opcodes() {
  return {
      {"add", add_integers<false>},
      {"addc", add_integers<false>},
      {"sub", add_integers<true>},
      {"subc", add_integers<true>},
      {"mul", multiply_integers},
      {"mul24", multiply_integers},
      {"mad", multiply_and_add},
      {"mad24", multiply_and_add},
      {"madc", multiply_and_add},
      {"div", divide_integers<false>},
      {"rem", divide_integers<true>},
      {"min", choose_integer},
      {"max", choose_integer},
      {"neg",
       [](Decoder& s) {
         take_integer(s);
         return lanewise<1>(s, std::negate());
       }},
      {"abs",
       [](Decoder& s) {
         return lanewise<1>(
             s, [widen = Widen(take_integer(s))](u64 a) { return distance_between(widen, a, 0); });
       }},
      {"sad",
       [](Decoder& s) {
         return lanewise<3>(s, [widen = Widen(take_integer(s))](u64 a, u64 b, u64 c) {
           return distance_between(widen, a, b) + c;
         });
       }},
      {"dp4a", dot_product},
      {"dp2a", dot_product},
      {"vabsdiff4", distances_of_bytes},
  };
}

}  // namespace opcheck::emulator
