// What the checks share that give a kernel values unlike the case's own.
#pragma once

#include "checker/checks/verification.h"

namespace opcheck {

// The slots of the float inputs, of 16 bits or more, whose single elements may get any value. Of
// many, the case's seed chooses a few.
std::vector<size_t> free_float_inputs(const Verification& verification);

// Right kernels differ in how well they keep a tiny result, so errors count against a typical
// element of the results on `typical`, if that is given. They also differ in how they form a large
// argument, such as by a difference of two running sums, and an exponential turns that into a
// relative error.
Standard for_gross_errors(Standard standard, Dataset* typical);

// For a NaN that reaches a result from a part of this input that the op does not read.
Cause unread_cause(const std::string& input);

}  // namespace opcheck
