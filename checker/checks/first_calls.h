// The first call of each order, on the case's own data, with its given results and finite
// differences.
#pragma once

#include "checker/checks/verification.h"

namespace opcheck {

// Makes the call, and says whether it was right. `invocation` is of the next order.
Findings check_first_call(const Verification& verification, Invocation& invocation);

// What a large case, and one with kinks, was not given.
std::vector<std::string> notes_on_first_calls(const Verification& verification);
// The share of each cotangent that was zeroed next to kinks, by name.
std::map<std::string, double> zeroed_cotangents(const Verification& verification);

}  // namespace opcheck
