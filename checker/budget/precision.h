// What a case lets a kernel do to the numbers.
#pragma once

#include "specs/case.h"

namespace opcheck {

// The case's allowances for one result, over the defaults for its types and device.
Precision precision_of(const Case& c, const Program& program, const Slot& result, Device device);

// The case's own tolerance for a result, if it has one.
std::optional<Tolerance> tolerance_of(const Case& c, const Slot& result);

}  // namespace opcheck
