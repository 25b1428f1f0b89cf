// The functions with which nvcc's start-up code registers a file's kernels and variables. Their
// later parameters, which are not needed, are left out.
#include "emulator/runtime/cuda_api.h"

namespace opcheck::emulator {
namespace {

struct Symbol {
  LoadedImage* image;
  std::string name;
};

struct Registry {
  std::map<const void*, Symbol> symbols;  // by the address of the host's counterpart
  std::multimap<const LoadedImage*, std::pair<void**, std::string>> managed;
};

Registry& registry() {
  static Registry& one = *new Registry();
  return one;
}

const Symbol& symbol_at(const void* address, Status otherwise) {
  const auto found = registry().symbols.find(address);
  require_that(found != registry().symbols.end(), otherwise);
  return found->second;
}

}  // namespace

const Kernel& registered_kernel(Device& device, const void* function) {
  const Symbol& symbol = symbol_at(function, kInvalidDeviceFunction);
  return symbol.image->kernel(symbol.name, device.machine.memory);
}

Region& registered_variable(Device& device, const void* symbol) {
  const Symbol& found = symbol_at(symbol, kInvalidSymbol);
  return found.image->variable(found.name, device.machine.memory);
}

OPCHECK_EMULATOR_API LoadedImage* __cudaRegisterFatBinary(const void* wrapper) {
  LoadedImage* image = nullptr;
  api_call([&](Device& device) { image = &device.add_image(Image::of_fat_binary(wrapper)); });
  return image;
}

OPCHECK_EMULATOR_API void __cudaRegisterFatBinaryEnd() {}
OPCHECK_EMULATOR_API void __cudaUnregisterFatBinary() {}

OPCHECK_EMULATOR_API void __cudaRegisterFunction(LoadedImage* image, const void* own, char*,
                                                 const char* name) {
  api_call([&](Device&) { registry().symbols[own] = {image, name}; });
}

OPCHECK_EMULATOR_API void __cudaRegisterVar(LoadedImage* image, const void* own, char*,
                                            const char* name) {
  api_call([&](Device&) { registry().symbols[own] = {image, name}; });
}

OPCHECK_EMULATOR_API void __cudaRegisterManagedVar(LoadedImage* image, void** pointer, char*,
                                                   const char* name) {
  api_call([&](Device&) { registry().managed.emplace(image, std::pair(pointer, name)); });
}

// Host code calls it before it first uses a __managed__ variable.
OPCHECK_EMULATOR_API char __cudaInitModule(LoadedImage* image) {
  const Status status = api_call([&](Device& device) {
    for (auto [each, end] = registry().managed.equal_range(image); each != end; ++each)
      *each->second.first = image->variable(each->second.second, device.machine.memory).data;
  });
  return status == kSuccess ? 1 : 0;
}

}  // namespace opcheck::emulator
