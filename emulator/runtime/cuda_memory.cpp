// The CUDA runtime's allocations, copies and fills. A copy's direction is told from its addresses.
#include "emulator/runtime/cuda_api.h"
#include "ops/support/text.h"

namespace opcheck::emulator {
namespace {

// cudaPointerAttributes
struct PointerAttributes {
  enum Kind : int32_t { kUnregistered, kHost, kDevice, kManaged };

  Kind kind = kUnregistered;
  int device = 0;
  const void* on_device = nullptr;
  const void* on_host = nullptr;
};

Status allocate_as(const char* function, void** pointer, size_t bytes, bool is_for_both) {
  return api_call([&](Device& device) {
    Memory& memory = device.machine.memory;
    const std::string name = cat("memory from ", function);
    *pointer = nullptr;
    if (bytes > 0)
      *pointer = pointer_to(
          (is_for_both ? memory.allocate_for_both(name, bytes) : memory.allocate(name, bytes))
              .address);
  });
}

Status release(void* pointer, bool waits) {
  return api_call([&](Device& device) {
    if (pointer == nullptr) return;
    const Region* region = device.machine.memory.find(address_of(pointer), 0);
    require_that(region != nullptr && !region->is_lent &&
                 device.machine.memory.free(address_of(pointer)));
    if (waits) device.wait_for(device.machine.streams.everything());
  });
}

// The host waits for a copy to its ordinary memory, and for a synchronous one from or to any of its
// own.
Status copy_rows(void* to, const void* from, size_t bytes, Device::Rows rows, void* handle,
                 bool is_synchronous) {
  return api_call([&](Device& device) {
    const StreamNumber stream = stream_in(device, handle);
    require_that(rows.count <= 1 || std::min(rows.to_pitch, rows.from_pitch) >= bytes);
    device.copy(to, from, bytes, rows, stream);
    const bool stays_on_device =
        Memory::is_device_address(address_of(to)) && Memory::is_device_address(address_of(from));
    if (is_synchronous ? !stays_on_device : !device.is_known_to_device(to))
      device.wait_for(device.machine.streams.clock_of(stream));
  });
}

Status fill_rows(void* to, int byte, size_t bytes, Device::Rows rows, void* stream) {
  return api_call(
      [&](Device& device) { device.fill(to, byte, bytes, rows, stream_in(device, stream)); });
}

// Calls `action` with the address of some bytes of a __device__ or __constant__ variable.
template <class Action>
Status with_symbol(const void* symbol, size_t bytes, size_t offset, const Action& action) {
  std::byte* place = nullptr;
  const Status status = api_call([&](Device& device) {
    const Region& region = registered_variable(device, symbol);
    require_that(region.holds(region.address + offset, bytes));
    place = pointer_to(region.address + offset);
  });
  return place != nullptr ? action(place) : status;
}

}  // namespace

OPCHECK_EMULATOR_API Status cudaMalloc(void** pointer, size_t bytes) {
  return allocate_as("cudaMalloc", pointer, bytes, false);
}

OPCHECK_EMULATOR_API Status cudaMallocAsync(void** pointer, size_t bytes) {
  return allocate_as("cudaMallocAsync", pointer, bytes, false);
}

OPCHECK_EMULATOR_API Status cudaMallocPitch(void** pointer, size_t* pitch, size_t width,
                                            size_t height) {
  *pitch = (width + 511) / 512 * 512;
  return allocate_as("cudaMallocPitch", pointer, *pitch * height, false);
}

OPCHECK_EMULATOR_API Status cudaMallocManaged(void** pointer, size_t bytes) {
  return allocate_as("cudaMallocManaged", pointer, bytes, true);
}

OPCHECK_EMULATOR_API Status cudaMallocHost(void** pointer, size_t bytes) {
  return allocate_as("cudaMallocHost", pointer, bytes, true);
}

OPCHECK_EMULATOR_API Status cudaHostAlloc(void** pointer, size_t bytes) {
  return allocate_as("cudaHostAlloc", pointer, bytes, true);
}

OPCHECK_EMULATOR_API Status cudaHostGetDevicePointer(void** on_device, void* on_host) {
  *on_device = on_host;
  return kSuccess;
}

OPCHECK_EMULATOR_API Status cudaFree(void* pointer) { return release(pointer, true); }
OPCHECK_EMULATOR_API Status cudaFreeHost(void* pointer) { return release(pointer, true); }
OPCHECK_EMULATOR_API Status cudaFreeAsync(void* pointer) { return release(pointer, false); }
OPCHECK_EMULATOR_API Status cudaMemPrefetchAsync() { return kSuccess; }
OPCHECK_EMULATOR_API Status cudaMemAdvise() { return kSuccess; }

OPCHECK_EMULATOR_API Status cudaMemGetInfo(size_t* available, size_t* total) {
  *available = *total = card::kMemoryBytes;
  return kSuccess;
}

OPCHECK_EMULATOR_API Status cudaPointerGetAttributes(void* attributes, const void* pointer) {
  using enum PointerAttributes::Kind;
  return api_call([&](Device& device) {
    PointerAttributes found{kUnregistered, 0, nullptr, pointer};
    if (device.is_known_to_device(pointer)) found = {kManaged, 0, pointer, pointer};
    if (Memory::is_device_address(address_of(pointer))) found = {kDevice, 0, pointer, nullptr};
    *static_cast<PointerAttributes*>(attributes) = found;
  });
}

OPCHECK_EMULATOR_API Status cudaMemcpy(void* to, const void* from, size_t bytes) {
  return copy_rows(to, from, bytes, {}, nullptr, true);
}

OPCHECK_EMULATOR_API Status cudaMemcpyAsync(void* to, const void* from, size_t bytes, int,
                                            void* stream) {
  return copy_rows(to, from, bytes, {}, stream, false);
}

OPCHECK_EMULATOR_API Status cudaMemcpy2D(void* to, size_t to_pitch, const void* from,
                                         size_t from_pitch, size_t width, size_t height) {
  return copy_rows(to, from, width, {height, to_pitch, from_pitch}, nullptr, true);
}

OPCHECK_EMULATOR_API Status cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from,
                                              size_t from_pitch, size_t width, size_t height, int,
                                              void* stream) {
  return copy_rows(to, from, width, {height, to_pitch, from_pitch}, stream, false);
}

OPCHECK_EMULATOR_API Status cudaMemset(void* to, int byte, size_t bytes) {
  return fill_rows(to, byte, bytes, {}, nullptr);
}

OPCHECK_EMULATOR_API Status cudaMemsetAsync(void* to, int byte, size_t bytes, void* stream) {
  return fill_rows(to, byte, bytes, {}, stream);
}

OPCHECK_EMULATOR_API Status cudaMemset2D(void* to, size_t pitch, int byte, size_t width,
                                         size_t height) {
  return fill_rows(to, byte, width, {height, pitch}, nullptr);
}

OPCHECK_EMULATOR_API Status cudaMemset2DAsync(void* to, size_t pitch, int byte, size_t width,
                                              size_t height, void* stream) {
  return fill_rows(to, byte, width, {height, pitch}, stream);
}

OPCHECK_EMULATOR_API Status cudaMemcpyToSymbol(const void* symbol, const void* from, size_t bytes,
                                               size_t offset) {
  return with_symbol(symbol, bytes, offset, [&](void* to) { return cudaMemcpy(to, from, bytes); });
}

OPCHECK_EMULATOR_API Status cudaMemcpyFromSymbol(void* to, const void* symbol, size_t bytes,
                                                 size_t offset) {
  return with_symbol(symbol, bytes, offset,
                     [&](void* from) { return cudaMemcpy(to, from, bytes); });
}

OPCHECK_EMULATOR_API Status cudaMemcpyToSymbolAsync(const void* symbol, const void* from,
                                                    size_t bytes, size_t offset, int kind,
                                                    void* stream) {
  return with_symbol(symbol, bytes, offset,
                     [&](void* to) { return cudaMemcpyAsync(to, from, bytes, kind, stream); });
}

OPCHECK_EMULATOR_API Status cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t bytes,
                                                      size_t offset, int kind, void* stream) {
  return with_symbol(symbol, bytes, offset,
                     [&](void* from) { return cudaMemcpyAsync(to, from, bytes, kind, stream); });
}

OPCHECK_EMULATOR_API Status cudaGetSymbolAddress(void** address, const void* symbol) {
  return api_call(
      [&](Device& device) { *address = pointer_to(registered_variable(device, symbol).address); });
}

OPCHECK_EMULATOR_API Status cudaGetSymbolSize(size_t* bytes, const void* symbol) {
  return api_call([&](Device& device) { *bytes = registered_variable(device, symbol).size; });
}

}  // namespace opcheck::emulator
