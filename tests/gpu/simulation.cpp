// A module that stands in for a real GPU, so that the tests reach the code for one: the mirror, the
// probes and the bundle. Kernels run on the emulator, and calls of cuBLASLt on the model, after the
// real library has built their descriptors.
//
// It is an H100 that promotes fp8 sums. OPCHECK_SIMULATION may be `A100`, `unpromoted`, or
// `no_algorithm`, with which cuBLASLt refuses everything. With OPCHECK_CUBINS, each kernel is also
// compiled for sm_80 and sm_90 into that folder.
#include <dlfcn.h>

#include "opcheck/plugin.h"
#include "ops/implementations/cuda/emulated_gpu.h"
#include "ops/implementations/cuda/lt_model.h"
#include "ops/support/text.h"

namespace opcheck::cuda {
namespace {

namespace fs = std::filesystem;

fs::path library_folder() {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(&library_folder), &info);
  return fs::path(info.dli_fname).parent_path() / "../../lib/opcheck";
}

const Module& real_module() { return load_module(library_folder() / "cuda.so"); }

std::string to_ptx(const std::string& text) {
  for (const int architecture : {80, 90}) {
    if (const char* folder = std::getenv("OPCHECK_CUBINS")) {
      write_file(cat(folder, "/", std::hash<std::string>()(text), ".sm_", architecture, ".cubin"),
                 real_module().compile(text, architecture));
    }
  }
  return real_module().to_ptx(text);
}

bool multiply(emulator::Emulator& emulator, const LtCall& call) {
  require_valid(call);
  real_module().describe(call);
  const char* chosen = std::getenv("OPCHECK_SIMULATION");
  const std::string mode = chosen != nullptr ? chosen : "";
  if (mode == "no_algorithm") return false;
  Card card = mode == "A100" ? kA100 : Card{};
  if (mode == "unpromoted") card.promote_every = 0;
  interpret_on(emulator, call, card);
  return true;
}

class SimulatedGpu : public EmulatedGpu {
 public:
  SimulatedGpu()
      : EmulatedGpu(load_emulator(library_folder() / "libopcheck-cudart.so"),
                    {to_ptx, cuda::multiply}) {}

  std::string name() const override { return "a simulated GPU"; }
};

}  // namespace

OPCHECK_EXPORT const Module* opcheck_cuda_module() {
  static const Module module{
      [](int) -> std::unique_ptr<Gpu> { return std::make_unique<SimulatedGpu>(); }};
  return &module;
}

}  // namespace opcheck::cuda
