#pragma once

#include <cstdint>
#include <functional>

namespace opcheck {

// The processors that this process may run on.
int processor_count();

// Calls `work` up to that many times at once: here, and on each thread that is free. It is for long
// work, which each call takes from one list until none is left.
void on_threads(int count, const std::function<void()>& work);

namespace detail {
void share_out(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& work);
}

// Calls `work(begin, end)` on ranges that cover [0, count). Threads are used only if each gets
// at least `grain` items, so results must not depend on where the ranges are cut.
template <class Work>
void parallel_for(int64_t count, int64_t grain, const Work& work) {
  // By reference, so that a small loop allocates nothing.
  if (count > 0) detail::share_out(count, grain, std::cref(work));
}

}  // namespace opcheck
