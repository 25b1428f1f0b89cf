// Implementations on a GPU or on the emulator. Without a GPU, they say why they support nothing.
#pragma once

#include "ops/implementations/cuda/runner.h"

namespace opcheck::cuda {

// The project's own kernels: cuBLASLt, and kernels that NVRTC compiles.
std::unique_ptr<Implementation> make_cuda(const Site& site, bool is_emulated);

// Lets the runner make the calls of `kernels`.
std::unique_ptr<Implementation> on_device(std::unique_ptr<Implementation> kernels,
                                          std::unique_ptr<Runner> runner);

}  // namespace opcheck::cuda
