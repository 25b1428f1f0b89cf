// Calls with elements exactly on the op's thresholds, and just beside them.
//
// Near a non-differentiable point the error budget is wide, since rounding may flip each comparison
// on its own. But a right gradient there still lies between the slopes of the two sides.
#include "checker/checks/comparison.h"
#include "checker/checks/odd_values.h"
#include "checker/checks/variations.h"
#include "checker/data/thresholds.h"
#include "ops/graph/evaluate.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

double largest_finite(const Values& x) { return largest_size(std::identity(), finite_or_zero(x)); }

// The slopes of an input's elements at a point, and on both sides of those that are marked.
struct Sides {
  Values lowest;
  Values highest;
};

// Nothing if the op jumps there.
std::optional<Sides> sides_of(const Program& program, size_t input, const Arrays& inputs,
                              const Values& marks) {
  constexpr double kStep = 1e-10;
  constexpr double kJump = 1e-6;
  std::vector<int> roots = program.at_order(0).roots();
  roots.push_back(program.at_order(1).outputs[input].node);
  const Arrays middle = evaluate(program.graph(), roots, inputs);
  // A definition's own slope at the point always passes. A trace's may be no side's, nor its
  // reference's.
  Sides sides = program.op().origin ? Sides() : Sides{middle.back(), middle.back()};
  const double step = kStep * (largest_finite(inputs[input]) + 1);
  for (const double sign : {-1, 1}) {
    Arrays moved = inputs;
    moved[input] =
        map([=](double x, double mark) { return x + (mark * sign * step); }, inputs[input], marks);
    const Arrays side = evaluate(program.graph(), roots, moved);
    for (size_t i = 0; i + 1 < roots.size(); ++i) {
      if (!(largest_size(std::minus(), side[i], middle[i]) <=
            kJump * (largest_finite(middle[i]) + 1)))
        return std::nullopt;
    }
    if (!sides.lowest) sides = {side.back(), side.back()};
    sides = {map([](double a, double b) { return std::min(a, b); }, sides.lowest, side.back()),
             map([](double a, double b) { return std::max(a, b); }, sides.highest, side.back())};
  }
  return sides;
}

// `forward` is the call of order 0 on the same inputs.
Findings check_slopes(const Verification& verification, const Thresholds& thresholds, size_t input,
                      const Invocation& forward) {
  const Program& program = verification.program();
  if (verification.orders() < 2 || !program.at_order(1).outputs[input].present() ||
      !program.graph().gradient_rules.empty())
    return {};
  const DerivativeOrder& tensors = program.at_order(1);
  const Slot& slot = tensors.outputs[input];
  Invocation call{1, cat("with elements of ", slot.origin, " exactly on a threshold"),
                  forward.inputs, forward.seen.saved};
  call.inputs.resize(program.at_order(0).inputs.size());
  for (const Slot& each : std::span(tensors.inputs).subspan(call.inputs.size())) {
    call.inputs.push_back(each.present()
                              ? verification.dataset().fitted(
                                    each, draw({}, each.shape, verification.spec().seed, each.name))
                              : Values());
  }
  const Values marks = thresholds.touched(call.inputs);
  const std::optional<Sides> sides =
      largest_finite(marks) > 0 ? sides_of(program, input, call.inputs, marks) : std::nullopt;
  if (!sides) return {};
  call.seen = verification.harness.call(1, call.inputs, call.saved);
  Findings found = verification.examine(call);
  if (!call.seen.done() || found.failed()) return found;
  const auto excess = [&](const Values& slopes) {
    return map([](double g, double low, double high) { return std::max({g - high, low - g, 0.0}); },
               slopes, sides->lowest, sides->highest);
  };
  // The elements that no rounding could move onto a threshold show the kernel's usual errors.
  const Values near = thresholds.touched(
      call.inputs, 4 * format_of(slot.dtype).unit() * largest_finite(call.inputs[input]));
  const Values& got = call.seen.outputs[input];
  const double usual = largest_finite(
      map([](double e, double mark) { return mark == 0 ? e : 0; }, excess(got), near));
  const double share = byte_size(slot.dtype) < 4 ? limits::kNarrowSlopeShare : limits::kSlopeShare;
  const double slack = (4 * usual) + (share * std::max(largest_finite(sides->lowest),
                                                       largest_finite(sides->highest)));
  const auto outside = [&](const Values& slopes) {
    return map([slack](double e, double mark) { return mark != 0 && e > slack; }, excess(slopes),
               marks);
  };
  Values wrong = outside(got);
  if (program.op().origin && largest_finite(wrong) > 0) {
    const Arrays own = program.op().origin->gradients(program, call.inputs, false);
    if (!own.empty() && own[input]) wrong = map(std::greater(), wrong, outside(own[input]));
  }
  call.causes = std::vector{
      Cause{"kink", cat("where ", slot.origin,
                        " lies exactly on a threshold, the gradient matches neither side of it. "
                        "Look for < in one comparison and <= in another.")}};
  const Values nearest =
      map([](double g, double low, double high) { return std::min(std::max(g, low), high); }, got,
          sides->lowest, sides->highest);
  found.add("kink", call, slot.name,
            failure_where(wrong, got, nearest, "not between the slopes of the two sides"));
  return found;
}

// Most elements go to one of the thresholds, and some of those to its neighbours in the dtype.
Values on_thresholds(const Verification& verification, const Thresholds& thresholds, size_t input) {
  const Slot& slot = verification.program().at_order(0).inputs[input];
  const Range range = source_of(verification.spec(), slot).range;
  const Format& format = format_of(slot.dtype);
  const auto lots = [&](size_t count, const char* stream) {
    return draw({Fill::Kind::kIntegers, 0, static_cast<double>(count - 1)}, slot.shape,
                verification.spec().seed, slot.name + stream);
  };
  const Values which = lots(thresholds.count() + 1, "#threshold");
  const Values side = lots(4, "#side");
  Values x = verification.dataset().inputs(0)[input];
  for (size_t k = 0; k < thresholds.count(); ++k) {
    x = map(
        [&](double usual, double at, double lot, double way) {
          // Beside zero lie subnormal numbers, which are another check's business.
          const double step = at == 0 ? format.unit() : format.ulp(at);
          const double moved = round_to(format, at + (way < 3 ? way - 1 : 0) * step);
          return lot == static_cast<double>(k) && is_finite(moved) && range.allows(moved) ? moved
                                                                                          : usual;
        },
        x, thresholds.nearest(k, verification.dataset().inputs(0)), which, side);
  }
  return x;
}

Findings check_thresholds_of(const Verification& verification, size_t input) {
  const Thresholds thresholds(verification.program(), input);
  if (thresholds.count() == 0) return {};
  Findings found = check_slopes(verification, thresholds, input, verification.first[0]);
  if (found.failed() || !verification.spec().thresholds.value_or(false)) return found;
  Invocation call{.run = cat("with ", verification.program().at_order(0).inputs[input].name,
                             " on the op's thresholds"),
                  .inputs = verification.dataset().inputs(0)};
  call.inputs[input] = on_thresholds(verification, thresholds, input);
  if (verification.is_ill_posed(call.inputs, 0)) return found;
  call.standard = for_gross_errors(verification.dataset().standard_for(0, call.inputs),
                                   &verification.dataset());
  call.causes = std::vector{Cause{
      "kink",
      "the kernel and the reference take different branches at a threshold, or just beside it."}};
  found += verification.call(call);
  if (call.seen.done() && !found.failed())
    found += check_slopes(verification, thresholds, input, call);
  return found;
}

}  // namespace

Findings check_kinks(const Verification& verification) {
  const auto is_near_kink = [](const Expected& each) { return static_cast<bool>(each.near_kink); };
  const bool has_kinks = verification.orders() > 1 &&
                         std::ranges::any_of(verification.first[0].expected, is_near_kink);
  if (!has_kinks && !verification.spec().thresholds.value_or(false)) return {};
  Findings found;
  for (const size_t input : free_float_inputs(verification)) {
    try {
      if (!found.failed()) found += check_thresholds_of(verification, input);
    } catch (const UnfitData&) {
      continue;  // The op does not take these values.
    }
  }
  return found;
}

}  // namespace opcheck
