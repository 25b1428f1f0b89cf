// Runs CUDA code on the CPU, by executing its PTX.
//
// The library libopcheck-cudart.so stands in for the CUDA runtime, so host code launches kernels on
// it as it would on a card. This is its other face, for a program that wants to lend that code some
// tensors and learn what it did wrong.
#pragma once

#include <span>

#include "emulator/card.h"
#include "emulator/report.h"

namespace opcheck::emulator {

// Pointers to device memory cannot be followed on the host. All that is done here goes on `stream`.
// A function that meets a fault throws Stopped.
class Emulator {
 public:
  // Faults are collected from `begin` to `end`. At other times they are printed, and are errors of
  // the CUDA runtime.
  virtual void begin(const Settings& settings) = 0;
  virtual Report end() = 0;
  // A cudaStream_t that does not wait for the default stream.
  virtual void* stream() = 0;

  // The device can use this memory of the host's until `end`.
  virtual std::byte* lend(const std::string& name, std::span<std::byte> memory) = 0;
  virtual std::byte* allocate(const std::string& name, size_t bytes) = 0;
  virtual void free(void* memory) = 0;
  // The host's view of some device memory, as a copy from it or to it would have.
  virtual std::byte* view(const void* memory, size_t bytes, bool writes) = 0;
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  virtual void launch(const std::string& ptx, const std::string& kernel, Dim3 grid, Dim3 block,
                      void** arguments) = 0;

 protected:
  ~Emulator() = default;
};

// The library exports `Emulator* opcheck_emulator()`. There is one for the whole process.
constexpr const char* kEntryPoint = "opcheck_emulator";

}  // namespace opcheck::emulator
