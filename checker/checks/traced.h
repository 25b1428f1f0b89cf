// What a case needs beside the usual checks if its op was traced from a framework's function.
#pragma once

#include "checker/checks/verification.h"

namespace opcheck {

// What the function itself must meet: the budget, with its own choices of signs and pivots.
Standard for_the_reference(const Verification& verification, Standard standard,
                           const Arrays& inputs);

// There is no verdict unless the graph meets its own assumptions on these inputs, also after
// rounding, and gives what the function itself gives. `standard` is that of order 0 on them.
Findings check_trace(const Verification& verification, const Arrays& inputs, Standard standard);

// The same for the graph's gradients, on inputs of order 1. They must be what the function's own
// autodiff gives, unless finite differences show that to be wrong.
Findings check_traced_gradients(const Verification& verification, const Arrays& inputs,
                                Standard standard);

// Whether the graph is known to hold for these inputs, though it was traced on others.
bool meets_assumptions(const Verification& verification, const Arrays& inputs);

// The same case with these values for its inputs, and traced on them.
Case traced_on(const Case& c, const Program& program, const Arrays& inputs);

// The same case with the dtypes that the kernel's results came in, if they are other ones, and each
// is the reference's or the case's. A result that the reference keeps wider than others stays so.
std::optional<Case> with_result_dtypes(const Verification& verification);

}  // namespace opcheck
