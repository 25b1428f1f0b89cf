#include "emulator/runtime/limits.h"

#include "ops/support/text.h"

namespace opcheck::emulator {
namespace {

std::string size_text(const Dim3& size) {
  return size.y == 1 && size.z == 1 ? cat(size.x)
                                    : cat("(", size.x, ", ", size.y, ", ", size.z, ")");
}

bool exceeds(const Dim3& size, const Dim3& limit) {
  return size.x > limit.x || size.y > limit.y || size.z > limit.z;
}

uint64_t product_of(const std::optional<std::array<uint64_t, 3>>& sizes) {
  return sizes ? (*sizes)[0] * (*sizes)[1] * (*sizes)[2] : card::kThreadsPerBlock;
}

// Empty if there is none.
std::string objection_to(const Launch& launch, std::optional<uint64_t> dynamic_limit,
                         bool is_cooperative) {
  const Kernel& kernel = *launch.kernel;
  const ptx::Function& function = *kernel.own().function;
  const uint64_t threads = launch.block.count();
  const std::array<uint64_t, 3> sizes{launch.block.x, launch.block.y, launch.block.z};
  if (exceeds(launch.block, card::kLargestBlock) || threads > card::kThreadsPerBlock)
    return cat("a block has at most ", card::kThreadsPerBlock, " threads, and at most 64 along z");
  if (exceeds(launch.grid, card::kLargestGrid))
    return "a grid is at most " + size_text(card::kLargestGrid);
  if (threads > product_of(function.most_threads))
    return cat("its __launch_bounds__ allow ", product_of(function.most_threads), " threads");
  if (function.required_threads.value_or(sizes) != sizes)
    return cat("it was compiled for ", product_of(function.required_threads), " threads");
  if (threads > most_threads_of(kernel)) {
    return cat("at ", kernel.hardware_registers, " registers each, a block has room for ",
               most_threads_of(kernel), " threads");
  }
  const uint64_t shared = kernel.shared_bytes + launch.shared_bytes;
  if (dynamic_limit ? launch.shared_bytes > *dynamic_limit : shared > card::kSharedBytes) {
    return cat("it needs ", shared, " bytes of shared memory, and may have ",
               dynamic_limit ? kernel.shared_bytes + *dynamic_limit : card::kSharedBytes,
               ". cudaFuncSetAttribute raises that to at most ", card::kSharedBytesOptIn);
  }
  if (kernel.own().frame_bytes > card::kLocalBytes)
    return cat("a thread has at most ", card::kLocalBytes, " bytes of local memory");
  if (is_cooperative && launch.grid.count() > launch.resident_blocks())
    return cat("a cooperative launch of it has room for ", launch.resident_blocks(), " blocks");
  return "";
}

}  // namespace

uint64_t most_threads_of(const Kernel& kernel) {
  return std::min<uint64_t>({card::kThreadsPerBlock,
                             product_of(kernel.own().function->most_threads),
                             uint64_t{kWarpSize} * card::most_warps(kernel.hardware_registers)});
}

void require_within_limits(const Launch& launch, std::optional<uint64_t> dynamic_limit,
                           bool is_cooperative) {
  const std::string objection = objection_to(launch, dynamic_limit, is_cooperative);
  if (objection.empty()) return;
  const Kernel& kernel = *launch.kernel;
  const std::string line = kernel.line_of(kernel.own().function->location);
  throw Stopped(Fault::Kind::kLaunch,
                cat("the kernel ", kernel.name, line.empty() ? "" : " (" + line + ")",
                    " is launched with ", size_text(launch.grid), " blocks of ",
                    size_text(launch.block), " threads, but ", objection));
}

}  // namespace opcheck::emulator
