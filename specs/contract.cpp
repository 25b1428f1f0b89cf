#include "specs/contract.h"

#include "ops/support/text.h"
#include "ops/tensor/storage.h"

namespace opcheck {
namespace {

// The first number of the dtype from `bound` on, going in `direction`.
double held_inside(double bound, double direction, DType dtype) {
  if (!is_finite(bound)) return bound;
  if (!is_float(dtype)) return direction * std::ceil(direction * bound);
  const Format& format = format_of(dtype);
  const double held = round_to(format, std::clamp(bound, -format.largest, format.largest));
  if (direction * (held - bound) >= 0) return held;
  const double spacing = std::max(1.5 * format.unit() * std::abs(held), format.smallest());
  return round_to(format, held + (direction * spacing));
}

double mirrored(double x, double low, double high) {
  if (x >= low && x <= high) return x;
  if (!is_finite(x) || low >= high) return x < low ? low : high;
  const double outside = x < low ? low - x : x - high;
  const double width = high - low;
  const double turn = is_finite(width) ? std::abs(std::remainder(outside, 2 * width)) : outside;
  return x < low ? low + turn : high - turn;
}

bool is_named(const std::set<std::string>& names, const Slot& slot) {
  return names.contains(slot.name) || names.contains(without_index(slot.name));
}

}  // namespace

bool Range::allows(double x) const {
  return x >= lowest && x <= highest && (multiple == 0 || std::fmod(x, multiple) == 0) &&
         (one_of.empty() || contains(one_of, x));
}

Values Range::folded(const Values& values, DType dtype) const {
  if (is_open()) return values;
  const double step = multiple > 0 ? multiple : 1;
  const double low = held_inside(multiple > 0 ? step * std::ceil(lowest / step) : lowest, 1, dtype);
  const double high =
      held_inside(multiple > 0 ? step * std::floor(highest / step) : highest, -1, dtype);
  const double largest = format_of(dtype).largest;
  const auto fold = [&](double x) {
    if (std::isnan(x) || allows(x)) return x;
    if (!one_of.empty()) return one_of[std::hash<double>()(x) % one_of.size()];
    const double inside = std::clamp(mirrored(x, low, high), -largest, largest);
    return multiple > 0 ? step * std::round(inside / step) : inside;
  };
  return stored_as(map(fold, values), dtype);
}

Range Constraint::at(const std::function<int64_t(const std::string&)>& size_of) const {
  const auto size = [&](const std::string& name) { return static_cast<double>(size_of(name)); };
  Range range = numbers;
  if (!at_least.empty()) range.lowest = size(at_least);
  if (!at_most.empty()) range.highest = size(at_most);
  if (!below.empty()) range.highest = std::min(range.highest, size(below) - 1);
  return range;
}

bool Contract::may_overwrite(const Slot& slot, const std::string& group) const {
  return overwritten.contains(group) || is_named(overwritten, slot);
}

bool Contract::adds_to(const Slot& result, int order) const {
  return (order > 0 && accumulated.contains("gradients")) || is_named(accumulated, result);
}

}  // namespace opcheck
