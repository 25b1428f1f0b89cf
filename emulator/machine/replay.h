// Finds out whether the reads that raced with writes in a launch mattered.
//
// Right kernels have such reads: a thread without an element of its own loads the last one again,
// or a spare thread of Triton's repeats another's load, and the value is then discarded. So the
// launch is run again from its start, with garbage for just those reads. If no garbage changes a
// byte of its results, the races were harmless.
#pragma once

#include "emulator/machine/memory.h"

namespace opcheck::emulator {

class RacingReads {
 public:
  // A place is an address that no other block's shared memory has.
  static uint64_t place_of(uint64_t address, ThreadNumber block) {
    return is_in_window(address, kSharedWindow)
               ? (uint64_t{~block} << 32) + static_cast<uint32_t>(address)
               : address;
  }

  void add(uint32_t instruction, uint64_t place, uint64_t bytes, ThreadNumber writer);
  // The writer's own reads are not among them.
  bool has(const Stamp& read, uint64_t place) const;
  size_t size() const { return size_; }

 private:
  std::map<uint32_t, std::unordered_map<uint64_t, ThreadNumber>>
      writers_;  // by instruction and place
  size_t size_ = 0;
};

// The pages of global memory that a launch has written, as they were before it.
class Journal {
 public:
  void note_write(const Region& region, uint64_t offset) {
    if (region.data + (offset / kPageBytes * kPageBytes) != latest_) add_page(region, offset);
  }

  // Takes what memory holds now for the launch's result.
  void keep_result();
  bool is_result_unchanged() const;
  void restore_start() const { restore(true); }
  void restore_result() const { restore(false); }

 private:
  static constexpr uint64_t kPageBytes = 4096;

  struct Contents {
    std::vector<std::byte> bytes;
    std::vector<ByteState> states;
  };

  struct Page {
    ByteState* states = nullptr;
    std::shared_ptr<void> storage;  // The kernel may free it.
    Contents start;
    std::optional<Contents> result;  // none if only a replay has written the page

    const Contents& as_left() const { return result ? *result : start; }
  };

  static Contents contents_of(const std::byte* data, const ByteState* states, size_t size);
  void restore(bool to_start) const;
  void add_page(const Region& region, uint64_t offset);

  std::map<std::byte*, Page> pages_;
  const std::byte* latest_ = nullptr;
};

}  // namespace opcheck::emulator
