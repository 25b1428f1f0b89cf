// The device code of one source file.
#pragma once

#include <string>

#include "emulator/instructions/linker.h"
#include "emulator/machine/memory.h"

namespace opcheck::emulator {

struct Image {
  std::string ptx;
  std::string lack;                                   // why there is no PTX
  std::map<std::string, int, std::less<>> registers;  // by kernel, as ptxas has counted them

  // From what nvcc passes to __cudaRegisterFatBinary.
  static Image of_fat_binary(const void* wrapper);
};

// It is read when it is first needed. Its functions throw Stopped.
class LoadedImage {
 public:
  explicit LoadedImage(Image image) : image_(std::move(image)) {}
  LoadedImage(const LoadedImage&) = delete;
  LoadedImage& operator=(const LoadedImage&) = delete;

  const Kernel& kernel(const std::string& name, Memory& memory);
  Region& variable(const std::string& name, Memory& memory);

 private:
  void load(Memory& memory);
  void initialise(const ptx::Variable& variable, Region& region) const;

  Image image_;
  std::optional<ptx::Module> module_;
  Addresses addresses_;
  std::map<std::string, Kernel> kernels_;
};

}  // namespace opcheck::emulator
