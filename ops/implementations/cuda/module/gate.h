// What a held stream waits at. It opens by itself in the end, since a kernel may wait for the
// stream before it returns.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace opcheck::cuda {

class Gate {
 public:
  explicit Gate(double seconds)
      : deadline_(Clock::now() + std::chrono::duration_cast<Clock::duration>(
                                     std::chrono::duration<double>(seconds))) {}

  // On the stream's thread.
  void wait() const {
    while (!is_open_ && Clock::now() < deadline_) std::this_thread::sleep_for(kGrace / 10);
  }

  // Opens once `is_idle` holds. False if the time had run out before this was first called.
  template <class Predicate>
  bool open_after(const Predicate& is_idle) {
    if (is_open_) return in_time_;
    in_time_ = Clock::now() < deadline_;
    while (Clock::now() < deadline_ && !is_idle()) std::this_thread::yield();
    if (in_time_) std::this_thread::sleep_for(kGrace);
    is_open_ = true;
    return in_time_;
  }

 private:
  using Clock = std::chrono::steady_clock;
  // A kernel's private stream cannot be asked, so it gets this long to start.
  static constexpr std::chrono::microseconds kGrace{200};

  Clock::time_point deadline_;
  std::atomic<bool> is_open_ = false;
  bool in_time_ = false;
};

}  // namespace opcheck::cuda
