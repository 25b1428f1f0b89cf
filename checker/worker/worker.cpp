#include "checker/worker/worker.h"

#include <poll.h>

#include <chrono>

#include "checker/worker/sanitizers.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kOutputKept = 65536;  // a sanitizer's whole report
constexpr size_t kOutputShown = 8192;

}  // namespace

Worker::Worker(Command command, int arena) {
  auto [ours, theirs] = socket_pair();
  socket_ = std::move(ours);
  command.descriptors = {theirs.get(), arena};
  process_.emplace(command);
}

Message Worker::ask(const Message& question, double seconds) {
  if (!send_message(socket_.get(), question)) lose_to_crash();
  const Clock::time_point start = Clock::now();
  // The output is looked at second, so what was printed before a reply is seen with it.
  std::array<pollfd, 2> watched{
      {{socket_.get(), POLLIN, 0}, {process_ ? process_->output_descriptor() : -1, POLLIN, 0}}};
  Inbox inbox;
  while (true) {
    if (interrupted()) throw Interrupted();
    const int ready = poll(watched.data(), watched.size(), 50);
    if (ready > 0 && watched[1].revents != 0 && process_ && !process_->drain(kOutputKept))
      watched[1].fd = -1;
    if (ready > 0 && watched[0].revents != 0) {
      if (!inbox.receive(socket_.get())) lose_to_crash();
      try {
        if (std::optional<Message> reply = inbox.take()) return std::move(*reply);
      } catch (const Error& error) {
        lose(Outcome::Status::kCrashed, error.what());
      }
    }
    // A child of the kernel may hold the socket open.
    if (ready == 0 && process_ && process_->has_ended()) lose_to_crash();
    if (std::chrono::duration<double>(Clock::now() - start).count() > seconds) {
      lose(Outcome::Status::kTimedOut,
           cat("the kernel did not return within ", number_text(seconds), " s (see --timeout)"));
    }
  }
}

std::string Worker::take_output() {
  if (!process_) return "";
  std::string printed = std::exchange(last_words_, {}) + process_->take_output();
  if (printed.size() > kOutputShown) printed.replace(0, printed.size() - kOutputShown + 3, "...");
  return printed;
}

void Worker::lose(Outcome::Status status, const std::string& message) {
  if (process_) {
    process_->stop();
    process_->drain(kOutputKept);
  }
  throw WorkerLost(status, message);
}

void Worker::lose_to_crash() {
  if (!process_) lose(Outcome::Status::kCrashed, "the calling process is gone");
  // The socket closes a moment before the status is there.
  for (int i = 0; i < 1000 && !process_->has_ended(); ++i) poll(nullptr, 0, 1);
  std::string message = "the kernel's process ended with " + ending_text(process_->stop());
  process_->drain(kOutputKept);
  last_words_ = process_->take_output();
  if (const std::optional<SanitizerReport> report = find_sanitizer_report(last_words_)) {
    message = report->summary;
    last_words_ = report->stacks;
  }
  lose(Outcome::Status::kCrashed, message);
}

}  // namespace opcheck
