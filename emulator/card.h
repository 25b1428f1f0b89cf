// The card that is emulated: an A100 with 40 GB, of compute capability 8.0.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace opcheck::emulator {

constexpr int kWarpSize = 32;

// One bit for each lane of a warp.
using Mask = uint32_t;
constexpr Mask kAllLanes = ~Mask{0};

constexpr Mask bit_of(int lane) { return Mask{1} << lane; }
constexpr int first_lane(Mask lanes) { return std::countr_zero(lanes); }

template <class Action>
void for_lanes(Mask lanes, const Action& action) {
  for (; lanes != 0; lanes &= lanes - 1) action(first_lane(lanes));
}

// The size of a grid or a block, or a position in one. It is laid out as CUDA's dim3.
struct Dim3 {
  uint32_t x = 1;
  uint32_t y = 1;
  uint32_t z = 1;

  uint64_t count() const { return uint64_t{x} * y * z; }
  uint32_t operator[](int axis) const { return axis == 0 ? x : (axis == 1 ? y : z); }
  Dim3 position_of(uint64_t index) const {
    return {static_cast<uint32_t>(index % x), static_cast<uint32_t>(index / x % y),
            static_cast<uint32_t>(index / x / y)};
  }
};

namespace card {

constexpr const char* kName = "an emulated A100";
constexpr int kMultiprocessors = 108;
constexpr int kThreadsPerBlock = 1024;
constexpr int kThreadsPerMultiprocessor = 2048;
constexpr int kBlocksPerMultiprocessor = 32;
constexpr int kRegisters = 65536;  // of a block, and of a multiprocessor
constexpr int kBarriers = 16;
constexpr Dim3 kLargestBlock{1024, 1024, 64};
constexpr Dim3 kLargestGrid{2147483647, 65535, 65535};
constexpr int kSharedBytes = 48 << 10;  // of a block, unless its kernel opts in to more
constexpr int kSharedBytesOptIn = 163 << 10;
constexpr int kSharedBytesOnHopper = 227 << 10;
constexpr int kReservedSharedBytes = 1 << 10;
constexpr int kConstantBytes = 64 << 10;
constexpr int kLocalBytes = 512 << 10;
constexpr int kCacheBytes = 40 << 20;
constexpr uint64_t kMemoryBytes = uint64_t{40} << 30;

// A warp gets its registers 256 at a time, from one of a multiprocessor's four quarters.
constexpr int most_warps(int registers_per_thread) {
  const int per_warp = std::max((registers_per_thread + 7) / 8, 1) * 256;
  return std::min(kRegisters / 4 / per_warp * 4, kThreadsPerMultiprocessor / kWarpSize);
}

constexpr int blocks_per_multiprocessor(int threads, int registers_per_thread, uint64_t shared) {
  const int warps = std::max((threads + kWarpSize - 1) / kWarpSize, 1);
  const uint64_t by_memory =
      (kSharedBytesOptIn + kReservedSharedBytes) / (shared + kReservedSharedBytes);
  return std::min({kBlocksPerMultiprocessor, most_warps(registers_per_thread) / warps,
                   static_cast<int>(by_memory)});
}

}  // namespace card
}  // namespace opcheck::emulator
