// The failing call once more, on other data.
#pragma once

#include "checker/checks/verification.h"

namespace opcheck {

struct Witnesses {
  std::vector<Invocation> calls;
  size_t own = 0;  // the first so many have the case's own fills, and the rest the default ones
};

// None if the op holds for the case's own data alone.
Witnesses witnesses_of(const Verification& verification, const Invocation& failure);

// New data of a case, in the layouts of this call.
Dataset dataset_for(const Verification& verification, const Case& c, const Invocation& call,
                    int draw);

// Makes the call, after the forward pass that it needs, and records no check. False if the kernel
// gave no results.
bool call_again(const Verification& verification, Invocation& invocation);

// Whether an input holds numbers that may be moved: no mask, and nothing that the case keeps.
bool is_movable(const Verification& verification, const Slot& slot, const Values& values);

}  // namespace opcheck
