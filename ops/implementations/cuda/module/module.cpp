// The real GPU. It links the runtime statically and never the driver, so it loads without one.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nvrtc.h>

#include <map>
#include <vector>

#include "opcheck/plugin.h"
#include "ops/implementations/cuda/gpu.h"
#include "ops/implementations/cuda/module/gate.h"
#include "ops/implementations/cuda/module/lt.h"

namespace opcheck::cuda {
namespace {

using cuda::check;

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory();
  throw std::runtime_error("CUDA error " + std::to_string(status) + ": " +
                           cudaGetErrorString(status));
}

// NVRTC opens this library by its bare name, for which our RUNPATH does not count.
void load_builtins() {
  int major = 0;
  int minor = 0;
  Dl_info nvrtc{};
  if (nvrtcVersion(&major, &minor) != NVRTC_SUCCESS ||
      dladdr(reinterpret_cast<void*>(&nvrtcVersion), &nvrtc) == 0)
    return;
  const std::string name =
      "libnvrtc-builtins.so." + std::to_string(major) + "." + std::to_string(minor);
  dlopen(std::filesystem::path(nvrtc.dli_fname).replace_filename(name).c_str(), RTLD_NOW);
}

Owned<nvrtcProgram> compiled(const std::string& text, const std::string& architecture) {
  load_builtins();
  nvrtcProgram program = nullptr;
  nvrtcResult status = nvrtcCreateProgram(&program, text.c_str(), "kernel.cu", 0, nullptr, nullptr);
  if (status != NVRTC_SUCCESS)
    throw std::runtime_error(std::string("NVRTC: ") + nvrtcGetErrorString(status));
  Owned<nvrtcProgram> owned(program, [](nvrtcProgram each) { nvrtcDestroyProgram(&each); });
  const std::string target = "--gpu-architecture=" + architecture;
  const std::array options{target.c_str(), "--std=c++17", "--device-as-default-execution-space"};
  status = nvrtcCompileProgram(program, options.size(), options.data());
  if (status == NVRTC_SUCCESS) return owned;
  size_t size = 0;
  nvrtcGetProgramLogSize(program, &size);
  std::string log(size, '\0');
  nvrtcGetProgramLog(program, log.data());
  throw std::runtime_error(std::string("NVRTC: ") + nvrtcGetErrorString(status) + "\n" +
                           log.c_str());
}

std::string compile(const std::string& text, int architecture) {
  const Owned<nvrtcProgram> program = compiled(text, "sm_" + std::to_string(architecture));
  size_t size = 0;
  nvrtcGetCUBINSize(program.get(), &size);
  std::string cubin(size, '\0');
  nvrtcGetCUBIN(program.get(), cubin.data());
  return cubin;
}

std::string to_ptx(const std::string& text) {
  const Owned<nvrtcProgram> program = compiled(text, "compute_80");
  size_t size = 0;
  nvrtcGetPTXSize(program.get(), &size);
  std::string ptx(size, '\0');
  nvrtcGetPTX(program.get(), ptx.data());
  return ptx;
}

// Calls a function of the driver by its name.
template <class Function, class... Arguments>
void drive(const char* name, Arguments... arguments) {
  void* address = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault, nullptr));
  const int status = address != nullptr ? reinterpret_cast<Function*>(address)(arguments...) : -1;
  if (status != CUDA_SUCCESS)
    throw std::runtime_error(std::string(name) + " gave " + std::to_string(status));
}

class RealGpu : public Gpu {
 public:
  explicit RealGpu(int place) {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    int driver = 0;
    cudaDriverGetVersion(&driver);
    if (status == cudaErrorStubLibrary || (status == cudaErrorInsufficientDriver && driver == 0))
      throw NoGpu("no CUDA driver");
    if (status == cudaErrorNoDevice || (status == cudaSuccess && count == 0))
      throw NoGpu("no CUDA device");
    check(status);
    id_ = place % count;
    check(cudaSetDevice(id_));
    check(cudaGetDeviceProperties(&properties_, id_));
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    // Otherwise each wait would give all freed memory back to the driver.
    cudaMemPool_t pool = nullptr;
    uint64_t kept = uint64_t{256} << 20;
    check(cudaDeviceGetDefaultMemPool(&pool, id_));
    check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept));
  }

  std::string name() const override {
    return std::string(properties_.name) + " (sm_" + std::to_string(architecture()) + ")";
  }
  int id() const override { return id_; }
  void* stream() override { return stream_; }

  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    void* memory = nullptr;
    check(cudaMallocAsync(&memory, bytes, stream_));
    std::shared_ptr<std::byte> owned(static_cast<std::byte*>(memory),
                                     [this](void* each) { cudaFreeAsync(each, stream_); });
    fill(memory, 0xFF, bytes);
    return owned;
  }

  // It stays mapped until the process ends.
  std::shared_ptr<std::byte> allocate_fenced(size_t bytes) override {
    CUmemAllocationProp kind{};
    kind.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    kind.location = {CU_MEM_LOCATION_TYPE_DEVICE, id_};
    size_t page = 0;
    drive<decltype(cuMemGetAllocationGranularity)>("cuMemGetAllocationGranularity", &page, &kind,
                                                   CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    const size_t size = ((bytes / page) + 1) * page;
    CUdeviceptr base = 0;
    CUmemGenericAllocationHandle handle = 0;
    const CUmemAccessDesc access{kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    drive<decltype(cuMemAddressReserve)>("cuMemAddressReserve", &base, size + (2 * page), page, 0,
                                         0);
    drive<decltype(cuMemCreate)>("cuMemCreate", &handle, size, &kind, 0);
    drive<decltype(cuMemMap)>("cuMemMap", base + page, size, 0, handle, 0);
    drive<decltype(cuMemSetAccess)>("cuMemSetAccess", base + page, size, &access, 1);
    return {std::bit_cast<std::byte*>(base + page + size - bytes), [](void*) {}};
  }

  void copy(void* to, const void* from, size_t bytes) override {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_));
  }

  void fill(void* memory, uint8_t byte, size_t bytes) override {
    check(cudaMemsetAsync(memory, byte, bytes, stream_));
  }

  void hold(double seconds) override {
    gate_ = std::make_shared<Gate>(seconds);
    auto owner = std::make_unique<std::shared_ptr<Gate>>(gate_);
    const auto wait = [](void* given) {
      (*std::unique_ptr<std::shared_ptr<Gate>>(static_cast<std::shared_ptr<Gate>*>(given)))->wait();
    };
    check(cudaLaunchHostFunc(stream_, wait, owner.get()));
    static_cast<void>(owner.release());  // NOLINT(bugprone-unused-return-value): `wait` frees it.
  }

  bool release() override {
    return !gate_ || gate_->open_after([] {
      return cudaStreamQuery(cudaStreamLegacy) != cudaErrorNotReady &&
             cudaStreamQuery(cudaStreamPerThread) != cudaErrorNotReady;
    });
  }

  void launch(const std::string& text, const KernelArguments& arguments) override {
    cudaKernel_t& kernel = kernels_[text];
    if (kernel == nullptr) {
      const std::string& cubin = cubins_[text] = compile(text, architecture());
      cudaLibrary_t library = nullptr;
      check(cudaLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
      check(cudaLibraryGetKernel(&kernel, library, "kernel"));
    }
    KernelArguments copy = arguments;
    void* address = &copy;
    check(cudaLaunchKernel(kernel, dim3(blocks_for(copy)), dim3(kThreadsPerBlock), &address, 0,
                           stream_));
  }

  bool multiply(const LtCall& call) override {
    // Only Hopper has scales by row and by block in f32.
    if (call.a_mode != LtScale::kTensor && properties_.major != 9) return false;
    if (library_ == nullptr) {
      check(cublasLtCreate(&library_));
      check(cudaMalloc(&workspace_, LtDescriptors::kWorkspaceBytes));
    }
    return LtDescriptors(call).run(library_, workspace_, stream_);
  }

  void wait() override { check(cudaDeviceSynchronize()); }

 private:
  int architecture() const { return (10 * properties_.major) + properties_.minor; }

  // A worker keeps these until it ends.
  int id_ = 0;
  cudaDeviceProp properties_{};
  cudaStream_t stream_ = nullptr;
  cublasLtHandle_t library_ = nullptr;
  void* workspace_ = nullptr;
  std::shared_ptr<Gate> gate_;
  std::map<std::string, std::string> cubins_;
  std::map<std::string, cudaKernel_t> kernels_;
};

}  // namespace

OPCHECK_EXPORT const Module* opcheck_cuda_module() {
  static const Module module{
      [](int place) -> std::unique_ptr<Gpu> { return std::make_unique<RealGpu>(place); }, compile,
      to_ptx, [](const LtCall& call) { const LtDescriptors built(call); }};
  return &module;
}

}  // namespace opcheck::cuda
