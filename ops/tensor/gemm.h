#pragma once

#include <string>

#include "ops/tensor/array.h"

namespace opcheck {

// [B, M, K] by [B, K, N], on Eigen. The bits do not depend on the number of threads.
template <class T>
Array<T> gemm(const Array<T>& a, const Array<T>& b);

// Names the AVX-512 build of tile.cpp. Large products use it if it exists and the processor can
// run it; an empty name turns that off. No product may be running.
void use_wide_tiles(std::string module);

}  // namespace opcheck
