// Decisions, and the choices that hang on them. Where rounding could tip a decision, either answer
// is right: its spread is then 1, the size of the jump.
#include "checker/budget/limits.h"
#include "checker/budget/rules.h"

namespace opcheck {
namespace {

using enum Primitive;

Values contenders(const Estimate& x, Axes axes) {
  const Values spread = x.spread();
  const Values lowest_winner = max_over(
      map([](double v, double s) { return v - (limits::kLargest * s); }, x.value, spread), axes);
  return map([](double v, double s, double least) { return v + (limits::kLargest * s) >= least; },
             x.value, spread, lowest_winner.expanded(x.shape()));
}

// 1 where a correct kernel may decide otherwise.
Values doubt(const Step& step) {
  const Estimate& a = step.arguments[0];
  const Primitive primitive = step.node.primitive;
  if (primitive == kLargest) {
    const Values rivals = contenders(a, step.node.axes);
    return map([](double rival, double count) { return rival != 0 && count > 1; }, rivals,
               sum_over(rivals, step.node.axes).expanded(a.shape()));
  }
  if (primitive == kFloor) {
    return map(
        [](double v, double s) { return std::abs(v - std::round(v)) < limits::kLargest * s; },
        a.value, a.spread());
  }
  const Estimate& b = step.arguments[1];
  const bool ties = primitive == kBelow;
  return map(
      [ties](double x, double y, double s, double t) {
        return std::abs(x - y) < limits::kLargest * (s + t) || (ties && x - y == 0);
      },
      a.value, b.value, a.spread(), b.spread());
}

}  // namespace

void decision_rule(const Step& step, Estimate& result) {
  result.unit = 1;
  const Primitive primitive = step.node.primitive;
  if (primitive == kLargest) result.round(step.precision.intermediate, step.precision);
  const auto is_exact = [](const Estimate& x) { return x.parts.empty(); };
  if (primitive != kBelow && primitive != kLargest &&
      std::ranges::all_of(step.arguments, is_exact)) {
    result.varied = 0;
    return;
  }
  const Values doubtful = doubt(step);
  if (count_if([](double x) { return x != 0; }, doubtful) > 0) {
    result.add(result.where_alike(), doubtful);
    result.add(kKinkMarker, doubtful);
  }
  result.varied = 0;
}

void where_rule(const Step& step, Estimate& result) {
  const Estimate& condition = step.arguments[0];
  const Estimate& a = step.arguments[1];
  const Estimate& b = step.arguments[2];
  result.unit = std::min(a.unit, b.unit);
  const Values doubtful = condition.spread();
  if (!a.parts.empty()) {
    result.carry(
        a, map([](double c, double d) { return c != 0 || d != 0; }, condition.value, doubtful));
  }
  if (!b.parts.empty()) {
    result.carry(
        b, map([](double c, double d) { return c == 0 || d != 0; }, condition.value, doubtful));
  }
  if (condition.parts.empty()) return;
  // A maximum does not jump, but its gradient does.
  const std::vector<int>& ids = step.node.arguments;
  const Node& test = step.graph[ids[0]];
  if (test.primitive == kBelow && test.arguments == std::vector{ids[2], ids[1]}) {
    return result.add(kKinkMarker, doubtful);
  }
  result.carry(condition, map([](double x, double y) { return x == y ? 0 : std::abs(x - y); },
                              a.value, b.value));
}

void max_rule(const Step& step, Estimate& result) {
  const Estimate& x = step.arguments[0];
  result.unit = x.unit;
  if (x.value.size() == 0) return;
  const Values rivals = contenders(x, step.node.axes);
  for (const Part& part : x.parts) {
    const auto size = [](double s, double rival) { return times(std::abs(s), rival); };
    result.add(part.sharing, max_over(map(size, part.spread, rivals), step.node.axes));
  }
  result.add(
      kKinkMarker, [](double count) { return count > 1 ? 1 : 0; },
      sum_over(rivals, step.node.axes));
}

}  // namespace opcheck
