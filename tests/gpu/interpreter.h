// cublasLtMatmul as NVIDIA's documents describe it, on host memory. It shares no code with the
// planning of calls, and knows only column-major matrices.
#pragma once

#include "ops/implementations/cuda/lt_call.h"
#include "ops/tensor/storage.h"

namespace opcheck::cuda {

// Throws std::runtime_error, naming the documented rule that the call breaks.
void require_valid(const LtCall& call);

// With `rough`, sums truncate as tensor cores' do and GELU's tanh has 11 bits. Without it, only the
// results are rounded.
void interpret(const LtCall& call, bool rough);

// [batch, rows, columns]
TensorView view_of(const LtMatrix& matrix, int64_t batch);

}  // namespace opcheck::cuda
