// The values of nodes.
#pragma once

#include <mutex>

#include "ops/graph/tile_tasks.h"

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
      node.is("sum") ? sum_over(converted<float>(x[0]), node.axes())
                     : contract(converted<float>(x[0]), converted<float>(x[1]), node.contraction());
  return to_keep(total);
}

// The roots, by `step(node, arguments)`. A large graph is gone through in tiles, on several
// threads.
template <class Step>
Arrays compute(const Graph& graph, std::span<const int> roots, const Step& step) {
  const std::optional<Tiles> tiles = in_tiles(graph, roots);
  const Graph& used = tiles ? tiles->graph : graph;
  const auto by_id = [&](int id, const Arrays& x) { return step(used[id], x); };
  return tiles ? traverse_tiles<Values>(*tiles, tiles->roots, by_id)
               : traverse<Values>(graph, roots, by_id);
}

inline Arrays evaluate(const Graph& graph, std::span<const int> roots, const Arrays& inputs) {
  return compute(graph, roots, [&](const Node& node, const Arrays& arguments) {
    return value_of(node, arguments, inputs);
  });
}

// Shows every element of the roots, in no order, without holding a large one whole. `see` is told
// which of the roots they belong to.
inline void for_each_tile(const Graph& graph, std::span<const int> roots, const Arrays& inputs,
                          const std::function<void(size_t, const Values&)>& see) {
  const Tiles tiles = in_tiles(graph, roots).value_or(as_one_tile(graph, roots));
  std::vector<int> parts;
  std::vector<std::vector<size_t>> part_of(tiles.graph.size());
  for (size_t k = 0; k < tiles.roots.size(); ++k) {
    for (const TilePart& part : parts_of(tiles, behind_whole_views(tiles.graph, tiles.roots[k])))
      part_of[parts.emplace_back(part.node)].push_back(k);
  }
  const std::vector<bool> is_used = tiles.graph.used_by(parts);
  std::mutex one_at_a_time;
  traverse_tiles<Values>(tiles, parts, [&](int id, const Arrays& x) {
    const Values value = value_of(tiles.graph[id], x, inputs);
    const std::scoped_lock lock(one_at_a_time);
    for (const size_t k : part_of[id]) see(k, value);
    return is_used[id] ? value : Values();
  });
}

}  // namespace opcheck
