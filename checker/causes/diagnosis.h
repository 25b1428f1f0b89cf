// Says why a call failed. An explanation is named only if it accounts for what the kernel really
// gave, on the failing data and again on new data of two sizes. A wrong explanation is worse than
// none.
#pragma once

#include "checker/checks/examination.h"

namespace opcheck {

// Likeliest first. It may call the kernel again, and records no check.
std::vector<Cause> diagnose(Examination& exam, const Attempt& failure);

// Faults of memory and of state, found by changing what the result must not depend on.
std::vector<Cause> probe(Examination& exam, const Attempt& failure);

// Whether these results of the attempt's call are all within budget.
bool would_pass(const Examination& exam, const Attempt& attempt,
                const std::vector<Values>& outputs);

}  // namespace opcheck
