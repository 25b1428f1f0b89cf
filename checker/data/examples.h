// New values in the likeness of example ones, and what a graph says of its integer inputs.
#pragma once

#include "specs/case.h"

namespace opcheck {

struct IndexUse {
  int64_t size = 0;         // of the shortest axis that it indexes
  bool overwrites = false;  // at the places that it names, so it may have to be free of duplicates
};

// Nothing unless the input's own values are places in an axis.
std::optional<IndexUse> index_use(const Program& program, const Slot& slot);

// By node, whether its elements are some of the input's own, or zeros.
std::vector<bool> holders_of(const Graph& graph, int input);

// Whether these floats are a mask or whole numbers, so that others are not known to be valid.
bool is_coded(const Values& example);

// The example at another shape, each element taken from the same share of the way along each axis.
Values stretched(const Values& example, const Shape& shape);

// Whether it is all ones or one whole number. Halving the one shows little, and breaks the other.
bool is_featureless(const Values& example);

// Floats keep their distribution and their zeros, and a constant one gets to vary. An index covers
// its axis. A mask that is the same everywhere gets padding. Other masks, codes and lengths stay as
// they are. The slot may have another shape.
Values drawn_like(const Source& source, const Program& program, const Slot& slot, uint64_t seed,
                  const std::string& stream);

}  // namespace opcheck
