// Implementations on a GPU. Without one, they say why they support nothing.
#pragma once

#include <filesystem>
#include <memory>

#include "ops/implementations/implementation.h"

namespace opcheck::cuda {

struct Site {
  std::filesystem::path module;
  int place = 0;
};

// The project's own kernels: cuBLASLt, and kernels that NVRTC compiles.
std::unique_ptr<Implementation> make_cuda(const Site& site);

// Gives `kernels` a copy of the arena on the device, poison and guard bands included, and copies it
// back. If `late`, the copy arrives after a kernel on any other stream than the call's has started.
std::unique_ptr<Implementation> on_gpu(std::unique_ptr<Implementation> kernels, const Site& site,
                                       bool late);

}  // namespace opcheck::cuda
