#include "checker/random/samples.h"

#include "ops/graph/choices.h"
#include "ops/graph/evaluate.h"

namespace opcheck {
namespace {

std::vector<int> nodes_of(const NodeValues& values) {
  return collect(values, [](const auto& entry) { return entry.first; });
}

// A weight that underflow gives or takes is never drawn, so it changes no outcome.
Values without_underflow(const Values& exact, const Values& rounded) {
  constexpr double kNegligible = 0x1p-100;
  return map([](double a, double b) { return std::abs(a) + std::abs(b) < kNegligible ? a : b; },
             exact, rounded);
}

bool changes_pattern(const Node& node, const Values& exact, const Values& rounded) {
  const auto changes = [whole = node.discrete](double a, double b) {
    return whole ? a != b : (a == 0) != (b == 0);
  };
  return count_if(changes, exact, rounded) > 0;
}

}  // namespace

RandomSamples::RandomSamples(const Program& program, std::vector<int> roots, const Arrays& inputs)
    : program_(&program), roots_(std::move(roots)) {
  std::vector<bool> is_reached(graph().size());
  const auto keep = [&](int id) {
    if (id >= 0 && !is_reached[id]) fixed_[behind_whole_views(graph(), id)];
  };
  for (const int id : graph().needed_by(roots_)) {
    const Node& node = graph()[id];
    is_reached[id] = node.is("draw") ||
                     std::ranges::any_of(node.arguments, [&](int x) { return is_reached[x]; });
    if (!is_reached[id]) continue;
    steps_.push_back(id);
    std::ranges::for_each(node.arguments, keep);
  }
  std::ranges::for_each(roots_, keep);
  const std::vector<int> kept = nodes_of(fixed_);
  const Arrays values = evaluate(graph(), kept, inputs);
  for (size_t i = 0; i < kept.size(); ++i) fixed_[kept[i]] = values[i];
}

Values RandomSamples::fixed_value(int id) const {
  const Node& node = graph()[id];
  return is_whole_view(node) ? value_of(node, {fixed_value(node.arguments[0])}) : fixed_.at(id);
}

NodeValues RandomSamples::draws(uint64_t number) const {
  NodeValues values;
  for (const int id : steps_) {
    if (graph()[id].is("draw")) values[id] = values_drawn_for(graph()[id], number);
  }
  return values;
}

Arrays RandomSamples::given(NodeValues values) const {
  const auto value_at = [&](int id) {
    if (id < 0) return Values();
    return is_random(id) ? values.at(id) : fixed_value(id);
  };
  for (const int id : steps_) {
    if (!values.contains(id))
      values[id] = value_of(graph()[id], collect(graph()[id].arguments, value_at));
  }
  return collect(roots_, value_at);
}

void RandomSamples::for_each_rounding(
    const Arrays& inputs, const Precision& precision,
    const std::function<void(const RandomSamples&)>& visit) const {
  const std::vector<int> kept = nodes_of(fixed_);
  const Tiles whole = as_one_tile(graph(), kept);
  std::map<int, Arrays> seen;
  Sampler(*program_, 0, whole, kept, inputs, precision, Effort::kThorough)
      .run([&](int id, const Arrays&, std::span<const Run> runs, const Sampled& y) {
        if (fixed_.contains(id)) seen[id] = y.runs;
        for (size_t r = 0; r < runs.size() && id == kept.back(); ++r) {
          RandomSamples rounded = *this;
          bool is_other = false;
          for (const auto& [at, values] : seen) {
            if (!values[r]) continue;
            const Values& own = rounded.fixed_[at] = without_underflow(fixed_.at(at), values[r]);
            is_other = is_other || changes_pattern(graph()[at], fixed_.at(at), own);
          }
          if (is_other) visit(rounded);
        }
      });
}

}  // namespace opcheck
