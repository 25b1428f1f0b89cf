// Measures a test's own tolerance against what a right kernel needs.
//
// The test compares the kernel with its own reference, which has rounding errors too. So an element
// needs its error budget, plus the distance of that reference from the fp64 value.
#pragma once

#include "checker/budget/expected.h"
#include "reports/result.h"

namespace opcheck {

// Fills in `tightest`, `accepted`, `needed` and `accepts_zeros`. `own` is the test's reference.
void measure_tolerance(const Expected& expected, const Values& own, Audit& audit);

// The verdict on a comparison that failed although the kernel, which gave `got`, is right.
std::string why_it_failed(const TestTolerance& tolerance, const Values& got, const Values& own,
                          const Values& exact);

}  // namespace opcheck
