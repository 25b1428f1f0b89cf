// The device's address space.
//
// Its addresses lie where the host has nothing mapped, so host code that follows a device pointer
// crashes, as it does with a real card. Allocations lie far apart and their addresses are not used
// again soon, so that a stray access hits none.
#pragma once

#include <memory>

#include "emulator/machine/shadow.h"

namespace opcheck::emulator {

// Where shared and local memory appear among generic addresses, and where a kernel's parameters
// and its functions do.
constexpr uint64_t kSharedWindow = uint64_t{0x2100} << 32;
constexpr uint64_t kLocalWindow = uint64_t{0x2200} << 32;
constexpr uint64_t kParameterWindow = uint64_t{0x2300} << 32;
constexpr uint64_t kFunctionWindow = uint64_t{0x2400} << 32;
constexpr bool is_in_window(uint64_t address, uint64_t window) {
  return address >> 32 == window >> 32;
}

// Within shared memory.
constexpr uint64_t kReservedSharedOffset = 1 << 19;
constexpr uint64_t kDynamicSharedOffset = 1 << 16;
constexpr uint64_t kStaticSharedOffset = 1 << 20;

enum class ByteState : uint8_t { kUnwritten, kWritten, kInFlight };

struct Region {
  std::string name;
  uint64_t address = 0;
  uint64_t size = 0;
  std::byte* data = nullptr;
  ByteState* states = nullptr;  // none if every byte counts as written
  bool is_read_only = false;
  bool is_lent = false;
  Shadow shadow;
  std::shared_ptr<void> storage;

  // With memory of its own, which nothing has written. Throws std::bad_alloc.
  static Region unwritten(std::string name, uint64_t address, uint64_t size);

  bool holds(uint64_t first, uint64_t bytes) const {
    return bytes <= size && first - address <= size - bytes;
  }
  // As in "byte 12 of x".
  std::string place_of(uint64_t at) const;
};

class Memory {
 public:
  Region& allocate(std::string name, uint64_t size);
  // The host can use it too, at the same address. It counts as written.
  Region& allocate_for_both(std::string name, uint64_t size);
  // Gives the device the host's memory, at an address of its own that is aligned alike, or else at
  // the host's address.
  Region& map(std::string name, std::byte* data, uint64_t size, bool keeps_address);
  // False unless a region begins there.
  bool free(uint64_t address);

  // Null unless one region holds all of these bytes.
  Region* find(uint64_t address, uint64_t bytes);
  // For an address that no region holds.
  std::string place_of(uint64_t address) const;
  static bool is_device_address(uint64_t address);

  void forget_accesses();

 private:
  uint64_t reserve(uint64_t size);
  Region& add(Region region);

  std::map<uint64_t, Region> regions_;
  uint64_t next_ = 0;
};

}  // namespace opcheck::emulator
