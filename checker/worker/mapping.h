// The memory that the checker and a worker share, as both see it.
#pragma once

#include "checker/support/process.h"
#include "ops/tensor/shape.h"

namespace opcheck {

// Of a tensor's data, in bytes, unless its layout is `unaligned`.
constexpr int64_t kAlignment = 256;

// How near each tensor of a call ends to pages that cannot be read. One that ends right at a page
// seldom starts aligned, and a right kernel may crash on that.
enum class GuardPage : uint8_t {
  kNone,
  kAligned,  // as near as its alignment allows
  kExact,
  kForked,  // exact in a forked process; aligned if that fails, or if this one has threads
};

// A whole file, mapped for reading and writing.
class Mapping {
 public:
  Mapping() = default;
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() { unmap(); }

  // Maps anew if the size has changed.
  void cover(int descriptor, int64_t bytes);
  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }

 private:
  void unmap();
  std::byte* data_ = nullptr;
  int64_t size_ = 0;
};

// An arena in memory of its own.
Descriptor anonymous_file();

}  // namespace opcheck
