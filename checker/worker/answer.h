// The worker's end of the protocol, as far as the program's workers and a C++ test share it.
#pragma once

#include <sys/types.h>

#include <atomic>

#include "checker/worker/guards.h"
#include "checker/worker/protocol.h"

namespace opcheck {

class CallServer {
 public:
  // Once `is_contaminated` is set, every reply says so.
  explicit CallServer(int arena, const std::atomic<bool>* is_contaminated = nullptr);

  // Takes what "open" holds for a kernel that needs no program.
  void open(const Message& request);
  // The reply to a "call". A rounding mode that the kernel leaves behind is undone.
  Message answer(const Message& request, const CallFunction& kernel);

  // Of the call that is being answered.
  const Naming& naming() const { return naming_; }

 private:
  void take_naming(const Message& naming);
  GuardedOutcome call(const Message& request, const CallFunction& kernel);

  int file_;
  pid_t process_;
  const std::atomic<bool>* is_contaminated_;
  Mapping arena_;
  Naming naming_;
  bool is_guarded_ = false;
};

}  // namespace opcheck
