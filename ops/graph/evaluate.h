// The values of nodes.
#pragma once

#include "ops/graph/graph.h"

namespace opcheck {

// One node's value in fp64, from its arguments' values. Inputs come from `inputs`, by slot.
inline Values value_of(const Node& node, const Arrays& arguments, const Arrays& inputs = {}) {
  if (node.arguments.empty() && node.is("input"))
    return inputs.at(static_cast<size_t>(node.number));
  return node.primitive->value(node, arguments);
}

// The same, but sums and products of floats are formed in f32.
inline Values single_value_of(const Node& node, const Arrays& x, const Arrays& inputs) {
  if (!node.adds_along_axes() || node.discrete) return value_of(node, x, inputs);
  const Array<float> total =
      node.is("sum") ? sum_over(converted<float>(x[0]), node.axes)
                     : contract(converted<float>(x[0]), converted<float>(x[1]), node.contraction);
  return converted<double>(total);
}

inline Arrays evaluate(const Graph& graph, std::span<const int> roots, const Arrays& inputs) {
  return traverse<Values>(graph, roots, [&](int id, const Arrays& arguments) {
    return value_of(graph[id], arguments, inputs);
  });
}

}  // namespace opcheck
