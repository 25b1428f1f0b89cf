// What the CUDA runtime says of the card.
#include <cstring>

#include "emulator/runtime/cuda_api.h"

namespace opcheck::emulator {
namespace {

constexpr int kCudaVersion = 13000;
constexpr size_t kPropertiesBytes = 1008;

// Any other is 0.
struct Property {
  int attribute;  // its cudaDeviceAttr, or 0
  size_t offset;  // in cudaDeviceProp, or 0
  uint64_t value;
};

constexpr auto kProperties = std::to_array<Property>({
    {0, 288, card::kMemoryBytes},
    {8, 296, card::kSharedBytes},
    {12, 304, card::kRegisters},
    {10, 308, kWarpSize},
    {11, 312, INT32_MAX},  // the largest pitch
    {1, 320, card::kThreadsPerBlock},
    {2, 324, card::kLargestBlock.x},
    {3, 328, card::kLargestBlock.y},
    {4, 332, card::kLargestBlock.z},
    {5, 336, card::kLargestGrid.x},
    {6, 340, card::kLargestGrid.y},
    {7, 344, card::kLargestGrid.z},
    {9, 352, card::kConstantBytes},
    {75, 360, 8},    // the major compute capability
    {14, 368, 512},  // the alignment of textures
    {16, 384, card::kMultiprocessors},
    {19, 392, 1},     // can map host memory
    {31, 560, 1},     // concurrent kernels
    {41, 588, 1},     // unified addressing
    {37, 592, 5120},  // the memory's bus, in bits
    {38, 596, card::kCacheBytes},
    {39, 604, card::kThreadsPerMultiprocessor},
    {81, 624, card::kSharedBytesOptIn + card::kReservedSharedBytes},
    {82, 632, card::kRegisters},
    {83, 636, 1},  // managed memory
    {95, 668, 1},  // cooperative launches
    {97, 672, card::kSharedBytesOptIn},
    {106, 688, card::kBlocksPerMultiprocessor},
    {111, 696, card::kReservedSharedBytes},
    {115, 720, 1},     // memory pools
    {13, 0, 1410000},  // the clock, in kHz
    {36, 0, 1215000},  // the memory's clock
});

Status on_device(int number) {
  return api_call([&](Device&) { require_that(number == 0, kInvalidDevice); });
}

Status answer_with(int* place, int value) {
  *place = value;
  return kSuccess;
}

}  // namespace

// A field is an int or a size_t, whose upper half stays zero unless the value needs it.
OPCHECK_EMULATOR_API Status cudaGetDeviceProperties(char* properties, int device) {
  std::memset(properties, 0, kPropertiesBytes);
  std::ranges::copy(std::string_view(card::kName), properties);
  for (const Property& each : kProperties) {
    if (each.offset > 0)
      std::memcpy(properties + each.offset, &each.value, each.value > UINT32_MAX ? 8 : 4);
  }
  return on_device(device);
}

OPCHECK_EMULATOR_API Status cudaDeviceGetAttribute(int* value, int attribute, int device) {
  const auto* found = std::ranges::find(kProperties, attribute, &Property::attribute);
  *value = found == kProperties.end() ? 0 : static_cast<int>(found->value);
  return on_device(device);
}

OPCHECK_EMULATOR_API Status cudaSetDevice(int device) { return on_device(device); }
OPCHECK_EMULATOR_API Status cudaGetDevice(int* device) { return answer_with(device, 0); }
OPCHECK_EMULATOR_API Status cudaGetDeviceCount(int* count) { return answer_with(count, 1); }
OPCHECK_EMULATOR_API Status cudaDriverGetVersion(int* version) {
  return answer_with(version, kCudaVersion);
}
OPCHECK_EMULATOR_API Status cudaRuntimeGetVersion(int* version) {
  return answer_with(version, kCudaVersion);
}

OPCHECK_EMULATOR_API Status cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  for (int* each : {least, greatest}) {
    if (each != nullptr) *each = 0;
  }
  return kSuccess;
}

// These change only how fast a card is, or how large its stacks and heap are.
OPCHECK_EMULATOR_API Status cudaSetDeviceFlags() { return kSuccess; }
OPCHECK_EMULATOR_API Status cudaDeviceSetLimit() { return kSuccess; }
OPCHECK_EMULATOR_API Status cudaDeviceSetCacheConfig() { return kSuccess; }

}  // namespace opcheck::emulator
