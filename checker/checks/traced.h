// What a case needs beside the usual checks if its op was traced from a framework's function.
#pragma once

#include "checker/checks/verification.h"

namespace opcheck {

// Why the graph cannot be trusted on these inputs; empty if it can. It must meet its own
// assumptions, also after rounding, and give what the function itself gives.
std::string distrust_of_trace(Problem& problem, Device device, const Arrays& inputs,
                              const std::vector<Expected>* expected = nullptr);

// The same for the graph's gradients, on the inputs of this call of order 1 or higher. They must be
// what the function's own autodiff gives, unless finite differences show that to be wrong.
std::string distrust_of_gradients(Verification& verification, const Invocation& call);

// Whether the graph is known to hold for these inputs, though it was traced on others.
bool meets_assumptions(const Verification& verification, const Arrays& inputs);

// The same case with these values for its inputs, and traced on them.
Case traced_on(const Case& c, const Program& program, const Arrays& inputs);

// The same case with the dtypes that the kernel's results came in, if they are other ones, and each
// is the reference's or the case's. A result that the reference keeps wider than others stays so.
std::optional<Case> with_result_dtypes(const Verification& verification);

}  // namespace opcheck
