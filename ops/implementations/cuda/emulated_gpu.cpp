#include "ops/implementations/cuda/emulated_gpu.h"

#include <dlfcn.h>

#include <cstring>

#include "ops/support/error.h"
#include "ops/support/text.h"

namespace opcheck::cuda {

emulator::Emulator& load_emulator(const std::filesystem::path& file) {
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* entry = handle != nullptr ? dlsym(handle, emulator::kEntryPoint) : nullptr;
  if (entry == nullptr) throw Error(cat("cannot load the emulator: ", dlerror()));
  return *reinterpret_cast<emulator::Emulator* (*)()>(entry)();
}

std::shared_ptr<std::byte> EmulatedGpu::allocate(size_t bytes) try {
  return {emulator_.allocate("scratch memory", bytes),
          [this](void* each) { emulator_.free(each); }};
} catch (const std::bad_alloc&) {
  throw OutOfMemory();
}

void EmulatedGpu::fill(void* memory, uint8_t byte, size_t bytes) {
  std::memset(emulator_.view(memory, bytes, true), byte, bytes);
}

void EmulatedGpu::launch(const std::string& text, const KernelArguments& arguments) {
  std::string& ptx = compiled_[text];
  if (ptx.empty()) ptx = libraries_.to_ptx(text);
  KernelArguments copy = arguments;
  void* address = &copy;
  emulator_.launch(ptx, "kernel", {blocks_for(copy)}, {kThreadsPerBlock}, &address);
}

}  // namespace opcheck::cuda
