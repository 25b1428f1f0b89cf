// The expected results of a graph that is too large to hold whole (ops/graph/tiles.h).
//
// Samples are the dear part. So at first the large steps add no error, which gives each element its
// exact value and a spread that is too small. A kernel that passes even so needs no more. Only the
// tiles in which it does not are sampled.
#pragma once

#include "checker/budget/reference.h"

namespace opcheck {

// Some results of one order, as the parts that they are joined from.
class TiledResults {
 public:
  struct Part {
    size_t slot = 0;
    TilePart tile;
  };

  // `roots` are by slot. Nothing if the graph is not taken in tiles.
  static std::optional<TiledResults> of(const Program& program, int order, std::vector<int> roots);

  const Tiles& tiles() const { return tiles_; }
  const std::vector<Part>& parts() const { return parts_; }
  // A tensor of the result's shape, as the parts' places divide it. None if the result repeats
  // them.
  Values behind_views(size_t slot, const Values& whole) const;

  // Hands over each of these parts as soon as it is complete, from any thread, and keeps none.
  void sample(const std::vector<size_t>& chosen, const Arrays& inputs, const Precision& precision,
              int samples, const std::function<void(size_t part, Expected)>& take) const;

 private:
  TiledResults(const Program& program, int order, std::vector<int> roots, Tiles tiles);

  const Program* program_;
  int order_;
  std::vector<int> roots_;
  Tiles tiles_;
  std::vector<Part> parts_;
};

// The roots, by slot, of each set of wanted results that have the same allowances.
std::vector<std::pair<Precision, std::vector<int>>> by_precision(
    const std::vector<Slot>& slots, const PrecisionOf& precision_of,
    const std::function<bool(size_t)>& is_wanted);

// Whether `reference` takes these results tile by tile.
bool is_tiled(const Program& program, int order);

// Fills in `results` at each of the roots, by slot. Where there is one already, only its tiles that
// are marked in `doubts` are worked out anew. False if the graph is not taken in tiles.
bool sample_tiles(const Program& program, int order, const std::vector<int>& roots,
                  const Arrays& inputs, const Precision& precision, int samples,
                  const Arrays& doubts, std::vector<Expected>& results);

// `results`, with that many samples wherever `doubts`, by slot, is not zero.
std::vector<Expected> refined(const Program& program, int order, const Arrays& inputs,
                              const PrecisionOf& precision_of, int samples, const Arrays& doubts,
                              std::vector<Expected> results);

}  // namespace opcheck
