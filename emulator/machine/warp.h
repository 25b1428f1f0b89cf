// Thirty-two threads, which execute each instruction together for as long as their branches agree.
//
// Lanes that part ways form paths. The path whose instruction has the lowest rank runs, and paths
// that arrive at one instruction become one again.
#pragma once

#include "emulator/machine/machine.h"

namespace opcheck::emulator {

class Block;

// An instruction at which lanes wait for each other, such as a shuffle. They may meet at different
// places in the code, if the instructions there are of one kind.
struct Collective {
  std::string_view kind;
  Register members;
  Register offered;  // to the other members
  // Ends the instruction for `lanes`, once all of `group` have come.
  std::function<void(Warp&, Mask lanes, Mask group, const Lanes& offers)> finish;
};

// One thread's local memory, and the calls that it is in.
struct Stack {
  static constexpr uint64_t kBottom = 1 << 12;  // so that small addresses are out of bounds

  struct Call {
    int instruction = 0;
    const Routine* routine = nullptr;
    const std::vector<Extent>* results = nullptr;  // in the caller's frame
    uint64_t callers_frame = 0;
    size_t callers_top = 0;
    std::vector<uint64_t> saved;  // the routine's registers, if it was running already
  };

  // Makes room for a frame, and gives its address.
  uint64_t push(uint64_t frame_bytes);
  void shrink(size_t top);

  std::vector<std::byte> bytes;
  std::vector<ByteState> states;
  std::vector<Call> calls;
};

// What cp.async has started and not yet ended.
struct PendingCopy {
  Region* region = nullptr;
  uint64_t offset = 0;
  uint32_t bytes = 0;
  uint32_t instruction = 0;
  uint64_t group = 0;
};

class Warp {
 public:
  enum class Wait : uint8_t { kNone, kTurn, kLanes, kBarrier };

  struct Path {
    int next = 0;  // instruction
    Mask lanes = 0;
    Wait wait = Wait::kNone;
    const Collective* collective = nullptr;  // for which it waits
    int barrier = 0;
  };

  struct Thread {
    Stack stack;
    std::vector<PendingCopy> copies;
    uint64_t committed_groups = 0;
  };

  Warp(Block& block, int number);
  // Begins the kernel anew, in the block's new position.
  void start();
  // Runs until all lanes wait or have ended, or for one time slice. Gives the instructions
  // executed.
  int64_t run();

  Block& block() const { return *block_; }
  Machine& machine() const { return *machine_; }
  const Kernel& kernel() const { return *kernel_; }
  int number() const { return number_; }
  Mask alive() const { return alive_; }
  const std::vector<Path>& paths() const { return paths_; }
  WarpClock& clock() { return clock_; }
  const WarpClock& clock() const { return clock_; }
  Thread& thread(int lane) { return threads_[lane]; }

  const Lanes& read(Register name) const {
    const auto index = static_cast<int32_t>(name);
    return index < 0 ? kernel_->constants[~index] : registers_[index];
  }
  Lanes& write(Register name) { return registers_[static_cast<int32_t>(name)]; }
  // The lanes in which a predicate holds.
  Mask where(Register predicate) const;

  // The instruction that is being executed.
  int here() const { return here_; }
  Stamp stamp(int lane) const;
  // Throws Stopped, with a text that begins with the thread and ends with the line.
  [[noreturn]] void stop(Fault::Kind kind, int lane, const std::string& deed) const;

  void jump(Mask lanes, int target);
  void exit(Mask lanes);
  void meet(Mask lanes, const Collective& collective);
  void wait_at_barrier(Mask lanes, int barrier);
  // Lets the lanes that wait there go on, and calls `action` with each path of them.
  void leave_barrier(int barrier, const std::function<void(const Path&)>& action);
  // The lanes have read something that another thread may change, and may be spinning on it.
  void poll();
  void note_access(Mask lanes);
  // The lane's latest access to memory since its latest barrier, or -1.
  int latest_access(int lane) const { return latest_accesses_[lane]; }

  // Equal if the warp's state is.
  size_t fingerprint() const;

 private:
  bool take_next_path();
  void divert(Path path);
  void complete_meetings();

  Block* block_;
  Machine* machine_;
  const Kernel* kernel_;
  int number_;
  WarpClock clock_;
  std::vector<Lanes> registers_;
  std::array<Thread, kWarpSize> threads_;
  std::array<int, kWarpSize> latest_accesses_{};

  Mask alive_ = 0;
  Path current_;
  std::vector<Path> paths_;  // all but the current one
  int here_ = 0;
  int rank_limit_ = 0;  // from here on, another path comes first
  int64_t executed_ = 0;
  bool has_polled_ = false;
  uint64_t changes_at_poll_ = 0;
  Lanes offers_{};
  std::array<Mask, kWarpSize> awaited_{};
};

}  // namespace opcheck::emulator
