#pragma once

#include "ops/implementation.h"

namespace opcheck {

// The project's own kernels. They compute in f32, or in f64 if a tensor is f64.
std::unique_ptr<Implementation> make_cpu();

}  // namespace opcheck
