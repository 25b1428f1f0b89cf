// Values for inputs that an op solves or factorises. Independent random elements are seldom fit for
// that: they make no positive definite matrix, and a triangle of them is nearly singular.
#pragma once

#include "specs/case.h"

namespace opcheck {

// `values` as the input's use needs them. If the input has an example, they also keep what that
// shows and a kernel may rely on: symmetry, definiteness and a diagonal of its own.
Values fit_for_its_use(const Program& program, const Slot& slot, const Values& values,
                       const Values& example);

}  // namespace opcheck
