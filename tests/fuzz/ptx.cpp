// libFuzzer's entry for PTX. It is read, and its kernels are linked and run for a moment. The
// emulator may refuse it or stop it; anything else that it does is a finding.
#include "emulator/machine/grid.h"
#include "emulator/ptx/reader.h"
#include "emulator/runtime/image.h"
#include "emulator/runtime/limits.h"

namespace opcheck::emulator {
namespace {

constexpr uint64_t kMostBytes = 1 << 16;

bool is_small(const ptx::Module& module) {
  return std::ranges::all_of(module.variables,
                             [](const auto& x) { return x.second.bytes <= kMostBytes; });
}

// Every 8 bytes of the parameters point to one buffer.
void run(const Kernel& kernel, Machine& machine) {
  if (kernel.parameter_bytes > kMostBytes) return;
  Launch launch{&kernel, {2}, {40}, 256};
  require_within_limits(launch, std::nullopt, false);
  const auto address =
      std::bit_cast<std::array<std::byte, 8>>(machine.memory.allocate("x", 4096).address);
  for (size_t i = 0; i < kernel.parameter_bytes; ++i)
    launch.parameters.push_back(address.at(i % 8));
  run_launch(machine, launch);
}

void use(const std::string& text) {
  const ptx::Module module = ptx::read_module(text);
  if (!is_small(module)) return;
  Machine machine;
  machine.settings.seconds = 0.01;
  LoadedImage image({text});
  for (const ptx::Function& each : module.functions) {
    if (each.is_kernel) run(image.kernel(std::string(each.name), machine.memory), machine);
  }
}

}  // namespace
}  // namespace opcheck::emulator

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    opcheck::emulator::use({data, size});
  } catch (const opcheck::emulator::Stopped&) {
    return 0;
  }
  return 0;
}
