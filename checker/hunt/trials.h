// Runs variants of a case, and cuts a failing one down.
#pragma once

#include <chrono>

#include "checker/checks/verify.h"
#include "checker/hunt/space.h"

namespace opcheck {

class Stopwatch {
 public:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

class Trials {
 public:
  Trials(const Space& space, const Target& target, Harness& harness, double memory)
      : space_(space), target_(target), harness_(harness), memory_(memory) {}

  const Space& space() const { return space_; }
  // Nothing if the trial cannot be made. Skipped, with a reason, if it is discarded.
  std::optional<CaseResult> run(const Variant& variant, VerifyOptions options = {}) const;

 private:
  const Space& space_;
  const Target& target_;
  Harness& harness_;
  double memory_;
};

struct Failure {
  Variant variant;
  CaseResult result;

  // The first, if any check failed.
  const Check* check() const;
  bool is_about_values() const { return check() != nullptr && check()->kind != "memory"; }
};

// The kernel is wrong, or opcheck is.
bool is_alarm(const CaseResult& result);
// The most that any failed check is over its budget by; infinite if the kernel broke.
double grossness(const CaseResult& result);
// Whether some result is wrong in its leading digit, and far over its budget.
bool is_plainly_wrong(const CaseResult& result);

// Every factor that the failure does not need goes back to what was written.
Failure essence_of(const Trials& trials, Failure failure, double seconds);
// To the smallest sizes and the plainest values that fail about as grossly.
Failure shrunk(const Trials& trials, Failure failure, double seconds);

}  // namespace opcheck
