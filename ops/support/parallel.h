#pragma once

#include <cstdint>
#include <functional>

namespace opcheck {

// The processors that this process may run on.
int processor_count();

// Calls `work(begin, end)` on ranges that cover [0, count). Threads are used only if each gets
// at least `grain` items, so results must not depend on where the ranges are cut.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& work);

}  // namespace opcheck
