// The value of each primitive, in float or double.
#pragma once

#include "ops/graph/graph.h"

namespace opcheck {

// One node's value from its arguments' values. Inputs come from `inputs`, by slot.
template <class T>
Array<T> value_of(const Node& node, const std::vector<Array<T>>& arguments,
                  const std::vector<Array<T>>& inputs = {});

template <class T>
std::vector<Array<T>> evaluate(const Graph& graph, std::span<const int> roots,
                               const std::vector<Array<T>>& inputs) {
  return traverse<Array<T>>(graph, roots, [&](int id, const std::vector<Array<T>>& arguments) {
    return value_of(graph[id], arguments, inputs);
  });
}

}  // namespace opcheck
