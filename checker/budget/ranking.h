// Results that are places in a sorted order, such as an argmax or the ids of a top-k. Where a tie
// leaves a place open, any that is valid is right, so these are judged by what they point to.
#pragma once

#include "ops/graph/graph.h"

namespace opcheck {

// The ordering whose places `root` only picks and rearranges.
std::optional<int> ordering_behind(const Graph& graph, int root);

class Ranking {
 public:
  // `keys` are what that ordering sorts, and `rms_error` is theirs.
  Ranking(const Graph& graph, int root, const Values& keys, const Values& rms_error);

  // `got`, with the expected place for each that is as good. No line may name a place twice.
  Values admitted(const Values& got, const Values& expected) const;

 private:
  Values keys_;
  Values rms_error_;
  Values lines_;  // for each element of the result, where its line of keys starts
  int64_t stride_;
  int64_t length_;
  bool free_ties_;
};

}  // namespace opcheck
