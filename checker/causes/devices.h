#pragma once

#include "checker/checks/verification.h"
#include "checker/checks/verify.h"

namespace opcheck {

// The causes that only a GPU or the emulator has: a fault that the emulator saw, garbage that
// reaches a result, the order of threads, and a launch on the wrong stream.
std::vector<Cause> device_causes(const Verification& verification, const Invocation& failure,
                                 const VerifyOptions& options);

}  // namespace opcheck
