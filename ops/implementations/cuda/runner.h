// Makes the calls of a kernel on a GPU, or on the emulator.
#pragma once

#include <filesystem>
#include <memory>

#include "ops/implementations/implementation.h"

namespace opcheck::cuda {

class Runner {
 public:
  using Kernel = std::function<Outcome(const Call&)>;

  Runner() = default;
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  virtual ~Runner() = default;

  // Begins a case. Nothing if there is a device to run it on.
  virtual std::optional<Support> open() = 0;
  // Gives `kernel` the same call on the device, and leaves its results in the arena.
  virtual Outcome call(const Call& call, const Kernel& kernel) = 0;
};

// Where the parts that are loaded at run time lie, and which of the visible GPUs to use.
struct Site {
  std::filesystem::path module;
  std::filesystem::path emulator;
  int place = 0;

  // For opcheck's own `lib/opcheck`. The tests name another module in OPCHECK_CUDA_MODULE.
  static Site in(const std::filesystem::path& folder, int place = 0);
};

}  // namespace opcheck::cuda
