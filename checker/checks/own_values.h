// What follows from the tensors that a Python kernel holds itself, such as a module's weights.
#pragma once

#include "checker/checks/verification.h"

namespace opcheck {

// The same case, in which the inputs that the kernel has its own values for keep theirs in every
// call, and have no gradient.
Case with_baked_inputs(Case c, const Support& support);

// Why a kernel that passed `c`, as with_baked_inputs made it of `written`, is still not verified:
// some parameters' gradients were not checked. Empty if all were.
std::string unchecked_parameters(const Case& written, const Program& program,
                                 const Support& support, const std::set<std::string>& kernels_own);

// The differences between the kernel's own tensors and the reference's.
Cause differences_as_cause(const Support& support);

// The inputs for which the kernel got other values in this call than the user's own.
std::vector<std::string> substituted_inputs(const Case& c, const Program& program,
                                            const Support& support, const Arrays& inputs);

}  // namespace opcheck
