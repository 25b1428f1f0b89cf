#include "checker/budget/noise.h"

#include <numbers>

namespace opcheck {
namespace {

// MurmurHash3's finaliser, which vectorises.
uint32_t hash(uint32_t h) {
  h = (h ^ (h >> 16)) * 0x85EBCA6B;
  h = (h ^ (h >> 13)) * 0xC2B2AE35;
  return h ^ (h >> 16);
}

uint32_t salt_of(NoiseSource source, int sample) {
  return hash(hash(hash(source.node + 1) + source.user) + sample);
}

// Values that are equal in f32, but for their sign, have one key.
uint32_t key_of(double value) {
  return static_cast<uint32_t>(std::bit_cast<uint64_t>(value) >> 29);
}

// Uniform, with variance 1. A hash holds three such draws.
double draw_from(uint32_t bits, int which) {
  constexpr int kBits = 10;
  constexpr double kHalf = 1 << (kBits - 1);
  const auto level = static_cast<int32_t>((bits >> (kBits * which)) & ((1 << kBits) - 1));
  return (level - (kHalf - 0.5)) * (std::numbers::sqrt3 / kHalf);
}

// As `map`, with a hash for each element: of its place in an apart run, else of its key.
template <class Function, class... Rest>
Values map_with_hash(const Function& function, Run run, uint32_t salt, const Values& keys,
                     const Rest&... rest) {
  const auto block = [&](double* __restrict out, int64_t at, int64_t count, const double* key,
                         const auto*... in) {
    const Function local = function;  // A copy cannot alias `out`, so the loop vectorises.
    const auto first = static_cast<uint32_t>(at);
    const uint32_t by_place = run.is_apart() ? ~0U : 0;
    // In one loop with the rest, the hashes make a chain too long for the processor to overlap.
    std::array<uint32_t, detail::kBlock> bits;
    for (uint32_t i = 0, salted = salt; i < static_cast<uint32_t>(count); ++i) {
      const uint32_t name = ((first + i) & by_place) | (key_of(key[i]) & ~by_place);
      bits[i] = hash(name ^ salted);
    }
    for (int64_t i = 0; i < count; ++i) out[i] = local(bits[i], key[i], in[i]...);
  };
  return detail::map_blocks<double>(detail::kThreadGrain, block, keys, rest...);
}

// The sizes of one rounding of v.
struct RoundingError {
  RoundingError(const OwnError& error, const Precision& precision)
      : unit(error.rounding ? error.rounding->unit() : 0),
        tiny(error.rounding ? error.rounding->smallest() : 0),
        flushed(error.rounding ? precision.smallest(*error.rounding) : 0),
        cut(precision.rounding == Rounding::kTruncate ? unit : 0) {}

  // No draw of it turns a sign.
  double random(double v) const {
    const double size = std::abs(v);
    // Flushing leaves a number alone that is clearly normal.
    const double least = size < 2 * flushed ? flushed : tiny;
    return std::copysign(std::min(std::max(unit * size, least), size * std::numbers::inv_sqrt3), v);
  }
  double systematic(double v) const { return cut * v; }

  double unit;
  double tiny;
  double flushed;
  double cut;
};

// A kernel need not overflow where its intermediates could, so only the low end of the range
// counts.
Values really_rounded(const Values& value, const Values& exact, Format format,
                      const Precision& precision) {
  format.largest = kInfinity;
  const double least = precision.flush ? format.smallest_normal() : 0;
  // A choice between the two would keep the loop from vectorising.
  const auto with = [&](const auto& round) {
    return map(
        [=](double v, double e) {
          const double near = round(v);
          return is_finite(e) ? (std::abs(near) < least ? 0 : near) : e;
        },
        value, exact);
  };
  if (precision.rounding == Rounding::kTruncate)
    return with([format](double v) { return cut_to(format, v); });
  return with([format](double v) { return round_to(format, v); });
}

Values or_zeros(const Values& x, const Shape& shape) { return x ? x : Values::constant(shape, 0); }

// As `map`, with the size of the error, as an RMS error, after each exact value.
template <class Function, class... Rest>
Values map_with_rms_error(const Function& function, const Values& exact, const OwnError& error,
                          const Precision& precision, const Rest&... rest) {
  const RoundingError rounding(error, precision);
  if (!error.random && !error.systematic && rounding.cut == 0) {
    return map(
        [=](double e, auto... more) {
          return function(e, is_finite(e) ? std::abs(rounding.random(e)) : 0, more...);
        },
        exact, rest...);
  }
  return map(
      [=](double e, double random, double systematic, auto... more) {
        const double all =
            root_of_squares(rounding.random(e), random, systematic + rounding.systematic(e));
        return function(e, is_finite(e) ? all : 0, more...);
      },
      exact, or_zeros(error.random, exact.shape()), or_zeros(error.systematic, exact.shape()),
      rest...);
}

}  // namespace

Values with_error(const Values& value, const Values& exact, const OwnError& error,
                  const Precision& precision, Run run, NoiseSource source) {
  if (is_none(error)) return value;
  const Values& start = value ? value : exact;
  if (run.really_rounds()) {
    const bool rounds = error.rounding && *error.rounding != kF64;
    return rounds ? really_rounded(start, exact, *error.rounding, precision) : value;
  }
  const uint32_t salt = salt_of(source, run.sample);
  const double own = run.is_apart() ? 1 : 0;
  const double shared = run.is_apart() ? 0 : (hash(salt) % 2 == 0 ? 1 : -1);
  // Infinities and NaNs have no error.
  const auto drawn = [=, rounding = RoundingError(error, precision)](
                         uint32_t bits, double e, double v, double random, double systematic) {
    const double total =
        (rounding.random(e) * draw_from(bits, 0)) + (random * draw_from(bits, 1)) +
        ((systematic + rounding.systematic(e)) * (shared + (own * draw_from(bits, 2))));
    return is_finite(e) ? v + total : e;
  };
  if (!error.random && !error.systematic) {
    return map_with_hash([=](uint32_t bits, double e, double v) { return drawn(bits, e, v, 0, 0); },
                         run, salt, exact, start);
  }
  return map_with_hash(drawn, run, salt, exact, start, or_zeros(error.random, exact.shape()),
                       or_zeros(error.systematic, exact.shape()));
}

Values rms_error_of(const Values& exact, const OwnError& error, const Precision& precision) {
  return map_with_rms_error([](double, double own) { return own; }, exact, error, precision);
}

Values with_rms_error(const Values& value, const Values& exact, const OwnError& error,
                      const Precision& precision) {
  const auto added = [](double e, double own, double v) {
    return is_finite(e) ? e + std::copysign(quadrature(v - e, own), v - e) : e;
  };
  if (value) return map_with_rms_error(added, exact, error, precision, value);
  return map_with_rms_error([](double e, double own) { return e + own; }, exact, error, precision);
}

Values plain_noise(const Shape& shape, Run run, NoiseSource source) {
  return generate(shape, [salt = salt_of(source, run.sample)](int64_t i) {
    return draw_from(hash(static_cast<uint32_t>(i) ^ salt), 0);
  });
}

Values either(const Values& a, const Values& b, const Values& keys, Run run, NoiseSource source) {
  const uint32_t side = run.sample & 2;
  return map_with_hash(
      [side](uint32_t bits, double, double p, double q) { return (bits & 2) == side ? p : q; }, run,
      salt_of(source, run.sample & ~2), keys, a, b);
}

}  // namespace opcheck
