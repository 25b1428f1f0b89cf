#include "emulator/machine/streams.h"

#include "emulator/report.h"
#include "ops/support/text.h"

namespace opcheck::emulator {
namespace {

std::string position_text(const Dim3& size, uint64_t index) {
  const Dim3 at = size.position_of(index);
  if (size.z > 1) return cat("(", at.x, ", ", at.y, ", ", at.z, ")");
  return size.y > 1 ? cat("(", at.x, ", ", at.y, ")") : cat(at.x);
}

}  // namespace

std::string Operation::name() const {
  return kernel != nullptr ? "the kernel " + kernel->name : "a copy or memset";
}

std::string Operation::block_name(ThreadNumber thread) const {
  return "block " + position_text(grid, (thread - first_thread) / threads_per_block());
}

std::string Operation::thread_name(ThreadNumber thread) const {
  return cat("thread ", position_text(block, (thread - first_thread) % threads_per_block()), " of ",
             block_name(thread));
}

StreamNumber Streams::create(bool is_blocking) {
  streams_.push_back({is_blocking});
  return streams_.size() - 1;
}

StreamClock Streams::clock_of(StreamNumber stream) const {
  StreamClock clock = streams_[stream].clock;
  clock.join(host_);
  if (stream == kDefaultStream) clock.join(blocking_);
  if (streams_[stream].is_blocking) clock.join(streams_[kDefaultStream].clock);
  return clock;
}

void Streams::make_wait(StreamNumber stream, const StreamClock& event) {
  streams_[stream].clock.join(event);
  if (streams_[stream].is_blocking) blocking_.join(event);
}

void Streams::forget() {
  operations_.clear();
  next_thread_ = settled_ = kWarpSize;
}

Operation& Streams::begin(Operation operation) {
  const uint64_t room = std::numeric_limits<ThreadNumber>::max() - next_thread_;
  if (operation.grid.count() > room / operation.threads_per_block()) {
    throw Stopped(Fault::Kind::kTooSlow,
                  cat("with ", operation.name(), ", this call has over 4 billion threads"));
  }
  current_ = clock_of(operation.stream);
  settled_ = current_.covers(everything_) ? next_thread_ : kWarpSize;
  operation.number = current_.advance(operation.stream);
  make_wait(operation.stream, current_);
  everything_.join(current_);
  operation.first_thread = next_thread_;
  next_thread_ += operation.grid.count() * operation.threads_per_block();
  return operations_.emplace_back(operation);
}

const Operation& Streams::operation_of(ThreadNumber thread) const {
  return *--std::ranges::upper_bound(operations_, thread, {}, &Operation::first_thread);
}

}  // namespace opcheck::emulator
