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

bool is_constant(const Values& x) {
  return x.size() == 0 || count_if([first = x[0]](double v) { return v != first; }, x) == 0;
}

Values floats_like(const Values& example, const Values& chance, const Values& normal) {
  const double first = example[0];
  if (is_coded(example)) return stretched(example, chance.shape());
  if (is_constant(example)) {
    return first == 0 ? map([](double z) { return limits::kBlankDeviation * z; }, normal)
                      : map([first](double p) { return first * (1 + p) / 2; }, chance);
  }
  const std::vector<double> points = quantiles_of(example);
  return map(
      [&points](double v, double p) {
        const double at = p * static_cast<double>(points.size() - 1);
        const auto below = static_cast<size_t>(at);
        const double next = points[std::min(below + 1, points.size() - 1)];
        return v == 0 ? 0 : std::lerp(points[below], next, at - std::floor(at));
      },
      stretched(example, chance.shape()), chance);
}

}  // namespace

bool is_coded(const Values& example) {
  const auto is_extreme = [](double v) { return !(std::abs(v) < kF16.largest); };
  return count_if(is_extreme, example) > 0 ||
         (!is_constant(example) &&
          count_if([](double v) { return v != std::trunc(v); }, example) == 0);
}

Values stretched(const Values& example, const Shape& shape) {
  const Shape& from = example.shape();
  if (from == shape) return example;
  if (example.size() == 0) return Values::constant(shape, 0);
  const Shape strides = dense_strides(from);
  return generate(shape, [&, dense = example.dense()](int64_t position) {
    int64_t source = 0;
    for (size_t back = 1; back <= std::min(shape.size(), from.size()); ++back) {
      const int64_t size = shape[shape.size() - back];
      const size_t axis = from.size() - back;
      source += strides[axis] * (position % size * from[axis] / size);
      position /= size;
    }
    return dense.data()[source];
  });
}

std::vector<bool> holders_of(const Graph& graph, int input) {
  std::vector<bool> holds(graph.size());
  holds[input] = true;
  for (int id = input + 1; id < graph.size(); ++id) {
    const Node& node = graph[id];
    for (size_t i = 0; i < node.arguments.size(); ++i) {
      if (holds[node.arguments[i]] && passes_on(graph, node, i)) holds[id] = true;
    }
  }
  return holds;
}

std::optional<IndexUse> index_use(const Program& program, const Slot& slot) {
  const Graph& graph = program.graph();
  const std::vector<bool> holds = holders_of(graph, slot.node);
  std::vector<bool> depends(graph.size());
  depends[slot.node] = true;
  IndexUse use{kMaxElements};
  for (const int id : graph.needed_by(program.level(0).roots())) {
    const Node& node = graph[id];
    for (const int argument : node.arguments) {
      if (depends[argument]) depends[id] = true;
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

Values drawn_like(const Source& source, const Program& program, const Slot& slot, uint64_t seed,
                  const std::string& stream) {
  const Values& example = source.given;
  if (example.size() == 0 || element_count(slot.shape) == 0) return stretched(example, slot.shape);
  const Values chance = draw({Fill::Kind::kUniform, 0, 1}, slot.shape, seed, stream);
  if (is_float(slot.dtype)) return floats_like(example, chance, draw({}, slot.shape, seed, stream));
  const std::optional<IndexUse> use = index_use(program, slot);
  if (!use) return stretched(example, slot.shape);
  // What lies outside the axis, such as an ignored label, stays. A turn makes no new duplicates.
  const auto size = static_cast<double>(use->size);
  const double turn = std::floor(size * chance[0]);
  return map(
      [=, turns = use->overwrites || source.likeness.distinct != Likeness::Distinct::kNo](
          double i, double p) {
        if (i < 0 || i >= size) return i;
        return turns ? std::fmod(i + turn, size) : std::floor(size * p);
      },
      stretched(example, slot.shape), chance);
}

}  // namespace opcheck
