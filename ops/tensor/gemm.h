#pragma once

#include "ops/tensor/array.h"

namespace opcheck {

// [B, M, K] by [B, K, N]. The bits do not depend on the number of threads.
template <class T>
Array<T> gemm(const Array<T>& a, const Array<T>& b);

}  // namespace opcheck
