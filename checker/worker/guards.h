// What a worker does so that a read outside a tensor shows, even if its value is never used.
#pragma once

#include "ops/implementations/plugin/kernel_call.h"

namespace opcheck {

using CallFunction = std::function<Outcome(const Call&)>;

// AddressSanitizer, if this process has it, reports each access between the tensors, and a line
// after its report names the nearest one.
Outcome call_between_poison(const Call& call, const Naming& naming, const CallFunction& kernel);

struct FencedOutcome {
  Outcome outcome;
  std::string tensor;  // past whose end the kernel read, if any
  std::string place;   // "1 element past the end of x"
};

// Calls the kernel on copies of the tensors, each followed by pages that cannot be read.
//
// A tensor that ends right at a page seldom starts aligned. So unless the kernel `takes_unaligned`,
// that is tried in a forked process, which has `seconds` and may crash. If it does, or if this
// process has threads and cannot fork, each tensor lies as near its page as its alignment allows.
FencedOutcome call_against_fences(const Call& call, const Naming& naming,
                                  const CallFunction& kernel, bool takes_unaligned, double seconds);

}  // namespace opcheck
