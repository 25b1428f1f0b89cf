#include "checker/data/examples.h"

#include "checker/limits.h"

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

// Other whole numbers, and smaller ones if there is room, since they may be lengths.
Values other_counts(double count, const Values& chance) {
  const auto other = [size = std::abs(count)](double p) {
    if (size < 3) return size == 2 ? 3.0 : 2.0;
    return std::floor(std::lerp(std::ceil(size / 2), size, p));
  };
  return map([&](double p) { return count < 0 ? -other(p) : other(p); }, chance);
}

Values floats_like(const Values& example, const Values& chance, const Values& normal) {
  const double first = example[0];
  if (is_coded(example)) return stretched(example, chance.shape());
  if (is_count(example)) return other_counts(first, chance);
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

// Whether the graph takes the input as yes or no: it compares it with one number, or computes with
// its integers as floats. A length is compared with positions, and an index picks.
bool is_used_as_mask(const Graph& graph, const Slot& slot, const std::vector<int>& roots) {
  const std::vector<bool> holds = holders_of(graph, slot.node);
  const auto is_held = [&](int id) { return holds[id]; };
  bool is_mask = slot.dtype == DType::kBool;
  for (const int id : graph.needed_by(roots)) {
    const Node& node = graph[id];
    if (holds[id] || std::ranges::none_of(node.arguments, is_held)) continue;
    const auto is_number = [&](int each) { return graph.constant_at(each).has_value(); };
    const bool compares = node.is(Family::kDecision) && node.dtype == DType::kBool;
    if (compares && !std::ranges::any_of(node.arguments, is_number))
      return slot.dtype == DType::kBool;
    if (is_float(slot.dtype) && !compares) return false;
    is_mask = is_mask || compares || is_float(node.dtype) || slot.shape.size() > 1;
  }
  return is_mask;
}

// A mask that is the same everywhere hides whether it is read at all. This one has padding at the
// end of its rows, which is the form that kernels are most likely to accept.
Values with_padding(const Values& example, const Values& chance) {
  const Shape& shape = chance.shape();
  const int64_t width = shape.back();
  return generate(shape, [&, kept = example[0], dense = chance.dense()](int64_t position) {
    const int64_t column = position % width;
    // The first row is always cut short.
    const int64_t longest = position < width ? width - 1 : width;
    const double length =
        1 + std::floor(dense.data()[position - column] * static_cast<double>(longest));
    return static_cast<double>(column) < length ? kept : 1 - kept;
  });
}

bool is_full_mask(const Values& example, const Program& program, const Slot& slot) {
  const bool may_be_zeros =
      slot.dtype == DType::kBool || (is_integer(slot.dtype) && slot.shape.size() > 1);
  const bool is_flat =
      is_constant(example) && (example[0] == 1 || (example[0] == 0 && may_be_zeros));
  if (!is_flat || element_count(slot.shape) < 2 || index_use(program, slot)) return false;
  std::vector<int> roots = program.at_order(0).roots();
  roots.insert(roots.end(), program.graph().assumptions.begin(), program.graph().assumptions.end());
  return is_used_as_mask(program.graph(), slot, roots);
}

// Whether equal integers can safely be other ones: lengths, which are only compared with positions
// and can be shorter, or a single number that is only used as a float, such as a step count.
bool is_free_count(const Values& example, const Program& program, const Slot& slot) {
  const Graph& graph = program.graph();
  if (!is_constant(example) || !graph.assumptions.empty()) return false;
  const std::vector<bool> holds = holders_of(graph, slot.node);
  return std::ranges::all_of(graph.needed_by(program.at_order(0).roots()), [&](int id) {
    const Node& node = graph[id];
    if (holds[id] || std::ranges::none_of(node.arguments, [&](int x) { return holds[x]; }))
      return true;
    const auto is_position = [&](int x) { return graph[graph.behind_views(x)].is("iota"); };
    if (node.dtype == DType::kBool)
      return example[0] > 2 && std::ranges::any_of(node.arguments, is_position);
    return example.size() == 1 && is_float(node.dtype);
  });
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
  for (const int id : graph.needed_by(program.at_order(0).roots())) {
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

bool is_featureless(const Values& example) {
  return example.size() > 0 && is_constant(example) && (example[0] == 1 || is_count(example));
}

Values drawn_like(const Source& source, const Program& program, const Slot& slot, uint64_t seed,
                  const std::string& stream) {
  const Values& example = source.given;
  if (example.size() == 0 || element_count(slot.shape) == 0) return stretched(example, slot.shape);
  const Values chance = draw({Fill::Kind::kUniform, 0, 1}, slot.shape, seed, stream);
  if (is_full_mask(example, program, slot)) {
    // Axes of one element at its end, as in [batch, length, 1], are no part of a row.
    Shape rows = slot.shape;
    while (rows.back() == 1) rows.pop_back();
    return with_padding(example, chance.reshaped(rows)).reshaped(slot.shape);
  }
  if (is_float(slot.dtype)) return floats_like(example, chance, draw({}, slot.shape, seed, stream));
  const std::optional<IndexUse> use = index_use(program, slot);
  if (!use && is_integer(slot.dtype) && is_free_count(example, program, slot))
    return other_counts(example[0], chance);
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
