// The checks of an op that draws random numbers.
#pragma once

#include "checker/checks/verification.h"

namespace opcheck {

// Whether it draws any that the kernel is not known to have drawn too.
bool is_random(const Program& program);

// Many calls of each order that had a first one must have the reference's distribution. This
// includes check_same_draws. One trial of many `is_brief`.
Findings check_random_results(const Verification& verification, bool is_brief);

// There is no verdict unless the trace gives what the reference itself gives on its own draws. A
// Python kernel that makes the same draws from the same seed is compared element by element.
Findings check_same_draws(const Verification& verification);

}  // namespace opcheck
