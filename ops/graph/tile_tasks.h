// Goes through the tiles of a graph on several threads.
//
// The steps of one tile form a task, which one thread takes from end to end. So a tile stays in
// that thread's cache, and no step has to wake another thread. Tasks start in the graph's order,
// and a step waits only for its own arguments, so the results are those of one thread.
#pragma once

#include <functional>

#include "ops/graph/tiles.h"

namespace opcheck {

// The elements that further tasks may hold, beside those of the first.
constexpr double kRoomForTileTasks = 0x1p26;

// Calls `compute` on each node that `roots` need, after its arguments, and `drop` after the last
// use of one that is no root. Each node holds `copies` arrays. Of several exceptions, the first in
// the graph's order is thrown.
void for_each_step(const Tiles& tiles, std::span<const int> roots, int64_t copies,
                   const std::function<void(int)>& compute, const std::function<void(int)>& drop);

// As `traverse` on the tiles' graph, but `step` is called from several threads at a time.
template <class Result, class Step>
std::vector<Result> traverse_tiles(const Tiles& tiles, std::span<const int> roots, const Step& step,
                                   int64_t copies = 1) {
  std::vector<Result> results(tiles.graph.size());
  const auto compute = [&](int id) {
    const std::vector<Result> arguments =
        collect(tiles.graph[id].arguments, [&](int argument) { return results[argument]; });
    results[id] = step(id, arguments);
  };
  for_each_step(tiles, roots, copies, compute, [&](int id) { results[id] = {}; });
  return collect(roots, [&](int root) { return root >= 0 ? results[root] : Result{}; });
}

}  // namespace opcheck
