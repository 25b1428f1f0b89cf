// Results that are codes packed into wider words. Each code is judged by itself.
#pragma once

#include "ops/graph/graph.h"

namespace opcheck {

// The node that holds the codes, if `root` only rearranges a bit cast of them.
std::optional<int> codes_behind(const Graph& graph, int root);

// The values of the node behind the root's reshapes and permutations, from the root's.
Values before_views(const Graph& graph, int root, Values values);

class Packing {
 public:
  // The exact codes, and the admissible ones if they are others too.
  Packing(const Graph& graph, int root, Values codes, Values lowest, Values highest);

  Values unpacked(const Values& got) const;
  // `got`, with the exact code for each that is as good.
  Values admitted(const Values& got) const;

 private:
  std::vector<Node> steps_;  // from the bit cast to the root
  Values codes_;
  Values lowest_;
  Values highest_;
};

}  // namespace opcheck
