// Calls on the emulator. It uses the arena's own memory, and knows the bounds of each tensor.
#pragma once

#include "ops/implementations/cuda/emulated_gpu.h"
#include "ops/implementations/cuda/runner.h"

namespace opcheck::cuda {

class Emulation : public Runner {
 public:
  explicit Emulation(const Site& site, Libraries libraries = {})
      : emulator_(load_emulator(site.emulator)), gpu_(emulator_, std::move(libraries)) {}

  std::optional<Support> open() override { return std::nullopt; }
  Outcome call(const Call& call, const Kernel& kernel) override;

 private:
  Call lent(Call call);

  emulator::Emulator& emulator_;
  EmulatedGpu gpu_;
};

}  // namespace opcheck::cuda
