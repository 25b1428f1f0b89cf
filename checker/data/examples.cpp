#include "checker/data/examples.h"

#include "ops/limits.h"

namespace opcheck {
namespace {

// Whether the node's elements are some of those of its argument `which`, or zeros.
bool passes_on(const Graph& graph, const Node& node, size_t which) {
  if (node.is("integer_multiply")) return graph[node.arguments[1 - which]].dtype == DType::kBool;
  if (node.is_move() || node.is(Family::kSelection))
    return node.primitive->derivative->reaches(which);
  return node.is("to_integer");
}

// Up to kQuantiles of the elements that are not zero, in order.
std::vector<double> quantiles_of(const Values& x) {
  std::vector<double> all;
  for_each(
      [&](double v) {
        if (v != 0) all.push_back(v);
      },
      x);
  std::vector<double> some;
  const size_t count = std::min<size_t>(all.size(), limits::kQuantiles);
  some.reserve(count);
  for (size_t i = 0; i < count; ++i) some.push_back(all[i * all.size() / count]);
  std::ranges::sort(some);
  return some;
}

Values floats_like(const Values& example, const Values& chance, const Values& normal) {
  const double first = example[0];
  const auto is_extreme = [](double v) { return !(std::abs(v) < kF16.largest); };
  if (count_if(is_extreme, example) > 0) return example;
  if (count_if([first](double v) { return v != first; }, example) == 0) {
    return first == 0 ? map([](double z) { return limits::kBlankDeviation * z; }, normal)
                      : map([first](double p) { return first * (1 + p) / 2; }, chance);
  }
  if (count_if([](double v) { return v != std::trunc(v); }, example) == 0) return example;
  const std::vector<double> points = quantiles_of(example);
  return map(
      [&points](double v, double p) {
        const double at = p * static_cast<double>(points.size() - 1);
        const auto below = static_cast<size_t>(at);
        const double next = points[std::min(below + 1, points.size() - 1)];
        return v == 0 ? 0 : std::lerp(points[below], next, at - std::floor(at));
      },
      example, chance);
}

}  // namespace

std::optional<IndexUse> index_use(const Program& program, const Slot& slot) {
  const Graph& graph = program.graph();
  std::vector<bool> holds(graph.size());
  std::vector<bool> depends(graph.size());
  holds[slot.node] = depends[slot.node] = true;
  IndexUse use{kMaxElements};
  for (const int id : graph.needed_by(program.level(0).roots())) {
    const Node& node = graph[id];
    for (size_t i = 0; i < node.arguments.size(); ++i) {
      if (depends[node.arguments[i]]) depends[id] = true;
      if (holds[node.arguments[i]] && passes_on(graph, node, i)) holds[id] = true;
    }
    if (node.is("index") && holds[node.arguments[0]])
      use.size = std::min(use.size, static_cast<int64_t>(node.number));
    if (node.is("scatter_max") && node.discrete && depends[node.arguments[1]])
      use.overwrites = true;
  }
  if (use.size == kMaxElements || !is_integer(slot.dtype)) return std::nullopt;
  use.size = std::min(use.size, static_cast<int64_t>(range_of(slot.dtype).second) + 1);
  return use;
}

Values drawn_like(const Values& example, const Program& program, const Slot& slot, uint64_t seed,
                  const std::string& stream) {
  if (example.size() == 0) return example;
  const Values chance = draw({Fill::Kind::kUniform, 0, 1}, slot.shape, seed, stream);
  if (is_float(slot.dtype)) return floats_like(example, chance, draw({}, slot.shape, seed, stream));
  const std::optional<IndexUse> use = index_use(program, slot);
  if (!use) return example;
  // What lies outside the axis, such as an ignored label, stays. A turn makes no new duplicates.
  const auto size = static_cast<double>(use->size);
  const double turn = std::floor(size * chance[0]);
  return map(
      [=, turns = use->overwrites](double i, double p) {
        if (i < 0 || i >= size) return i;
        return turns ? std::fmod(i + turn, size) : std::floor(size * p);
      },
      example, chance);
}

}  // namespace opcheck
