// The CUDA runtime, on host memory, for the real module to be linked with. Its one stream is a
// thread, so that holds and waits behave as they do on a device. It runs no kernel of its own.
//
// OPCHECK_MOCK may be `busy`, `old_driver`, `no_memory`, `no_scratch` or `invalid_value`. Each
// process that opens the device adds a line to the file OPCHECK_MOCK_LOG.
#include <cublasLt.h>
#include <cuda_runtime_api.h>

#include <cstring>
#include <fstream>
#include <functional>
#include <future>
#include <map>
#include <string_view>

namespace {

bool mocks(std::string_view fault) {
  const char* chosen = std::getenv("OPCHECK_MOCK");
  return chosen != nullptr && fault == chosen;
}

void wait_for_the_device();

struct Device {
  void enqueue(const std::function<void()>& work) {
    last = std::async(std::launch::async, [before = last, work]() mutable {
      if (before.valid()) std::exchange(before, {}).wait();
      work();
    });
  }
  void wait() const {
    if (last.valid()) last.wait();
  }
  bool holds(const void* address) const {
    const auto* byte = static_cast<const char*>(address);
    const auto block = std::make_reverse_iterator(sizes.upper_bound(byte));
    return block != sizes.rend() && byte < block->first + block->second;
  }

  // A kernel "launches on the stream" by calling it.
  std::function<void()> stream = wait_for_the_device;
  std::shared_future<void> last;
  std::map<const char*, size_t> sizes;
};

Device& device() {
  static Device one;
  return one;
}

void wait_for_the_device() { device().wait(); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name,readability-named-parameter)
cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return mocks("old_driver") ? cudaErrorInsufficientDriver : cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = 11000;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int) {
  if (const char* log = std::getenv("OPCHECK_MOCK_LOG"))
    std::ofstream(log, std::ios::app) << "opened\n";
  return mocks("busy") ? cudaErrorDevicesUnavailable : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {.name = "a simulated driver"};
  properties->major = 9;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  *stream = reinterpret_cast<cudaStream_t>(&device().stream);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  const bool is_scratch = bytes < 10000;
  if (mocks("no_memory") || (mocks("no_scratch") && is_scratch) ||
      posix_memalign(memory, 256, bytes) != 0)
    return cudaErrorMemoryAllocation;
  device().sizes[static_cast<char*>(*memory)] = bytes;
  return cudaSuccess;
}

cudaError_t cudaMallocAsync(void** memory, size_t bytes, cudaStream_t) {
  return cudaMalloc(memory, bytes);
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t) {
  device().sizes.erase(static_cast<char*>(memory));
  device().enqueue([=] { std::free(memory); });
  return cudaSuccess;
}

// With pageable memory, the runtime may wait for the stream.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t) {
  device().enqueue([=] { std::memcpy(to, from, bytes); });
  if (!device().holds(to) || !device().holds(from)) device().wait();
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* memory, int byte, size_t bytes, cudaStream_t) {
  device().enqueue([=] { std::memset(memory, byte, bytes); });
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t, cudaHostFn_t function, void* data) {
  device().enqueue([=] { function(data); });
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  device().wait();
  return cudaSuccess;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t*, int*) {
  return mocks("invalid_value") ? CUBLAS_STATUS_INVALID_VALUE : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* library) {
  *library = reinterpret_cast<cublasLtHandle_t>(&device());
  return CUBLAS_STATUS_SUCCESS;
}

const char* cudaGetErrorString(cudaError_t) { return "as the mock was told"; }
cudaError_t cudaStreamQuery(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t*, int) { return cudaSuccess; }
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }
cudaError_t cudaLibraryGetKernel(cudaKernel_t*, cudaLibrary_t, const char*) {
  return cudaErrorNotSupported;
}
cudaError_t cudaLibraryLoadData(cudaLibrary_t*, const void*, cudaJitOption*, void**, unsigned,
                                cudaLibraryOption*, void**, unsigned) {
  return cudaErrorNotSupported;
}
cudaError_t cudaLaunchKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t) {
  return cudaErrorNotSupported;
}
cudaError_t cudaGetDriverEntryPointByVersion(const char*, void**, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult*) {
  return cudaErrorNotSupported;
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name,readability-named-parameter)
