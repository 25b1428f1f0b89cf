// Lets a long case say what it is doing.
#pragma once

#include <chrono>
#include <functional>
#include <string>

namespace opcheck {

// While it lives, it is shown what its thread reports: first after `interval`, and no more often.
class Progress {
 public:
  using Clock = std::chrono::steady_clock;

  Progress(Clock::duration interval, std::function<void(const std::string&)> show)
      : interval_(interval), next_(Clock::now() + interval), show_(std::move(show)) {
    current() = this;
  }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { current() = nullptr; }

  template <class Text>
  static void report(const Text& text) {
    Progress* self = current();
    if (self == nullptr || Clock::now() < self->next_) return;
    self->next_ = Clock::now() + self->interval_;
    self->show_(text());
  }

 private:
  static Progress*& current() {
    // NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables): one for each thread.
    thread_local Progress* progress = nullptr;
    return progress;
  }

  Clock::duration interval_;
  Clock::time_point next_;
  std::function<void(const std::string&)> show_;
};

}  // namespace opcheck
