#include "ops/tensor/memory.h"

#include <sys/mman.h>

#include <map>
#include <mutex>

namespace opcheck {
namespace {

constexpr size_t kBlockAlignment = 64;
constexpr size_t kLargePage = size_t{2} << 20;
constexpr size_t kLeastSpare = size_t{32} << 20;  // malloc keeps smaller ones itself

using Block = std::shared_ptr<std::byte[]>;  // NOLINT(*-avoid-c-arrays)

Block new_block(size_t room) {
  Block block = std::make_unique_for_overwrite<std::byte[]>(room);  // NOLINT(*-avoid-c-arrays)
  void* page = block.get();
  if (std::align(kLargePage, kLargePage, page, room) != nullptr)
    madvise(page, room / kLargePage * kLargePage, MADV_HUGEPAGE);
  return block;
}

class Spares {
 public:
  static Spares& all() {
    static Spares spares;
    return spares;
  }

  Block take(size_t room) {
    const std::scoped_lock lock(mutex_);
    if (auto found = blocks_.extract(room)) return std::move(found.mapped());
    for (size_t freed = 0; freed < room && !blocks_.empty(); blocks_.erase(blocks_.begin()))
      freed += blocks_.begin()->first;
    return new_block(room);
  }
  void keep(size_t room, Block block) {
    const std::scoped_lock lock(mutex_);
    blocks_.emplace(room, std::move(block));
  }
  void release() {
    const std::scoped_lock lock(mutex_);
    blocks_.clear();
  }

 private:
  std::mutex mutex_;
  std::multimap<size_t, Block> blocks_;
};

}  // namespace

std::shared_ptr<void> aligned_block(size_t bytes) {
  const size_t room = bytes + kBlockAlignment;
  Block block = room < kLeastSpare ? new_block(room) : Spares::all().take(room);
  void* first = block.get();
  size_t rest = room;
  std::align(kBlockAlignment, bytes, first, rest);
  if (room < kLeastSpare) return {std::move(block), first};
  return {first, [room, block](void*) mutable { Spares::all().keep(room, std::move(block)); }};
}

void release_spare_blocks() { Spares::all().release(); }

}  // namespace opcheck
