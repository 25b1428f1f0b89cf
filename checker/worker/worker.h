// The checker's end of one worker.
#pragma once

#include "checker/support/process.h"
#include "checker/worker/protocol.h"

namespace opcheck {

// The worker crashed, hung or spoke nonsense, and has been stopped.
class WorkerLost : public Error {
 public:
  WorkerLost(Outcome::Status how, const std::string& message) : Error(message), status(how) {}
  Outcome::Status status;
};

class Worker {
 public:
  Worker(Command command, int arena);
  // A worker that someone else runs: the process that called us.
  explicit Worker(Descriptor socket) : socket_(std::move(socket)) {}

  // Throws WorkerLost, or Interrupted.
  Message ask(const Message& question, double seconds);
  // The end of what it printed since this was last called.
  std::string take_output();

 private:
  [[noreturn]] void lose(Outcome::Status status, const std::string& message);
  [[noreturn]] void lose_to_crash();

  Descriptor socket_;
  std::optional<Process> process_;
  std::string last_words_;  // what it printed before it crashed
};

// The worker's own end: serves requests until the socket closes.
int serve();

}  // namespace opcheck
