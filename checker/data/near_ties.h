// A trace holds only while its branches are taken as they were. In a narrow dtype some token nearly
// always lies so near a tie between two experts that a right kernel may send it to either.
#pragma once

#include "checker/budget/precision.h"

namespace opcheck {

struct Untied {
  Arrays inputs;
  std::string name;  // of the input that has new values
  double share = 0;  // of its elements
};

// `inputs`, with new values for just the elements that lie behind such a decision. Nothing if there
// is none, or if the whole of every input does. Each round has other values.
std::optional<Untied> without_near_ties(const Case& c, const Program& program, Device device,
                                        const Arrays& inputs, int round);

}  // namespace opcheck
