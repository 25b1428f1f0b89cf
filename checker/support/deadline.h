// Lets a hunt drop a trial that takes too long.
#pragma once

#include <chrono>

namespace opcheck {

struct OutOfTime {};

// While it lives, `check` throws OutOfTime on its thread once the time is up.
class Deadline {
 public:
  explicit Deadline(double seconds) { end() = now() + seconds; }
  Deadline(const Deadline&) = delete;
  Deadline& operator=(const Deadline&) = delete;
  ~Deadline() { end() = kNever; }

  static void check() {
    if (now() > end()) throw OutOfTime();
  }

 private:
  static constexpr double kNever = std::numeric_limits<double>::infinity();

  static double now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch())
        .count();
  }
  static double& end() {
    // NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables): one for each thread.
    thread_local double seconds = kNever;
    return seconds;
  }
};

}  // namespace opcheck
