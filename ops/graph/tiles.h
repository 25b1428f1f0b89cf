// Rewrites a graph so that it never holds a large step whole.
//
// Most graphs have axes that each large step either carries or sums over: heads, rows, queries. The
// steps that follow from the largest are written out once for each tile along those axes, tile
// after tile. What carries the axes is joined in the end, and what sums over them is added up on
// the way. A large step that is needed again after such a sum is computed again, in tiles of its
// own.
#pragma once

#include "ops/graph/graph.h"

namespace opcheck {

struct TileSizes {
  int64_t largest_whole = int64_t{1} << 24;  // a graph with no larger step is left as it is
  int64_t tile = int64_t{1} << 16;           // elements, so that a tile's steps stay in the cache
  int64_t product_tile = int64_t{1} << 18;   // a product is slow in smaller ones
  int64_t most_tiles = 2048;   // of one step, since each is written out; beyond, they grow
  int64_t product_rows = 128;  // a product of fewer is slow
};

struct Tiles {
  enum class Role : uint8_t {
    kPlain,     // an original step, whole
    kSmall,     // a tile of one
    kLarge,     // a tile of a large one, or any step of a graph that is one tile
    kCut,       // a view of one tile of a node that is whole
    kPartial,   // one tile's share of a sum
    kSubtotal,  // adds two of those
    kTotal,     // adds the last
    kJoin,      // concatenates tiles
  };

  Graph graph;
  std::vector<int> roots;
  bool is_whole = false;  // the graph is one tile
  double peak = 0;        // the most elements that it holds at one time, beside inputs and results
  // By node.
  std::vector<int> origins;
  std::vector<Role> roles;
  std::vector<int> tasks;  // one number for the steps of each tile
  static constexpr int kWhole = -1;
};

// The graph as it is, with one exception: each node that is a key of `inputs` is still computed,
// but its users read the input with that slot number instead.
Tiles as_one_tile(const Graph& graph, std::span<const int> roots,
                  const std::map<int, int>& inputs = {});

// Nothing if the graph is small, or if tiles would not halve what it holds at a time.
std::optional<Tiles> in_tiles(const Graph& graph, std::span<const int> roots,
                              const TileSizes& sizes = {}, const std::map<int, int>& inputs = {});

// The nodes that one is joined from, each with its place in it.
struct TilePart {
  int node = -1;
  std::vector<Slice> place;
};
std::vector<TilePart> parts_of(const Tiles& tiles, int id);

}  // namespace opcheck
