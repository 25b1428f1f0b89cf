#include "ops/tensor/quantise.h"

namespace opcheck {
namespace {

double to_whole(double x, Direction direction) {
  const double nearest = __builtin_rint(x);
  const double cut = __builtin_trunc(x);
  const double away = cut == x ? x : cut + std::copysign(1.0, x);
  const bool goes_away = (direction == Direction::kNearestAway && std::abs(x - cut) >= 0.5) ||
                         (direction == Direction::kDown && x < 0) ||
                         (direction == Direction::kUp && x > 0);
  return direction == Direction::kNearest ? nearest : (goes_away ? away : cut);
}

}  // namespace

const std::vector<std::string>& direction_names() {
  static const std::vector<std::string> names{"nearest", "nearest_away", "toward_zero", "down",
                                              "up"};
  return names;
}

double Quantiser::lowest() const {
  if (!is_float(dtype)) return range_of(dtype).first;
  return is_unsigned(dtype) ? format_of(dtype).least : -largest();
}

double Quantiser::largest() const {
  return is_float(dtype) ? format_of(dtype).largest : range_of(dtype).second;
}

std::optional<double> Quantiser::overflow() const {
  const bool has_one = is_float(dtype) && format_of(dtype).has_nan && !saturates;
  return has_one ? std::optional(format_of(dtype).beyond()) : std::nullopt;
}

Values quantised(const Values& x, const Quantiser& how) {
  if (how.dtype == DType::kF64) return x;
  const Format& format = format_of(how.dtype);
  return map(
      [direction = how.direction, is_whole = !is_float(how.dtype), bits = format.fraction_bits,
       least = int64_t{format.min_exponent} + 1023, lowest = how.lowest(), largest = how.largest(),
       overflows = how.overflow().has_value(), beyond = how.overflow().value_or(0)](double v) {
        const auto exponent =
            std::clamp<int64_t>(std::bit_cast<int64_t>(std::abs(v)) >> 52, least, 1023 + 200);
        const double spacing = is_whole ? 1 : std::bit_cast<double>((exponent - bits) << 52);
        const double rounded = to_whole(v / spacing, direction) * spacing;
        const double held = rounded < lowest ? lowest : (rounded > largest ? largest : rounded);
        // As in IEEE 754, a finite number does not overflow against the direction.
        const bool is_held_back =
            std::abs(v) < kInfinity &&
            (direction == Direction::kTowardZero || (direction == Direction::kDown && v > 0) ||
             (direction == Direction::kUp && v < 0));
        if (lowest > 0 && v < 0) return kNaN;
        return overflows && std::abs(rounded) > largest && !is_held_back ? std::copysign(beyond, v)
                                                                         : held;
      },
      x);
}

}  // namespace opcheck
