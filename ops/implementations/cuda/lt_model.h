// cublasLtMatmul as NVIDIA's documents describe it, on host memory. It shares no code with the
// planning of calls, and knows only column-major matrices.
#pragma once

#include "emulator/emulator.h"
#include "ops/implementations/cuda/lt_call.h"
#include "ops/tensor/core_product.h"
#include "ops/tensor/storage.h"

namespace opcheck::cuda {

// Throws std::runtime_error, naming the documented rule that the call breaks.
void require_valid(const LtCall& call);

struct Card {
  TensorCore half = kH100Half;
  TensorCore tf32 = kH100Tf32;
  int64_t promote_every = 128;  // of fp8 sums. cuBLASLt's own interval is not documented
};

// It has no fp8, for which an H100 stands in.
inline constexpr Card kA100{kA100Half, kA100Tf32};

// On a card, sums are its tensor cores', GELU's tanh has 11 bits, and ReLU turns NaN into 0.
// Without one, only the results are rounded.
void interpret(const LtCall& call, const std::optional<Card>& card);

// The same on the emulator's memory, which must hold all that the call can touch.
void interpret_on(emulator::Emulator& emulator, LtCall call, const Card& card);

// [batch, rows, columns]
TensorView view_of(const LtMatrix& matrix, int64_t batch);

}  // namespace opcheck::cuda
