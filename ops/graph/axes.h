// How the axes of a node follow from those of its arguments.
#pragma once

#include "ops/graph/graph.h"

namespace opcheck {

constexpr int kNoAxis = -1;

// An axis along which a part of the arguments gives the same part of the node, or a part of its
// sum.
struct Link {
  int own = kNoAxis;           // none if the node sums along it
  std::vector<int> arguments;  // none for one that every part needs whole
};

std::vector<Link> links_of(const Graph& graph, const Node& node);

}  // namespace opcheck
