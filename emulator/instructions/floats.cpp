// Arithmetic on floats. f32 and f64 use the processor's; 16-bit floats go by way of doubles.
#include "emulator/instructions/floats.h"

#include <cfenv>

namespace opcheck::emulator {
namespace {

// What the modifiers say of an operation's arguments and result.
struct Arithmetic {
  explicit Arithmetic(Decoder& s)
      : type(s.take_type({"f16", "f16x2", "bf16", "bf16x2", "f32", "f64"})),
        least(take_flush(s, type)),
        direction(s.take_direction().value_or(Direction::kNearest)),
        saturates(s.take("sat")),
        rectifies(s.take("relu")) {}

  double clamped(double x) const {
    return saturates ? saturated(x) : (rectifies ? rectified(x) : x);
  }

  const Type& type;
  double least;
  Direction direction;
  bool saturates;
  bool rectifies;
};

// The slow and general way: `function` gets doubles, and its result is rounded to the type.
template <size_t kSources, class Function>
Step through_doubles(Decoder& s, const Arithmetic& how, Function function) {
  const auto each = [=](auto... bits) {
    u64 results = 0;
    for (int shift = 0; shift < 16 * how.type.elements; shift += 16) {
      const double exact = function(flushed(number_in(how.type, bits >> shift), how.least)...);
      const double result = flushed(round_to(*how.type.format, exact), how.least);
      results |= bits_in(how.type, how.clamped(result)) << shift;
    }
    return results;
  };
  return lanewise<kSources>(s, each, &how.type);
}

// An operation that IEEE 754 defines. `function` takes floats or doubles.
template <size_t kSources, class Function>
Step rounding_once(Decoder& s, const Arithmetic& how, Function function) {
  if (how.type.bits == 16) {
    require(how.direction == Direction::kNearest);
    return through_doubles<kSources>(s, how, function);
  }
  const auto single = [=, least = static_cast<float>(how.least)](auto... bits) {
    return bits_of(flushed(function(flushed(as<float>(bits), least)...), least));
  };
  const auto wide = [=](auto... bits) { return bits_of(function(as<double>(bits)...)); };
  require(!how.rectifies && (how.type.bits == 32 || (!how.saturates && how.least == 0)));
  Step step = directed(how.direction, how.type.bits == 32 ? lanewise<kSources>(s, single, &how.type)
                                                          : lanewise<kSources>(s, wide, &how.type));
  if (!how.saturates) return step;
  s.first(std::move(step));
  const auto clamp = [](u64 x) { return bits_of(static_cast<float>(saturated(as<float>(x)))); };
  return lanewise(s.result(), clamp, s.result());
}

template <class Function>
Step binary(Decoder& s) {
  return rounding_once<2>(s, Arithmetic(s), Function());
}

// A double may round the sum of a 16-bit product and a far smaller number, so the rest is kept.
Step fused_multiply_add(Decoder& s) {
  const Arithmetic how(s);
  if (how.type.bits > 16)
    return rounding_once<3>(s, how, [](auto a, auto b, auto c) { return std::fma(a, b, c); });
  require(how.direction == Direction::kNearest);
  return through_doubles<3>(s, how, [](double a, double b, double c) {
    const double product = a * b;
    const double sum = product + c;
    const double taken = sum - product;
    return with_sticky_bit(sum, (product - (sum - taken)) + (c - taken));
  });
}

// Both quick forms multiply by a reciprocal. Only .full scales a divisor that is too large for
// that.
Step divide_floats(Decoder& s) {
  const Arithmetic how(s);
  const int quick = how.type.is("f32") ? s.take_any({"approx", "full"}) : -1;
  if (quick < 0) return rounding_once<2>(s, how, std::divides());
  return through_doubles<2>(
      s, how, [quick, &reciprocal = Approximation::of("rcp")](double a, double b) {
        if (quick == 0 && std::abs(b) > 0x1p126) return a * std::copysign(0.0, b);
        const double scale = std::abs(b) > 0x1p126 ? 0.25 : (std::abs(b) < 0x1p-126 ? 0x1p24 : 1);
        return a * scale * static_cast<float>(reciprocal(b * scale));
      });
}

// In f64, the .ftz forms read and write only the upper 32 bits.
Step approximate(Decoder& s) {
  const Arithmetic how(s);
  const Approximation& function = Approximation::of(s.opcode());
  if (!s.take("approx")) {
    require(s.opcode() == "rcp" || s.opcode() == "sqrt");
    if (s.opcode() == "rcp") return rounding_once<1>(s, how, [](auto x) { return 1 / x; });
    return rounding_once<1>(s, how, [](auto x) { return std::sqrt(x); });
  }
  const u64 kept = how.least > 0 ? ~low_bits(32) : ~u64{0};
  return through_doubles<1>(s, how, [&function, kept, is_wide = how.type.bits == 64](double x) {
    if (!is_wide) return function(x);
    return as<double>(bits_of(function.exact(as<double>(bits_of(x) & kept))) & kept);
  });
}

Step choose_float(Decoder& s) {
  const Arithmetic how(s);
  return rounding_once<2>(
      s, how, [keeps_nan = s.take("NaN"), wants_less = s.opcode() == "min"](auto a, auto b) {
        return keeps_nan && std::isunordered(a, b) ? a + b : extreme_of(a, b, wants_less);
      });
}

Step copy_sign(Decoder& s) {
  const Type& type = s.take_type({"f32", "f64"});
  const auto merge = [sign = u64{1} << (type.bits - 1)](u64 a, u64 b) {
    return (a & sign) | (b & ~sign);
  };
  return lanewise<2>(s, merge, &type);
}

Step test_class(Decoder& s) {
  const Type& type = s.take_type({"f32", "f64"});
  const int wanted =
      s.take_one({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  const auto test = [&type, wanted](u64 bits) {
    const double x = number_in(type, bits);
    const bool is_subnormal = x != 0 && std::abs(x) < type.format->smallest_normal();
    return std::array{std::isfinite(x),
                      std::isinf(x),
                      !std::isnan(x),
                      std::isnan(x),
                      std::isfinite(x) && !is_subnormal,
                      is_subnormal}[wanted];
  };
  return lanewise<1>(s, test, &type);
}

}  // namespace

double take_flush(Decoder& statement, const Type& type) {
  return statement.take("ftz") && type.is_float() ? type.format->smallest_normal() : 0;
}

// The step is called through a pointer, so the compiler cannot move its arithmetic out.
Step directed(Direction direction, Step step) {
  if (direction == Direction::kNearest) return step;
  constexpr std::array kModes{FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  return [mode = kModes.at(static_cast<size_t>(direction)), step = std::move(step)](Warp& warp,
                                                                                    Mask lanes) {
    std::fesetround(mode);
    step(warp, lanes);
    std::fesetround(FE_TONEAREST);
  };
}

Opcodes float_opcodes() {
  return {
      {"add", binary<std::plus<>>},
      {"sub", binary<std::minus<>>},
      {"mul", binary<std::multiplies<>>},
      {"fma", fused_multiply_add},
      {"mad", fused_multiply_add},
      {"div", divide_floats},
      {"neg", [](Decoder& s) { return rounding_once<1>(s, Arithmetic(s), std::negate()); }},
      {"abs",
       [](Decoder& s) {
         return rounding_once<1>(s, Arithmetic(s), [](auto x) { return std::abs(x); });
       }},
      {"min", choose_float},
      {"max", choose_float},
      {"copysign", copy_sign},
      {"testp", test_class},
      {"rcp", approximate},
      {"sqrt", approximate},
      {"rsqrt", approximate},
      {"ex2", approximate},
      {"lg2", approximate},
      {"sin", approximate},
      {"cos", approximate},
      {"tanh", approximate},
  };
}

}  // namespace opcheck::emulator
