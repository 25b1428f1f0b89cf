#include "ops/support/parallel.h"

#include <sched.h>

#include <algorithm>
#include <future>
#include <vector>

namespace opcheck {

int processor_count() {
  static const int count = [] {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  }();
  return count;
}

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& work) {
  if (count <= 0) return;
  const int64_t threads =
      std::clamp<int64_t>(count / std::max<int64_t>(grain, 1), 1, processor_count());
  std::vector<std::future<void>> others;
  for (int64_t i = 1; i < threads; ++i) {
    others.push_back(
        std::async(std::launch::async, work, count * i / threads, count * (i + 1) / threads));
  }
  work(0, count / threads);
  for (auto& other : others) other.get();
}

}  // namespace opcheck
