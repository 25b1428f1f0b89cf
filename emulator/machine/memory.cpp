#include "emulator/machine/memory.h"

#include <cstdlib>

#include "ops/support/text.h"

namespace opcheck::emulator {
namespace {

constexpr uint64_t kFirstAddress = uint64_t{0x3000} << 32;
constexpr uint64_t kAddressCount = uint64_t{0x2000} << 32;
constexpr uint64_t kGap = 1 << 26;
constexpr uint64_t kAlignment = 256;  // as cudaMalloc promises

}  // namespace

// calloc's pages take no room until they are touched, and workspaces often never are.
Region Region::unwritten(std::string name, uint64_t address, uint64_t size) {
  const std::shared_ptr<void> storage(
      size <= card::kMemoryBytes ? std::calloc((2 * size) + kAlignment, 1) : nullptr, std::free);
  if (!storage) throw std::bad_alloc();
  auto* data = static_cast<std::byte*>(storage.get());
  data += -reinterpret_cast<uintptr_t>(data) % kAlignment;
  return {.name = std::move(name),
          .address = address,
          .size = size,
          .data = data,
          .states = reinterpret_cast<ByteState*>(data + size),
          .storage = storage};
}

std::string Region::place_of(uint64_t at) const {
  if (at < address) return cat("byte -", address - at, " of ", name);
  return cat("byte ", at - address, " of ", name);
}

uint64_t Memory::reserve(uint64_t size) {
  const uint64_t room = ((size / kGap) + 2) * kGap;
  while (true) {
    if (next_ + room > kAddressCount) next_ = 0;
    const uint64_t address = kFirstAddress + next_;
    const auto before = std::make_reverse_iterator(regions_.lower_bound(address + room));
    next_ += room;
    if (before == regions_.rend() || before->first + before->second.size + (kGap / 2) < address)
      return address;
  }
}

Region& Memory::add(Region region) {
  const uint64_t address = region.address;
  return regions_[address] = std::move(region);
}

Region& Memory::allocate(std::string name, uint64_t size) {
  Region region = Region::unwritten(std::move(name), 0, size);
  region.address = reserve(size);
  return add(std::move(region));
}

Region& Memory::allocate_for_both(std::string name, uint64_t size) {
  Region region = Region::unwritten(std::move(name), 0, size);
  region.address = reinterpret_cast<uintptr_t>(region.data);
  region.states = nullptr;
  return add(std::move(region));
}

Region& Memory::map(std::string name, std::byte* data, uint64_t size, bool keeps_address) {
  const auto own = reinterpret_cast<uintptr_t>(data);
  return add({.name = std::move(name),
              .address = keeps_address ? own : reserve(size) + (own % kAlignment),
              .size = size,
              .data = data});
}

bool Memory::free(uint64_t address) { return regions_.erase(address) > 0; }

Region* Memory::find(uint64_t address, uint64_t bytes) {
  const auto before = std::make_reverse_iterator(regions_.upper_bound(address));
  return before != regions_.rend() && before->second.holds(address, bytes) ? &before->second
                                                                           : nullptr;
}

bool Memory::is_device_address(uint64_t address) { return address - kFirstAddress < kAddressCount; }

std::string Memory::place_of(uint64_t address) const {
  const Region* nearest = nullptr;
  uint64_t least = kGap / 2;
  for (const auto& [first, region] : regions_) {
    const uint64_t last = first + region.size;
    const uint64_t distance = address < first ? first - address : std::max(address, last) - last;
    if (distance >= least) continue;
    nearest = &region;
    least = distance;
  }
  if (nearest != nullptr)
    return cat(nearest->place_of(address), ", which has ", nearest->size, " bytes");
  if (address < kGap) return cat("the address ", address);
  return is_device_address(address) ? "an address that is not allocated, or was freed"
                                    : "an address that is not the device's, such as the host's";
}

void Memory::forget_accesses() {
  for (auto& [address, region] : regions_) region.shadow.clear();
}

}  // namespace opcheck::emulator
