// The first call of each order, on the case's own data, with its given results and finite
// differences.
#pragma once

#include "checker/checks/verification.h"

namespace opcheck {

// Returns the reason why the next order got no call. `memory` is the limit in bytes.
std::string call_each_order(Verification& verification, const Support& support, double memory);

bool has_tiles(const Invocation& call);
// Finite differences of a large case are taken only on request.
bool skips_differences(const Verification& verification);

}  // namespace opcheck
