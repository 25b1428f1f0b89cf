// Comparisons and selections.
#include "emulator/instructions/floats.h"

namespace opcheck::emulator {
namespace {

// A comparison is the set of the outcomes for which it holds.
struct Relation {
  bool less = false;
  bool equal = false;
  bool greater = false;
  bool unordered = false;

  template <class T>
  u64 holds(T a, T b) const {
    const auto both = [](bool x, bool y) { return u64{x} & u64{y}; };
    return both(a < b, less) | both(a == b, equal) | both(a > b, greater) |
           both(std::isnan(a), unordered) | both(std::isnan(b), unordered);
  }
};

Relation take_relation(Decoder& s) {
  const int named = s.take_one({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ",
                                "leu", "gtu", "neu", "geu", "lo", "ls", "hi", "hs"});
  constexpr std::array kOutcomes{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 1, 3, 4, 6};
  const int bits = kOutcomes.at(named);
  return {(bits & 1) != 0, (bits & 2) != 0, (bits & 4) != 0, (bits & 8) != 0};
}

// Sets a predicate by one element of the two sources.
Step comparing(Decoder& s, Register out, const Type& type, Relation relation, double least,
               int element) {
  const Register x = s.source(1, &type);
  const Register y = s.source(2, &type);
  if (!type.is_float()) {
    const auto test = [=, widen = Widen(type)](u64 a, u64 b) {
      return relation.holds(widen.rank(a), widen.rank(b));
    };
    return lanewise(out, test, x, y);
  }
  if (type.bits == 32) {
    const auto test = [=, least = static_cast<float>(least)](u64 a, u64 b) {
      return relation.holds(flushed(as<float>(a), least), flushed(as<float>(b), least));
    };
    return lanewise(out, test, x, y);
  }
  const auto test = [=, &type](u64 a, u64 b) {
    return relation.holds(flushed(number_in(type, a >> (16 * element)), least),
                          flushed(number_in(type, b >> (16 * element)), least));
  };
  return lanewise(out, test, x, y);
}

// The predicates of setp and set: one for each element, or a comparison and its complement. Each
// may be combined with a further source.
std::array<Register, 2> predicates_of(Decoder& s, const Type& type) {
  const Relation relation = take_relation(s);
  const double least = take_flush(s, type);
  const std::array both{s.temporary(), s.temporary()};
  s.first(comparing(s, both[0], type, relation, least, 0));
  s.first(type.elements == 2 ? comparing(s, both[1], type, relation, least, 1)
                             : lanewise(both[1], std::bit_not(), both[0]));
  const int logic = s.take_any({"and", "or", "xor"});
  if (logic < 0) return both;
  const auto combine = [logic](u64 a, u64 b) {
    return logic == 0 ? a & b : (logic == 1 ? a | b : a ^ b);
  };
  for (const Register each : both) s.first(lanewise(each, combine, each, s.source(3)));
  return both;
}

Step set_predicate(Decoder& s) {
  const Type& type = s.take_type();
  const std::vector<Register> out = s.results();
  if (out.size() == 1 && s.count() == 3) {
    const Relation relation = take_relation(s);
    return comparing(s, out[0], type, relation, take_flush(s, type), 0);
  }
  const std::array<Register, 2> both = predicates_of(s, type);
  if (out.size() == 2) s.first(copying(out[1], both[1]));
  return copying(out[0], both[0]);
}

// True is 1.0 in a float, and all bits in an integer.
Step set_value(Decoder& s) {
  const Type& to = s.take_type();
  const Type& from = s.take_type();
  const std::array<Register, 2> both = predicates_of(s, from);
  const bool is_pair = from.elements == 2;
  const u64 low = to.is_float() ? bits_in(to, 1) : low_bits(is_pair ? 16 : 32);
  const auto spell = [low, high = is_pair ? low << 16 : 0](u64 a, u64 b) {
    return ((a & 1) * low) | ((b & 1) * high);
  };
  return lanewise(s.result(), spell, both[0], both[1]);
}

Step select_by_sign(Decoder& s) {
  const Type& type = s.take_type();
  const Type& deciding = s.take_type({"s32", "f32"});
  const auto choose = [&deciding, least = take_flush(s, deciding)](u64 a, u64 b, u64 c) {
    const double number =
        deciding.is_float() ? flushed(number_in(deciding, c), least) : as<int32_t>(c);
    return number >= 0 ? a : b;
  };
  return lanewise(s.result(), choose, s.source(1, &type), s.source(2, &type),
                  s.source(3, &deciding));
}

}  // namespace

Opcodes comparison_opcodes() {
  return {
      {"setp", set_predicate},
      {"set", set_value},
      {"selp",
       [](Decoder& s) {
         return lanewise<3>(
             s, [](u64 a, u64 b, u64 c) { return (c & 1) != 0 ? a : b; }, &s.take_type());
       }},
      {"slct", select_by_sign},
  };
}

}  // namespace opcheck::emulator
