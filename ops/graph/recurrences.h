// Finds recurrences of the form h = exp(g[t]) * h + ..., as linear attention and state-space models
// are written. Their kernels work in chunks, with running totals of g.
#pragma once

#include "ops/graph/graph.h"

namespace opcheck {

// By each tensor g among the nodes in `order`: the axis of its steps.
std::map<int, int64_t> log_decays_in(const Graph& graph, const std::vector<int>& order);

}  // namespace opcheck
