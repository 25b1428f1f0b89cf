// Logic, shifts, bit fields and moves.
#include "emulator/instructions/decoder.h"

namespace opcheck::emulator {
namespace {

template <size_t kSources, class Function>
Step logic(Decoder& s) {
  s.take_type({"pred", "b16", "b32", "b64"});
  return lanewise<kSources>(s, Function());
}

u64 word(u64 x) { return static_cast<uint32_t>(x); }

Step shift_left(Decoder& s) {
  s.take_type({"b16", "b32", "b64"});
  return lanewise<2>(s, [](u64 a, u64 count) { return word(count) < 64 ? a << (count & 63) : 0; });
}

// A negative number is shifted as its complement, which brings in ones.
Step shift_right(Decoder& s) {
  const Type& type = s.take_type();
  return lanewise<2>(s, [widen = Widen(type), is_signed = u64{type.is_signed()}](u64 a, u64 count) {
    const u64 sign = -(widen(a) >> 63 & is_signed);
    return (word(count) < 64 ? (widen(a) ^ sign) >> (count & 63) : 0) ^ sign;
  });
}

// A count of bits, which is at most 32.
auto take_count_rule(Decoder& s) {
  return [clamps = s.take_one({"wrap", "clamp"}) == 1](u64 count) {
    return clamps ? std::min<u64>(word(count), 32) : count & 31;
  };
}

Step funnel_shift(Decoder& s) {
  s.take_type({"b32"});
  const bool goes_left = s.take_one({"l", "r"}) == 0;
  return lanewise<3>(s, [=, limited = take_count_rule(s)](u64 low, u64 high, u64 count) {
    return (high << 32 | word(low)) >> (goes_left ? 32 - limited(count) : limited(count));
  });
}

Step look_up_table(Decoder& s) {
  s.take_type({"b32"});
  return lanewise<4>(s, [](u64 a, u64 b, u64 c, u64 table) {
    u64 result = 0;
    for (int row = 0; row < 8; ++row) {
      result |= ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c) &
                -(table >> row & 1);
    }
    return result;
  });
}

// Each of the named modes is four selectors of the plain form.
Step permute_bytes(Decoder& s) {
  constexpr std::array<u64, 6> kSelectors{0x6543'5432'4321'3210, 0x0123'7012'6701'5670,
                                          0x3333'2222'1111'0000, 0x3333'3222'3211'3210,
                                          0x3210'2210'1110'0000, 0x3232'1010'3232'1010};
  s.take_type({"b32"});
  const int mode = s.take_any({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"});
  return lanewise<3>(s, [mode, table = mode < 0 ? 0 : kSelectors.at(mode)](u64 a, u64 b, u64 c) {
    const u64 selectors = mode < 0 ? c : table >> (16 * (c & 3));
    u64 result = 0;
    for (int i = 0; i < 4; ++i) {
      const u64 selector = selectors >> (4 * i);
      const u64 byte = (b << 32 | word(a)) >> (8 * (selector & 7)) & 0xFF;
      result |= ((selector & 8) != 0 ? (byte >> 7) * 0xFF : byte) << (8 * i);
    }
    return result;
  });
}

Step extract_field(Decoder& s) {
  const Type& type = s.take_type({"u32", "s32", "u64", "s64"});
  return lanewise<3>(s, [&type](u64 a, u64 start, u64 length) -> u64 {
    start &= 0xFF;
    length &= 0xFF;
    const u64 width = type.bits;
    if (length == 0 || (start >= width && !type.is_signed())) return 0;
    start = std::min(start, width - 1);
    return Widen(static_cast<int>(std::min(length, width - start)), type.is_signed())(a >> start);
  });
}

Step insert_field(Decoder& s) {
  s.take_type({"b32", "b64"});
  return lanewise<4>(s, [](u64 field, u64 base, u64 start, u64 length) {
    start &= 0xFF;
    if (start >= 64) return base;
    const u64 mask = low_bits(length & 0xFF) << start;
    return (base & ~mask) | (field << start & mask);
  });
}

// The highest bit that differs from the sign.
Step find_bit(Decoder& s) {
  const Type& type = s.take_type({"u32", "s32", "u64", "s64"});
  return lanewise<1>(s, [&type, gives_shift = s.take("shiftamt")](u64 a) -> u64 {
    a = Widen(type)(a);
    if (type.is_signed() && a >> 63 != 0) a = ~a;
    const auto width = static_cast<int>(std::bit_width(a));
    return gives_shift && a != 0 ? type.bits - width : width - 1;
  });
}

// The position of the nth set bit from a given one on, upwards or downwards.
Step find_nth_bit(Decoder& s) {
  s.take_type({"b32"});
  return lanewise<3>(s, [](u64 mask, u64 base, u64 offset) -> u64 {
    const int64_t wanted = static_cast<int32_t>(offset);
    int64_t left = std::max<int64_t>(std::abs(wanted), 1);
    for (u64 at = word(base); at < 32; at += wanted < 0 ? -1 : 1) {
      if ((mask >> at & 1) != 0 && --left == 0) return at;
      if (wanted == 0) break;
    }
    return ~u64{0};
  });
}

// Its result counts or rearranges the bits of one source.
template <u64 (*kFunction)(u64, int bits)>
Step of_bits(Decoder& s) {
  return lanewise<1>(s, [bits = s.take_type({"b32", "b64"}).bits](u64 a) {
    return kFunction(a & low_bits(bits), bits);
  });
}

u64 population(u64 a, int /*bits*/) { return std::popcount(a); }
u64 leading_zeros(u64 a, int bits) { return bits - std::bit_width(a); }
u64 reversed(u64 a, int bits) {
  u64 result = 0;
  for (int i = 0; i < bits; ++i) result = result << 1 | (a >> i & 1);
  return result;
}

// With braces, it packs several registers into one, or takes one apart.
Step move(Decoder& s) {
  const Type& type = s.take_type();
  const std::vector<Register> from = s.sources(1, &type);
  const std::vector<Register> to = s.results();
  const size_t parts = std::max(from.size(), to.size());
  require(std::min(from.size(), to.size()) == 1 && parts <= 4);
  const size_t width = type.bits * type.elements / parts;
  if (parts == 1) return copying(to[0], from[0]);
  if (to.size() == 1) {
    const auto pack = [width, mask = low_bits(width)](u64 a, u64 b, u64 c, u64 d) {
      return (a & mask) | (b & mask) << width | (c & mask) << (2 * width & 63) |
             d << (3 * width & 63);
    };
    const auto part = [&](size_t i) { return i < parts ? from[i] : s.constant(0); };
    return lanewise(to[0], pack, part(0), part(1), part(2), part(3));
  }
  for (size_t i = 1; i < parts; ++i)
    s.first(lanewise(to[i], [shift = i * width](u64 a) { return a >> shift; }, from[0]));
  return copying(to[0], from[0]);
}

}  // namespace

Opcodes bit_opcodes() {
  return {
      {"mov", move},
      {"and", logic<2, std::bit_and<u64>>},
      {"or", logic<2, std::bit_or<u64>>},
      {"xor", logic<2, std::bit_xor<u64>>},
      {"not", logic<1, std::bit_not<u64>>},
      {"cnot",
       [](Decoder& s) {
         return lanewise<1>(s, [widen = Widen(s.take_type())](u64 a) { return widen(a) == 0; });
       }},
      {"lop3", look_up_table},
      {"shl", shift_left},
      {"shr", shift_right},
      {"shf", funnel_shift},
      {"prmt", permute_bytes},
      {"bfe", extract_field},
      {"bfi", insert_field},
      {"bfind", find_bit},
      {"fns", find_nth_bit},
      {"popc", of_bits<population>},
      {"clz", of_bits<leading_zeros>},
      {"brev", of_bits<reversed>},
      {"bmsk",
       [](Decoder& s) {
         s.take_type({"b32"});
         return lanewise<2>(s, [limited = take_count_rule(s)](u64 start, u64 length) {
           return low_bits(limited(length)) << limited(start);
         });
       }},
      {"szext",
       [](Decoder& s) {
         const bool is_signed = s.take_type({"u32", "s32"}).is_signed();
         return lanewise<2>(s, [=, limited = take_count_rule(s)](u64 a, u64 bits) {
           return limited(bits) == 0 ? 0 : Widen(static_cast<int>(limited(bits)), is_signed)(a);
         });
       }},
  };
}

}  // namespace opcheck::emulator
