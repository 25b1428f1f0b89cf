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

// Floats keep their distribution and their zeros, and a constant one gets to vary. An index covers
// its axis. Masks, codes and lengths stay as they are.
Values drawn_like(const Values& example, const Program& program, const Slot& slot, uint64_t seed,
                  const std::string& stream);

}  // namespace opcheck
