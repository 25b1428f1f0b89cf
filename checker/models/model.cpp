#include "checker/models/model.h"

#include "ops/graph/evaluate.h"
#include "specs/spec.h"

namespace opcheck {

Allowances allowances_of(const Json& precision) {
  const Json spec{
      {"cases", {{{"op", "relu"}, {"inputs", {{"x", {1}}}}, {"precision", precision}}}}};
  const Case c = parse_spec(dumped(spec), "precision", {.is_from_front_end = true}).at(0);
  return c.precision.contains("") ? c.precision.at("") : Allowances();
}

Values Model::values_of(const Point& point, int step) const {
  return point.arrangement.applied(recording.values(point.tensor),
                                   trace[step].shape.value_or(Shape()));
}

Values Model::recorded_at(int step) const {
  return trace[step].is_input() ? recording.values(trace[step].tensor)
                                : values_of(points.at(step), step);
}

Values Model::gradient_at(int step) const {
  Point point = trace[step].is_input() ? Point{.gradient = trace[step].gradient} : points.at(step);
  if (!point.gradient) return {};
  point.tensor = *point.gradient;
  return values_of(point, step);
}

std::string Model::label_of(int step) const {
  if (points.contains(step)) return points.at(step).name;
  return trace[step].label.empty() ? trace[step].name : trace[step].label;
}

void Model::evaluate(const std::vector<int>& targets, const Points& from,
                     const std::function<void(int, const Values&)>& see) const {
  const Span all = trace.span_to(targets, [&](int step) { return from.contains(step); });
  const auto is_target = [&](int step) { return std::ranges::binary_search(all.targets, step); };
  // The other steps cost little, and are computed anew for each use.
  const auto is_held = [&](int step) {
    const ModelStep& own = trace[step];
    return from.contains(step) || (own.holds_floats() && !own.is_constant && !own.only_moves);
  };
  std::vector<Span> parts;
  std::map<int, int> uses;
  for (const int step : all.steps) {
    if (!is_target(step) && !is_held(step)) continue;
    for (const int input : parts.emplace_back(trace.span_to({step}, is_held)).inputs) ++uses[input];
  }
  std::map<int, Values> held;
  const auto take = [&](int step) {
    if (trace[step].is_input()) return recorded_at(step);
    if (from.contains(step)) return values_of(from.at(step), step);
    return --uses[step] > 0 ? held.at(step) : std::move(held.extract(step).mapped());
  };
  for (const Span& part : parts) {
    if (interrupted()) throw Interrupted();
    const int step = part.targets[0];
    const Program program(trace.signature_of(part));
    const Values value = opcheck::evaluate(program.graph(), program.at_order(0).roots(),
                                           collect(part.inputs, take))[0];
    if (is_target(step)) see(step, value);
    if (uses.contains(step) && !from.contains(step)) held[step] = value;
  }
}

double relative_error(const Values& got, const Values& exact) {
  double errors = 0;
  double sizes = 0;
  for_each(
      [&](double g, double v) {
        if (!is_finite(g - v) || both_mask(g, v)) return;
        errors += (g - v) * (g - v);
        sizes += v * v;
      },
      got, exact);
  return errors == 0 ? 0 : std::sqrt(errors / sizes);
}

}  // namespace opcheck
