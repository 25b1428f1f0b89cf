// What a worker does so that a read outside a tensor shows, even if its value is never used.
#pragma once

#include "checker/worker/mapping.h"
#include "ops/implementations/plugin/kernel_call.h"

namespace opcheck {

using CallFunction = std::function<Outcome(const Call&)>;

// AddressSanitizer, if this process has it, reports each access between the tensors, and a line
// after its report names the nearest one.
Outcome call_between_poison(const Call& call, const Naming& naming, const CallFunction& kernel);

struct GuardedOutcome {
  Outcome outcome;
  std::string tensor;  // past whose end the kernel read, if any
  std::string place;   // "1 element past the end of x"
};

// Calls the kernel on copies of the tensors, each followed by pages that cannot be read.
// `seconds` is the time that a forked process has.
GuardedOutcome call_against_guard_pages(const Call& call, const Naming& naming,
                                        const CallFunction& kernel, GuardPage guard_page,
                                        double seconds);

}  // namespace opcheck
