// The memory of arrays.
#pragma once

#include <memory>

namespace opcheck {

// Aligned for the widest vectors, so that a sum's order never depends on an address.
std::shared_ptr<void> aligned_block(size_t bytes);

// Large blocks that were freed are kept for the next array of their size, since faulting pages in
// takes longer than most steps. A large array of another size displaces as many bytes of them.
// This gives them all back, for when another process is about to need memory.
void release_spare_blocks();

}  // namespace opcheck
