// The emulator in the role of a GPU.
#pragma once

#include <functional>
#include <map>

#include "emulator/emulator.h"
#include "ops/implementations/cuda/gpu.h"

namespace opcheck::cuda {

// Loads the library, so that code which is loaded later finds the CUDA runtime in it.
emulator::Emulator& load_emulator(const std::filesystem::path& file);

// What stands in for NVRTC's machine code and for cuBLASLt. Only our own kernels need them.
struct Libraries {
  std::function<std::string(const std::string& text)> to_ptx;
  std::function<bool(emulator::Emulator&, const LtCall&)> multiply;
};

class EmulatedGpu : public Gpu {
 public:
  EmulatedGpu(emulator::Emulator& emulator, Libraries libraries)
      : emulator_(emulator), libraries_(std::move(libraries)) {}

  std::string name() const override { return emulator::card::kName; }
  int id() const override { return 0; }
  bool is_emulated() const override { return true; }
  void* stream() override { return emulator_.stream(); }

  std::shared_ptr<std::byte> allocate(size_t bytes) override;
  std::shared_ptr<std::byte> allocate_fenced(size_t bytes) override { return allocate(bytes); }
  void copy(void* to, const void* from, size_t bytes) override { emulator_.copy(to, from, bytes); }
  void fill(void* memory, uint8_t byte, size_t bytes) override;
  void launch(const std::string& text, const KernelArguments& arguments) override;
  bool multiply(const LtCall& call) override { return libraries_.multiply(emulator_, call); }

  // All work has ended by the time that it is asked for. The emulator tells a wrong stream by
  // itself.
  void hold(double /*seconds*/) override {}
  bool release() override { return true; }
  void wait() override {}

 private:
  emulator::Emulator& emulator_;
  Libraries libraries_;
  std::map<std::string, std::string> compiled_;
};

}  // namespace opcheck::cuda
