// What a worker is told of a case (see protocol.h). Each kind gets only what it reads.
#pragma once

#include "checker/worker/compile.h"

namespace opcheck {

// The text of the "open" message. `place` chooses among the visible GPUs.
std::string opening_text(const Case& c, const Program& program, const Target& target, int place,
                         bool stays_awake);

// What a function of plugin.h is told beside its tensors. Order 0 writes the `saved` slots.
std::string naming_text(const Case& c, const Program& program, int order,
                        const std::vector<Slot>& saved);

}  // namespace opcheck
