#include "ops/support/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace opcheck {
namespace {

// Waking a thread takes longer than the gap between two steps of a graph, so one that waits looks
// again for a moment before it sleeps.
template <class Condition>
void spin_until(const Condition& condition) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  while (!condition() && std::chrono::steady_clock::now() < end) std::this_thread::yield();
}

// Ranges go to whoever asks, the caller included, so a busy pool only makes it serial.
struct Loop {
  const std::function<void(int64_t, int64_t)>& work;
  int64_t count;
  int64_t ranges;
  std::vector<std::exception_ptr> errors;
  std::atomic<int64_t> next = 0;
  std::atomic<int64_t> done = 0;

  void help() {
    for (int64_t i = next++; i < ranges; i = next++) {
      try {
        work(count * i / ranges, count * (i + 1) / ranges);
      } catch (...) {
        errors[i] = std::current_exception();
      }
      if (++done == ranges) done.notify_one();
    }
  }
};

class Pool {
 public:
  Pool() {
    for (int i = 1; i < processor_count(); ++i)
      threads_.emplace_back([this](const std::stop_token& stop) { serve(stop); });
  }

  void invite(const std::shared_ptr<Loop>& loop, int64_t helpers) {
    const std::scoped_lock lock(mutex_);
    for (int64_t i = 0; i < helpers; ++i) {
      invitations_.push_back(loop);
      ++waiting_;
      ready_.notify_one();
    }
  }

 private:
  void serve(const std::stop_token& stop) {
    while (true) {
      spin_until([&] { return waiting_ > 0; });
      std::unique_lock lock(mutex_);
      if (!ready_.wait(lock, stop, [&] { return waiting_ > 0; })) return;
      const std::shared_ptr<Loop> loop = std::move(invitations_.front());
      invitations_.pop_front();
      --waiting_;
      lock.unlock();
      loop->help();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any ready_;
  std::deque<std::shared_ptr<Loop>> invitations_;
  std::atomic<int64_t> waiting_ = 0;
  std::vector<std::jthread> threads_;
};

}  // namespace

int processor_count() {
  static const int count = [] {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  }();
  return count;
}

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& work) {
  if (count <= 0) return;
  const int64_t ranges =
      std::min<int64_t>(count / std::max<int64_t>(grain, 1), 4 * processor_count());
  if (ranges < 2 || processor_count() == 1) return work(0, count);
  static Pool pool;
  const std::shared_ptr<Loop> loop(
      new Loop{work, count, ranges, std::vector<std::exception_ptr>(ranges)});
  pool.invite(loop, std::min<int64_t>(ranges, processor_count()) - 1);
  loop->help();
  spin_until([&] { return loop->done == ranges; });
  for (int64_t done = loop->done; done < ranges; done = loop->done) loop->done.wait(done);
  for (const std::exception_ptr& error : loop->errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace opcheck
