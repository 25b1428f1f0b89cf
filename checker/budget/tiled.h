// The expected results of a graph that is too large to hold whole (ops/graph/tiles.h).
//
// Samples are the dear part. So at first the large steps add no error, which gives each element its
// exact value and a spread that is too small. A kernel that passes even so needs no more. Only the
// tiles in which it does not are sampled.
#pragma once

#include "checker/budget/reference.h"

namespace opcheck {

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
