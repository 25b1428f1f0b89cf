// What a worker is told of a case (see protocol.h). Each kind gets only what it reads.
#pragma once

#include "checker/worker/compile.h"
#include "checker/worker/protocol.h"

namespace opcheck {

// The "open" message. `place` chooses among the visible GPUs.
Message opening(const Case& c, const Program& program, const Target& target, int place);

// What a function of plugin.h is told beside its tensors. Order 0 writes the `saved` slots.
Message naming(const Case& c, const Program& program, int order, const std::vector<Slot>& saved);

}  // namespace opcheck
