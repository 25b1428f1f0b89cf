// The same case with another number of rows.
#pragma once

#include "checker/checks/verification.h"

namespace opcheck {

// `inputs` are by slot, and may differ from the case's in the size of their first axes. Nothing if
// the op or the constraints do not allow that.
std::optional<Case> resized(const Verification& verification, const Arrays& inputs);

// Row i of the result is row rows[i] of `x`.
Values rows_of(const Values& x, const Shape& rows);

}  // namespace opcheck
