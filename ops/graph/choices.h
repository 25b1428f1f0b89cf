// Values that the maths leaves open: random draws, the signs of eigenvectors, the pivots of an
// elimination. Each has a number. A graph is first built with a placeholder for each, and is built
// again with `Graph::chosen` once it is known what a kernel chose.
#pragma once

#include "ops/graph/expr.h"

namespace opcheck {

inline bool is_free_factor(const Node& node) {
  return node.is_any({"free_signs", "free_rotation", "row_swaps"});
}

// The placeholder, or the values that were chosen for it. Without `number`, it gets a new one.
Expr choice(Graph& graph, Node placeholder, std::optional<int64_t> number = {});

// `kind` is "uniform", on [0, 1), or "normal".
Expr random_draw(Graph& graph, const std::string& kind, const Shape& shape,
                 std::optional<int64_t> number = {});
// Places in the last axis of `weights`: `count` of them for each row, with replacement.
Expr categorical(Expr weights, int64_t count, std::optional<int64_t> number = {});
// Rounds up with a probability that makes the mean exact.
Expr round_stochastically(Expr x, Quantiser how);

// The values of a "draw" node in one sample.
Values values_drawn_for(const Node& node, uint64_t sample);

// Whether any of the roots depends on a draw that was not chosen.
bool is_random(const Graph& graph, std::span<const int> roots);

}  // namespace opcheck
