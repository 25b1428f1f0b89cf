// A module that stands in for a GPU. It proves the planning and the kernels' text, not the
// hardware.
//
// Calls of cuBLASLt go to the interpreter, and each kernel's text is compiled for the host. Where
// the real module was built, it also builds each call's descriptors and each kernel's cubins.
// It is an H100 that promotes fp8 sums. OPCHECK_SIMULATION may be `A100`, `unpromoted`, or
// `no_algorithm`, with which cuBLASLt refuses everything.
#include <dlfcn.h>
#include <unistd.h>

#include <cstring>
#include <map>

#include "opcheck/plugin.h"
#include "ops/implementations/cuda/gpu.h"
#include "ops/support/text.h"
#include "tests/gpu/interpreter.h"

namespace opcheck::cuda {
namespace {

namespace fs = std::filesystem;

// What NVRTC has built in.
constexpr const char* kPrelude = R"(
#define __global__
#define ONE(F) inline float F(float x) { return __builtin_##F##f(x); } inline double F(double x) { return __builtin_##F(x); }
#define TWO(F, Y) inline float F(float x, Y y) { return __builtin_##F##f(x, y); } inline double F(double x, Y y) { return __builtin_##F(x, y); }
ONE(exp2) ONE(log2) ONE(log10) ONE(tan) ONE(sinh) ONE(cosh)
ONE(exp) ONE(expm1) ONE(log) ONE(log1p) ONE(sin) ONE(cos) ONE(erf) ONE(erfc) ONE(tanh) ONE(sqrt) ONE(fabs) ONE(floor) ONE(rint)
ONE(asin) ONE(acos) ONE(atan) ONE(asinh) ONE(acosh) ONE(atanh) ONE(cbrt) TWO(atan2, double)
TWO(pow, double) TWO(copysign, double) TWO(ldexp, int) TWO(frexp, int*)
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
static struct { unsigned x; } gridDim{3}, blockDim{5}, blockIdx, threadIdx;
)";

constexpr const char* kLauncher = R"(
extern "C" void launch(const opcheck::cuda::KernelArguments* p) {
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x)
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) opcheck::cuda::kernel(*p);
})";

fs::path own_folder() {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(&own_folder), &info);
  return fs::path(info.dli_fname).parent_path();
}

const Module* real_module() {
  static const fs::path file = own_folder() / "../../lib/opcheck/cuda.so";
  static const Module* const module = fs::exists(file) ? &load_module(file) : nullptr;
  return module;
}

using Launcher = void (*)(const KernelArguments*);

Launcher compile_for_host(const std::string& text) {
  const fs::path stem = own_folder() / "generated" / std::to_string(std::hash<std::string>()(text));
  const std::string library = cat(stem.string(), ".so");
  if (!fs::exists(library)) {
    fs::create_directories(stem.parent_path());
    for (const int architecture : {80, 90}) {
      if (real_module() != nullptr)
        write_file(cat(stem.string(), ".sm_", architecture, ".cubin"),
                   real_module()->compile(text, architecture));
    }
    const std::string source = cat(stem.string(), ".cpp");
    const std::string draft = cat(library, ".", getpid());
    write_file(source, cat(kPrelude, text, kLauncher));
    const std::string command = cat("c++ -std=c++20 -O1 -fPIC -shared -fno-gnu-unique ",
                                    shell_word(source), " -o ", shell_word(draft));
    // NOLINTNEXTLINE(bugprone-command-processor): the words are ours, and quoted.
    if (std::system(command.c_str()) != 0) throw Error("a kernel does not compile for the host");
    fs::rename(draft, library);
  }
  return reinterpret_cast<Launcher>(
      dlsym(dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL), "launch"));
}

class SimulatedGpu : public Gpu {
 public:
  std::string name() const override { return "a simulated GPU"; }
  int id() const override { return 0; }
  // A kernel "launches on the stream" by calling it.
  void* stream() override { return &catch_up_; }

  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    void* memory = nullptr;
    if (posix_memalign(&memory, 256, bytes) != 0) throw std::bad_alloc();
    auto* first = static_cast<std::byte*>(std::memset(memory, 0xFF, bytes));
    sizes_[first] = bytes;
    return {first, [this](std::byte* each) {
              sizes_.erase(each);
              std::free(each);
            }};
  }

  std::shared_ptr<std::byte> allocate_fenced(size_t bytes) override { return allocate(bytes); }

  void copy(void* to, const void* from, size_t bytes) override {
    wait();
    late_ = [=] { std::memcpy(to, from, bytes); };
    if (!std::exchange(held_, false)) wait();
  }

  void fill(void* memory, uint8_t byte, size_t bytes) override { std::memset(memory, byte, bytes); }
  void hold(double /*seconds*/) override { held_ = true; }
  bool release() override {
    wait();
    return true;
  }

  void launch(const std::string& text, const KernelArguments& arguments) override {
    for (const KernelOperand& x : arguments.operands) {
      if (x.data == nullptr || (arguments.length == 0 && &x != arguments.operands)) continue;
      int64_t first = std::min(0LL, x.step * (x.terms - 1));
      int64_t last = std::max(0LL, x.step * (x.terms - 1));
      for (int axis = 0; axis < arguments.rank; ++axis)
        (x.strides[axis] < 0 ? first : last) += x.strides[axis] * (arguments.shape[axis] - 1);
      require_allocated(static_cast<std::byte*>(x.data) + (first * x.bytes),
                        (last - first + 1) * x.bytes);
    }
    Launcher& launcher = launchers_[text];
    if (launcher == nullptr) launcher = compile_for_host(text);
    launcher(&arguments);
  }

  bool multiply(const LtCall& call) override {
    require_valid(call);
    for (const LtMatrix& x : {call.a, call.b, call.c, call.d}) {
      if (x.data != nullptr)
        require_allocated(
            x.data, (((call.batch - 1) * x.batch_stride) + ((x.columns - 1) * x.leading) + x.rows) *
                        byte_size(x.dtype));
    }
    if (real_module() != nullptr) real_module()->describe(call);
    const char* chosen = std::getenv("OPCHECK_SIMULATION");
    const std::string mode = chosen != nullptr ? chosen : "";
    if (mode == "no_algorithm") return false;
    Card card = mode == "A100" ? Card{kA100Half, kA100Tf32} : Card{};
    if (mode == "unpromoted") card.promote_every = 0;
    interpret(call, card);
    return true;
  }

  void wait() override {
    if (late_) std::exchange(late_, nullptr)();
  }

 private:
  void require_allocated(const void* data, int64_t bytes) const {
    const auto* first = static_cast<const std::byte*>(data);
    const auto block = std::make_reverse_iterator(sizes_.upper_bound(first));
    if (block == sizes_.rend() || first + bytes > block->first + block->second)
      throw Error("an illegal memory access on the simulated GPU");
  }

  std::map<const std::byte*, size_t> sizes_;
  std::map<std::string, Launcher> launchers_;
  bool held_ = false;
  std::function<void()> late_;
  std::function<void()> catch_up_ = [this] { wait(); };
};

}  // namespace

OPCHECK_EXPORT const Module* opcheck_cuda_module() {
  static const Module module{
      [](int) -> std::unique_ptr<Gpu> { return std::make_unique<SimulatedGpu>(); }, nullptr,
      nullptr};
  return &module;
}

}  // namespace opcheck::cuda
