// What a worker is told of a case (see protocol.h). Each kind gets only what it reads.
#pragma once

#include "checker/worker/compile.h"
#include "ops/implementations/plugin/kernel_call.h"

namespace opcheck {

// The text of the "open" message. `place` chooses among the visible GPUs.
std::string opening_text(const Case& c, const Program& program, const Target& target, int place,
                         bool stays_awake);

// Equal for the cases that a worker on the CPU, and not Python's, is opened for in the same words.
std::string opening_key(const Case& c, const Program& program, const Target& target);

// What a function of plugin.h is told beside its tensors, but for the dimensions' sizes, which
// change more often. Order 0 writes the `saved` slots.
Naming naming_of(const Case& c, const Program& program, int order, const std::vector<Slot>& saved);
std::string naming_text(const Naming& naming);

}  // namespace opcheck
