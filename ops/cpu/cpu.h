#pragma once

#include "ops/implementation.h"

namespace opcheck {

// The project's own kernels, on Eigen.
std::unique_ptr<Implementation> make_cpu();

}  // namespace opcheck
