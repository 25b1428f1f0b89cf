#pragma once

#include "emulator/machine/grid.h"

namespace opcheck::emulator {

// The most threads that a block of this kernel can have.
uint64_t most_threads_of(const Kernel& kernel);

// Throws Stopped if the card would refuse the launch. `dynamic_limit` is the shared memory that the
// kernel has opted in to.
void require_within_limits(const Launch& launch, std::optional<uint64_t> dynamic_limit,
                           bool is_cooperative);

}  // namespace opcheck::emulator
