// Takes element-wise steps that feed each other through one block of elements at a time, so that
// only the last of them is written to memory. Each element gets the bits that it would get anyway.
#pragma once

#include <functional>

#include "ops/graph/graph.h"

namespace opcheck {

struct FusionSizes {
  int64_t least = int64_t{1} << 18;  // elements; smaller steps stay in the cache as they are
  int64_t block = int64_t{1} << 14;
};

class Fusion {
 public:
  using Step = std::function<Values(const Node&, const Arrays&)>;

  static Values exactly(const Node& node, const Arrays& x) {
    return node.primitive->value(node, x);
  }

  // Fuses nothing.
  Fusion() = default;
  // Of the steps that `roots` need, those that `may_fuse`.
  Fusion(const Graph& graph, std::span<const int> roots, const std::function<bool(int)>& may_fuse,
         const FusionSizes& sizes = {});

  bool holds(int id) const { return members_.contains(id); }

  // For a step that it holds, in place of `step(node, x)`. Any but the last of a chain may give no
  // array, and only note its arguments. Different steps may be taken on different threads.
  Values take(int id, const Arrays& x, const Step& step = exactly);

 private:
  struct Member {
    std::vector<int> chain;  // of its last step: all of them, arguments first
    Arrays arguments;
  };

  const Graph* graph_ = nullptr;
  int64_t block_ = 0;
  std::map<int, Member> members_;
};

}  // namespace opcheck
