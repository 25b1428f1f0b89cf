// The checker's end of one worker.
#pragma once

#include "checker/worker/process.h"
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

  // The reply lasts until the next question. Throws WorkerLost, or Interrupted.
  const Message& ask(const Message& question, double seconds) {
    return ask_in_text(message_text(question), seconds);
  }
  const Message& ask_in_text(const std::string& question, double seconds) {
    send(question);
    return reply(seconds);
  }
  // The two halves of that.
  void send(const std::string& question);
  const Message& reply(double seconds);
  // From now on, replies are waited for with `stay_awake_for`.
  void stay_awake() { stays_awake_ = true; }
  // Whether it is a process of ours that has neither spoken, printed nor ended since its last
  // reply.
  bool is_at_rest() const;
  // The end of what it printed since this was last called.
  std::string take_output();

 private:
  [[noreturn]] void lose(Outcome::Status status, const std::string& message);
  [[noreturn]] void lose_to_crash();

  Descriptor socket_;
  Inbox inbox_;
  std::optional<Process> process_;
  bool stays_awake_ = false;
  std::string last_words_;  // what it printed before it crashed
};

// Returns once there is something to read, or after a millisecond, and does not sleep. To wake a
// core takes longer than a small call does.
void stay_awake_for(int socket);

// The worker's own end: serves requests until the socket closes.
int serve();

}  // namespace opcheck
