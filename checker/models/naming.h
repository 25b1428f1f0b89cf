// Finds the steps that recorded tensors are named after.
#pragma once

#include "checker/models/model.h"

namespace opcheck {

// A name is only a claim: a module that is fused with the next keeps its name, but returns
// something else. So each of these points is still to be confirmed by its values.
Points named_points(const ModelTrace& trace, const Recording& recording);

}  // namespace opcheck
