// The worker's end of the protocol, as far as the program's workers and a C++ test share it.
#pragma once

#include "checker/worker/guards.h"
#include "checker/worker/protocol.h"

namespace opcheck {

class CallServer {
 public:
  explicit CallServer(int arena) : file_(arena) {}

  // Takes what "open" holds for a kernel that needs no program.
  void open(const Message& request);
  // The reply to a "call". A rounding mode that the kernel leaves behind is undone.
  Message answer(const Message& request, const CallFunction& kernel);

  // Of the call that is being answered.
  const Naming& naming() const { return naming_; }

 private:
  void take_places(const Message& places);
  Message call(const Message& request, const CallFunction& kernel);

  int file_;
  Mapping arena_;
  Call placed_;
  Naming naming_;
  bool is_guarded_ = false;
};

}  // namespace opcheck
