// All that opcheck asks of a GPU. The module cuda.so supplies it, so that the program needs no part
// of CUDA; emulated_gpu.h does without a card. Failures throw std::runtime_error.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "ops/implementations/cuda/errors.h"
#include "ops/implementations/cuda/lt_call.h"
#include "ops/implementations/cuda/text/arguments.h"

namespace opcheck::cuda {

// How a generated kernel is launched.
constexpr unsigned kThreadsPerBlock = 128;
inline unsigned blocks_for(const KernelArguments& arguments) {
  return std::min<long long>((arguments.count + kThreadsPerBlock - 1) / kThreadsPerBlock, 1 << 20);
}

// Everything is ordered on one stream, which does not synchronise with the default one.
class Gpu {
 public:
  Gpu() = default;
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  virtual ~Gpu() = default;

  virtual std::string name() const = 0;
  virtual int id() const = 0;
  // The emulator checks every access, so memory needs no guard bands there.
  virtual bool is_emulated() const { return false; }
  virtual void* stream() = 0;

  // Aligned to 256 bytes, with all bits set. It must not outlive this object.
  virtual std::shared_ptr<std::byte> allocate(size_t bytes) = 0;
  // Memory that is followed at once by an unmapped page.
  virtual std::shared_ptr<std::byte> allocate_fenced(size_t bytes) = 0;
  // In any direction. A copy from or to the host may wait for the stream.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  virtual void fill(void* memory, uint8_t byte, size_t bytes) = 0;
  // Holds the stream up until `release`, but for no longer than this: a kernel may wait for it.
  virtual void hold(double seconds) = 0;
  // Lets what was launched on other streams go first. False if the latest hold had run out.
  virtual bool release() = 0;
  // `text` defines `kernel`. It is compiled on first use.
  virtual void launch(const std::string& text, const KernelArguments& arguments) = 0;
  // False if cuBLASLt has no algorithm for it.
  virtual bool multiply(const LtCall& call) = 0;
  // Waits for the whole device.
  virtual void wait() = 0;
};

struct Module {
  // `place` chooses among the visible devices, in turn.
  std::unique_ptr<Gpu> (*open)(int place);
  // These need no device. They give a cubin, give PTX for sm_80, and build a call's descriptors.
  std::string (*compile)(const std::string& text, int architecture);
  std::string (*to_ptx)(const std::string& text);
  void (*describe)(const LtCall& call);
};

// A module exports `const Module* opcheck_cuda_module()`. It stays loaded.
const Module& load_module(const std::filesystem::path& file);

}  // namespace opcheck::cuda
