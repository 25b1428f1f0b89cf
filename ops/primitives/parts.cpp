#include "ops/primitives/parts.h"

#include <unordered_map>

namespace opcheck {

const std::vector<Primitive>& primitives() {
  static const Primitives all = [] {
    Primitives joined;
    for (const auto table :
         {leaf_primitives, function_primitives, arithmetic_primitives, integer_primitives,
          decision_primitives, move_primitives, reduction_primitives, indexing_primitives,
          sorting_primitives, convolution_primitives})
      std::ranges::copy(table(), std::back_inserter(joined));
    return joined;
  }();
  return all;
}

const Primitive& primitive_named(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Primitive*> index;
    for (const Primitive& each : primitives()) index[each.name] = &each;
    return index;
  }();
  return *by_name.at(name);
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
