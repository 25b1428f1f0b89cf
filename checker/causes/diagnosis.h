// Says why a call failed. An explanation is named only if it accounts for what the kernel really
// gave, on the failing data and again on new data of two sizes. A wrong explanation is worse than
// none.
#pragma once

#include "checker/causes/hypothesis.h"
#include "checker/checks/verify.h"

namespace opcheck {

// Of the verification's failure. It may call the kernel again.
Diagnosis diagnose(const Verification& verification, const VerifyOptions& options);

// Of a result that was recorded, so that there is no kernel to call again. A remedy is kept only if
// the result passes with it.
std::optional<Explanation> explain_recorded(Problem& problem, Device device, Harness& harness,
                                            const Invocation& call, size_t output);

// Faults of memory and of state, found by changing what the result must not depend on.
Diagnosis probe(const Verification& verification, const Invocation& failure,
                const VerifyOptions& options);

}  // namespace opcheck
