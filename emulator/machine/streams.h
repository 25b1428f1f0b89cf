// The order that streams and events put launches and copies in.
//
// Each operation runs at once, when the host asks for it. What a real card could have run at the
// same time is worked out with vector clocks, and decides which accesses race.
#pragma once

#include <deque>

#include "emulator/machine/code.h"

namespace opcheck::emulator {

// The threads of all operations are numbered in one row, with a multiple of 32 for each block.
using ThreadNumber = uint32_t;

using StreamNumber = size_t;
constexpr StreamNumber kDefaultStream = 0;

// By stream, how many of its operations lie in the past.
class StreamClock {
 public:
  uint64_t operator[](StreamNumber stream) const {
    const auto found = counts_.find(stream);
    return found == counts_.end() ? 0 : found->second;
  }
  uint64_t advance(StreamNumber stream) { return ++counts_[stream]; }
  void join(const StreamClock& other) {
    for (const auto& [stream, count] : other.counts_)
      counts_[stream] = std::max(counts_[stream], count);
  }
  bool covers(const StreamClock& other) const {
    return std::ranges::all_of(
        other.counts_, [&](const auto& each) { return (*this)[each.first] >= each.second; });
  }

 private:
  std::map<StreamNumber, uint64_t> counts_;
};

struct Operation {
  const Kernel* kernel = nullptr;  // none for a copy or a fill
  Dim3 grid;
  Dim3 block;
  StreamNumber stream = kDefaultStream;
  // The rest is set when it begins.
  uint64_t number = 0;  // on its stream
  ThreadNumber first_thread = 0;
  bool uses_lent = false;

  uint64_t threads_per_block() const {
    return (block.count() + kWarpSize - 1) / kWarpSize * kWarpSize;
  }
  // "the kernel softmax", or "a copy".
  std::string name() const;
  // "thread 3 of block (1, 2)".
  std::string thread_name(ThreadNumber thread) const;
  std::string block_name(ThreadNumber thread) const;
};

class Streams {
 public:
  // A blocking stream and the default stream wait for each other.
  StreamNumber create(bool is_blocking);
  bool exists(StreamNumber stream) const { return stream < streams_.size(); }

  // All that the next operation on this stream would follow.
  StreamClock clock_of(StreamNumber stream) const;
  void make_wait(StreamNumber stream, const StreamClock& event);
  void make_host_wait(const StreamClock& event) { host_.join(event); }
  // Of all the operations so far.
  const StreamClock& everything() const { return everything_; }
  bool is_idle() const { return host_.covers(everything_); }
  // Forgets the operations, once the host has waited for all of them.
  void forget();

  // The result is the current operation until the next begins.
  Operation& begin(Operation operation);
  const std::deque<Operation>& operations() const { return operations_; }
  Operation& current() { return operations_.back(); }
  const Operation& operation_of(ThreadNumber thread) const;
  bool current_follows(const Operation& earlier) const {
    return current_[earlier.stream] >= earlier.number;
  }
  bool current_follows(const StreamClock& event) const { return current_.covers(event); }
  // The threads below this number are known to have ended before the current operation began.
  ThreadNumber settled() const { return settled_; }

 private:
  struct Stream {
    bool is_blocking = true;
    StreamClock clock;
  };

  std::vector<Stream> streams_{1};
  StreamClock host_;
  StreamClock everything_;
  StreamClock blocking_;  // of the operations that the default stream waits for
  StreamClock current_;
  std::deque<Operation> operations_;
  ThreadNumber next_thread_ = kWarpSize;  // so that 0 can stand for none
  ThreadNumber settled_ = kWarpSize;
};

}  // namespace opcheck::emulator
