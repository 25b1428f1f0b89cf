#pragma once

#include "ops/tensor/array.h"
#include "ops/tensor/tensor_core.h"

namespace opcheck {

// [B, M, K] by [B, K, N], as a tensor core adds them.
Values core_product(const CoreSums& sums, const Values& a, const Values& b);

}  // namespace opcheck
