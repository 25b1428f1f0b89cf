// Says why a call failed. An explanation is named only if it accounts for what the kernel really
// gave, on the failing data and again on new data of two sizes. A wrong explanation is worse than
// none.
#pragma once

#include "checker/checks/verify.h"

namespace opcheck {

// Likeliest first. It may call the kernel again, and records no check.
std::vector<Cause> diagnose(Verification& verification, const Invocation& failure,
                            const VerifyOptions& options, bool tries_hypotheses);

// Faults of memory and of state, found by changing what the result must not depend on.
std::vector<Cause> probe(Verification& verification, const Invocation& failure,
                         const VerifyOptions& options);

// Whether these results of the call are all within budget.
bool would_pass(const Verification& verification, const Invocation& invocation,
                const std::vector<Values>& outputs);

}  // namespace opcheck
