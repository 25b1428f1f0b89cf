// The threads are Eigen's. oneTBB and OpenMP are no faster, and a plug-in that uses either would
// be bound to the version that this program had loaded.
#include "ops/support/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <latch>
#include <memory>
#include <thread>
#include <unsupported/Eigen/CXX11/ThreadPool>
#include <vector>

namespace opcheck {
namespace {

// Ranges go to whoever asks, the caller included, so a busy pool only makes a loop serial, and
// nested loops cannot wait for each other.
struct Loop {
  Loop(const std::function<void(int64_t, int64_t)>& work, int64_t count, int64_t ranges)
      : work(work), count(count), ranges(ranges), errors(ranges), unfinished(ranges) {}

  void take(int64_t range) {
    try {
      work(count * range / ranges, count * (range + 1) / ranges);
    } catch (...) {
      errors[range] = std::current_exception();
    }
    unfinished.count_down();
  }

  void help() {
    for (int64_t i = next++; i < ranges; i = next++) take(i);
  }

  void finish() {
    help();
    unfinished.wait();
    for (const std::exception_ptr& error : errors) {
      if (error) std::rethrow_exception(error);
    }
  }

  const std::function<void(int64_t, int64_t)>& work;
  int64_t count;
  int64_t ranges;
  std::vector<std::exception_ptr> errors;
  std::latch unfinished;
  std::atomic<int64_t> next = 0;
};

// The threads that help the calling one.
class Helpers {
 public:
  static Helpers& all() {
    static Helpers helpers;
    return helpers;
  }

  void share(const std::shared_ptr<Loop>& loop, bool is_long) {
    const int64_t wanted = std::min<int64_t>(loop->ranges - 1, pool_.NumThreads() - held_);
    for (int64_t i = 0; i < wanted; ++i) {
      pool_.Schedule([this, loop, hold = is_long ? 1 : 0] {
        held_ += hold;
        loop->help();
        held_ -= hold;
      });
    }
    loop->finish();
  }

 private:
  std::atomic<int> held_ = 0;  // by long work, so that there is no point in asking them
  Eigen::ThreadPool pool_{processor_count() - 1};
};

}  // namespace

int processor_count() {
  static const int count = [] {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  }();
  return count;
}

void detail::share_out(int64_t count, int64_t grain,
                       const std::function<void(int64_t, int64_t)>& work) {
  const int64_t ranges =
      std::min<int64_t>(count / std::max<int64_t>(grain, 1), 4 * processor_count());
  if (ranges < 2 || processor_count() == 1) return work(0, count);
  Helpers::all().share(std::make_shared<Loop>(work, count, ranges), false);
}

void on_threads(int count, const std::function<void()>& work) {
  if (count < 2 || processor_count() == 1) return work();
  const std::function<void(int64_t, int64_t)> each = [&](int64_t, int64_t) { work(); };
  Helpers::all().share(std::make_shared<Loop>(each, count, count), true);
}

}  // namespace opcheck
