// The one place that turns findings into a verdict.
#pragma once

#include "checker/checks/findings.h"

namespace opcheck {

// Sets the result's status and reason, its notes, and the worst check of each kind, order and
// tensor.
void decide(const Case& c, const Support& support, const Findings& found, CaseResult& result);

}  // namespace opcheck
