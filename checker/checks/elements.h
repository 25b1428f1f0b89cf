// What an element-wise op owes on numbers of any size.
//
// A single function, such as log, has one right result for every number. A formula of several steps
// has none where a step overflows or is undefined, since a right kernel may arrange it otherwise.
#pragma once

#include "checker/checks/verification.h"

namespace opcheck {

// Whether each element of a result comes from a few elements of the inputs, with no sum or index.
bool is_elementwise(const Program& program);
bool is_single_function(const Program& program);

// The results of a call, with the exact value in each place where a kernel may give anything.
Arrays without_open_elements(const Verification& verification, const Arrays& inputs,
                             Arrays results);

// Examines a call of order 0 that has been made, on the elements that are not open. A failure says
// at which value of `input` it is worst, and gets its cause.
Findings examine_elements(const Verification& verification, Invocation& call, size_t input);

// The largest error among the finite elements, in units in the last place of the exact value.
double largest_ulps(const Values& got, const Values& exact, const Format& format);

}  // namespace opcheck
