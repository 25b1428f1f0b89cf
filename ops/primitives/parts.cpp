#include "ops/primitives/parts.h"

namespace opcheck {

const std::vector<Primitive>& primitives() {
  static const Primitives all = [] {
    Primitives joined;
    for (const auto table :
         {leaf_primitives, function_primitives, arithmetic_primitives, integer_primitives,
          decision_primitives, move_primitives, reduction_primitives, indexing_primitives,
          sorting_primitives, convolution_primitives, special_primitives, transform_primitives,
          linear_algebra_primitives, random_primitives})
      std::ranges::copy(table(), std::back_inserter(joined));
    std::ranges::sort(joined, {}, [](const Primitive& each) { return each.name.index(); });
    ensure(joined.size() == PrimitiveName::kAll.size(), "each name needs one record");
    return joined;
  }();
  return all;
}

const Primitive& primitive_named(PrimitiveName name) { return primitives()[name.index()]; }

std::vector<Link> links_except(const Graph& graph, const Node& node, Axes mixed) {
  std::vector<Link> links;
  for (int axis = 0; axis < std::ssize(node.shape); ++axis) {
    const auto has_it = [&](int id) {
      const Shape& shape = graph[id].shape;
      return shape.size() == node.shape.size() && shape[axis] == node.shape[axis];
    };
    if (!has_axis(mixed, axis) && std::ranges::all_of(node.arguments, has_it))
      links.push_back({axis, std::vector(node.arguments.size(), axis)});
  }
  return links;
}

void like_first(const Graph& graph, Node& node) {
  const Node& x = graph[node.arguments[0]];
  node.shape = x.shape;
  node.dtype = x.dtype;
  node.discrete = x.discrete;
}

void promoted(const Graph& graph, Node& node) {
  node.shape = graph[node.arguments[0]].shape;
  node.dtype = promoted_dtype(graph, node.arguments);
  node.discrete = std::ranges::all_of(node.arguments, [&](int id) { return graph[id].discrete; });
}

void promoted_to_float(const Graph& graph, Node& node) {
  promoted(graph, node);
  node.discrete = false;
  if (!is_float(node.dtype)) node.dtype = DType::kF32;
}

OwnError one_rounding(const Step& step) {
  Format format = step.precision.intermediate;
  if (step.node.fused)
    format.min_exponent = std::min(format.min_exponent, step.precision.compute.min_exponent);
  return {format};
}

OwnError rounding_and(const Step& step, Values random) {
  return {one_rounding(step).rounding, std::move(random)};
}

}  // namespace opcheck
