// Checks each recorded gradient from the nearest recorded gradients after it.
//
// The trace is cut at every point that has a gradient. It then falls into *regions*, each of which
// holds all the uses of its inputs, and so gives their whole gradients.
#pragma once

#include "checker/models/span_check.h"

namespace opcheck {

// After the forward pass. The checks are in the order of the backward pass.
std::vector<LayerCheck> check_backward_pass(Model& model);

}  // namespace opcheck
