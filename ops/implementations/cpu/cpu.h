#pragma once

#include "ops/implementations/implementation.h"

namespace opcheck {

// The project's own kernels.
std::unique_ptr<Implementation> make_cpu();

}  // namespace opcheck
