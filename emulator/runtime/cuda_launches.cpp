// The CUDA runtime's launches, and what it knows of a kernel.
#include "emulator/runtime/cuda_api.h"
#include "emulator/runtime/limits.h"
#include "ops/support/text.h"

namespace opcheck::emulator {
namespace {

struct LaunchAttribute {
  static constexpr int kCooperative = 2;
  static constexpr int kClusterSize = 4;

  int id;
  alignas(8) std::array<int, 16> value;
};

// cudaLaunchConfig_t
struct Configuration {
  Dim3 grid;
  Dim3 block;
  size_t shared_bytes = 0;
  void* stream = nullptr;
  const LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

// cudaFuncAttributes
struct KernelAttributes {
  size_t shared_bytes = 0;
  size_t constant_bytes = 0;
  size_t local_bytes = 0;
  int most_threads = 0;
  int registers = 0;
  int ptx_version = 0;
  int binary_version = 0;
  int caches_globals = 0;
  int dynamic_shared_limit = 0;
  std::array<int, 23> others{};
};

// The arguments of one launch may hold another.
std::vector<Configuration>& pushed_configurations() {
  thread_local std::vector<Configuration> configurations;
  return configurations;
}

uint64_t dynamic_shared_limit(const Device& device, const Kernel& kernel) {
  const auto found = device.dynamic_shared_limits.find(&kernel);
  return found != device.dynamic_shared_limits.end() ? found->second
                                                     : card::kSharedBytes - kernel.shared_bytes;
}

// An empty grid is an error that a launcher may ignore, since there is nothing to do.
Status launch_kernel(const void* function, const Configuration& asked, void** arguments,
                     bool is_cooperative) {
  return api_call([&](Device& device) {
    for (const LaunchAttribute& each : std::span(asked.attributes, asked.attribute_count)) {
      is_cooperative =
          is_cooperative || (each.id == LaunchAttribute::kCooperative && each.value[0] != 0);
      if (each.id == LaunchAttribute::kClusterSize &&
          each.value[0] * each.value[1] * each.value[2] > 1)
        throw Stopped(Fault::Kind::kUnsupported, "the emulator lacks Hopper's clusters of blocks");
    }
    require_that(asked.grid.count() > 0 && asked.block.count() > 0, kInvalidConfiguration);
    device.launch({&registered_kernel(device, function), asked.grid, asked.block,
                   asked.shared_bytes, stream_in(device, asked.stream)},
                  arguments, is_cooperative);
  });
}

}  // namespace

OPCHECK_EMULATOR_API unsigned __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared,
                                                          void* stream) {
  pushed_configurations().push_back({grid, block, shared, stream});
  return 0;
}

OPCHECK_EMULATOR_API Status __cudaPopCallConfiguration(Dim3* grid, Dim3* block, size_t* shared,
                                                       void** stream) {
  if (pushed_configurations().empty()) return kInvalidConfiguration;
  const Configuration& top = pushed_configurations().back();
  std::tie(*grid, *block, *shared, *stream) =
      std::tie(top.grid, top.block, top.shared_bytes, top.stream);
  pushed_configurations().pop_back();
  return kSuccess;
}

// A kernel's handle is the address of its host function.
OPCHECK_EMULATOR_API Status __cudaGetKernel(const void** handle, const void* function) {
  *handle = function;
  return kSuccess;
}

OPCHECK_EMULATOR_API Status cudaLaunchKernel(const void* function, Dim3 grid, Dim3 block,
                                             void** arguments, size_t shared, void* stream) {
  return launch_kernel(function, {grid, block, shared, stream}, arguments, false);
}

OPCHECK_EMULATOR_API Status __cudaLaunchKernel(const void* function, Dim3 grid, Dim3 block,
                                               void** arguments, size_t shared, void* stream) {
  return launch_kernel(function, {grid, block, shared, stream}, arguments, false);
}

OPCHECK_EMULATOR_API Status cudaLaunchCooperativeKernel(const void* function, Dim3 grid, Dim3 block,
                                                        void** arguments, size_t shared,
                                                        void* stream) {
  return launch_kernel(function, {grid, block, shared, stream}, arguments, true);
}

OPCHECK_EMULATOR_API Status cudaLaunchKernelExC(const void* configuration, const void* function,
                                                void** arguments) {
  return launch_kernel(function, *static_cast<const Configuration*>(configuration), arguments,
                       false);
}

OPCHECK_EMULATOR_API Status cudaFuncGetAttributes(void* attributes, const void* function) {
  return api_call([&](Device& device) {
    const Kernel& kernel = registered_kernel(device, function);
    *static_cast<KernelAttributes*>(attributes) = {
        .shared_bytes = kernel.shared_bytes,
        .local_bytes = kernel.own().frame_bytes,
        .most_threads = static_cast<int>(most_threads_of(kernel)),
        .registers = kernel.hardware_registers,
        .ptx_version = kernel.module->target,
        .binary_version = std::max(kernel.module->target, 80),
        .dynamic_shared_limit = static_cast<int>(dynamic_shared_limit(device, kernel))};
  });
}

// Of the attributes, only cudaFuncAttributeMaxDynamicSharedMemorySize changes what can run.
OPCHECK_EMULATOR_API Status cudaFuncSetAttribute(const void* function, int attribute, int value) {
  constexpr int kDynamicSharedLimit = 8;
  return api_call([&](Device& device) {
    const Kernel& kernel = registered_kernel(device, function);
    if (attribute != kDynamicSharedLimit) return;
    const uint64_t bytes = kernel.shared_bytes + static_cast<uint32_t>(value);
    require_that(bytes <= card::kSharedBytesOnHopper);
    if (bytes > card::kSharedBytesOptIn) {
      throw Stopped(
          Fault::Kind::kUnsupported,
          cat("the kernel ", kernel.name, " asks for ", bytes,
              " bytes of shared memory, which an H100 has but the emulated A100 does not"));
    }
    device.dynamic_shared_limits[&kernel] = value;
  });
}

OPCHECK_EMULATOR_API Status cudaFuncSetCacheConfig() { return kSuccess; }

OPCHECK_EMULATOR_API Status cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks,
                                                                          const void* function,
                                                                          int threads,
                                                                          size_t shared) {
  return api_call([&](Device& device) {
    const Kernel& kernel = registered_kernel(device, function);
    const bool fits = std::cmp_less_equal(threads, most_threads_of(kernel)) &&
                      shared <= dynamic_shared_limit(device, kernel);
    *blocks = fits ? card::blocks_per_multiprocessor(threads, kernel.hardware_registers,
                                                     kernel.shared_bytes + shared)
                   : 0;
  });
}

OPCHECK_EMULATOR_API Status cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int* blocks, const void* function, int threads, size_t shared) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared);
}

}  // namespace opcheck::emulator
