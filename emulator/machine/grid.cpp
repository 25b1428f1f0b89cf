#include "emulator/machine/grid.h"

#include <cfenv>
#include <cmath>
#include <list>

#include "ops/support/text.h"

namespace opcheck::emulator {
namespace {

// Instructions of one block's warps. This many would keep a real multiprocessor busy for a good
// part of a second.
constexpr int64_t kLongestBlock = int64_t{1} << 28;
// After this many, blocks that poll are joined by another, even if they keep changing memory.
constexpr int64_t kLongestWait = int64_t{1} << 18;

// The host's code may have changed how the processor rounds, or made it flush subnormals.
class DefaultRounding {
 public:
  DefaultRounding() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultRounding(const DefaultRounding&) = delete;
  DefaultRounding& operator=(const DefaultRounding&) = delete;
  ~DefaultRounding() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
};

class Scheduler {
 public:
  explicit Scheduler(Grid& grid)
      : grid_(grid),
        machine_(grid.machine),
        count_(grid.launch.grid.count()),
        room_(grid.launch.resident_blocks()) {}

  // Gives the instructions executed. It gives up after `most` of them.
  int64_t run(int64_t most = INT64_MAX) {
    while ((started_ < count_ || !running_.empty()) && executed_ <= most) {
      if (running_.empty()) start_block();
      const uint64_t changes = machine_.changes;
      const size_t before = running_.size();
      grid_.has_polled = false;
      give_each_a_turn();
      const bool is_quiet = machine_.changes == changes && running_.size() == before;
      const bool is_waiting = grid_.has_polled && (is_quiet || waited_ > kLongestWait);
      if (is_waiting && started_ < count_ && running_.size() < room_) {
        // Their number doubles, so that a barrier of the whole grid takes few rounds.
        for (size_t i = 0; i < before && started_ < count_ && running_.size() < room_; ++i)
          start_block();
      } else {
        quiet_rounds_ = is_quiet ? quiet_rounds_ + 1 : 0;
        require_progress();
      }
    }
    return executed_;
  }

 private:
  // The card starts blocks in waves, in no fixed order within each.
  void start_block() {
    if (spare_.empty()) spare_.emplace_back(grid_);
    running_.splice(running_.end(), spare_, spare_.begin());
    const uint64_t wave = started_ / room_ * room_;
    const uint64_t mirrored = std::min(wave + room_, count_) - 1 - (started_ - wave);
    running_.back().start(machine_.settings.is_reversed ? mirrored : started_);
    ++started_;
    waited_ = quiet_rounds_ = 0;
  }

  void give_each_a_turn() {
    for (auto block = running_.begin(); block != running_.end();) {
      const int64_t executed = block->run();
      executed_ += executed;
      waited_ += executed;
      if (!(block++)->has_ended()) continue;
      spare_.splice(spare_.begin(), running_, std::prev(block));
      latest_end_ = Machine::Clock::now();
    }
  }

  // A state that comes back, with no change to memory in between, comes back for ever. It is looked
  // for after 2^k quiet rounds, so that the search takes a small share of the time.
  bool repeats() {
    constexpr uint64_t kLongestPeriod = 8;
    const uint64_t since = quiet_rounds_ - std::bit_floor(quiet_rounds_);
    if (quiet_rounds_ < 4 * kLongestPeriod || since > kLongestPeriod) return false;
    size_t state = 0;
    for (const Block& block : running_) {
      for (const Warp& warp : block.warps()) state = (31 * state) + warp.fingerprint();
    }
    if (since == 0) known_state_ = state;
    return since > 0 && state == known_state_;
  }

  void require_progress() {
    using Seconds = std::chrono::duration<double>;
    if (repeats()) report_hang("never ends");
    if (!running_.empty() && running_.front().executed() > kLongestBlock)
      report_hang(cat("has not ended after ", kLongestBlock / 1'000'000, " million instructions"));
    const Machine::Clock::time_point now = Machine::Clock::now();
    const double limit = machine_.settings.seconds;
    if (Seconds(now - machine_.start).count() < limit && grid_.history.now() < (1U << 31)) return;
    if (Seconds(now - latest_end_).count() > limit / 2 && !running_.empty())
      report_hang(cat("has not ended after ", std::round(limit * 10) / 10, " s"));
    throw Stopped(Fault::Kind::kTooSlow,
                  cat("emulation takes too long at this size: ", machine_.streams.current().name(),
                      " had done ", started_ - running_.size(), " of its ", count_, " blocks"));
  }

  [[noreturn]] void report_hang(const std::string& how) const {
    const Operation& operation = machine_.streams.current();
    std::string place;
    for (const Warp& warp : running_.front().warps()) {
      for (const Warp::Path& path : warp.paths()) {
        if (place.empty() || path.wait == Warp::Wait::kTurn) {
          place = cat(operation.thread_name(warp.clock().first_thread() + first_lane(path.lanes)),
                      " is in a loop at ", operation.kernel->line_of(path.next));
        }
        if (path.wait == Warp::Wait::kTurn) stop(place, how);
      }
    }
    stop(place, how);
  }

  [[noreturn]] void stop(const std::string& place, const std::string& how) const {
    const bool is_crowded = grid_.has_polled && started_ < count_;
    machine_.stop(
        Fault::Kind::kHang,
        cat(place, " that ", how,
            is_crowded ? cat(". It may be waiting for a block that cannot start: the card "
                             "holds ",
                             room_, " of the ", count_, " at a time")
                       : ""));
  }

  Grid& grid_;
  Machine& machine_;
  uint64_t count_;
  uint64_t room_;
  uint64_t started_ = 0;
  std::list<Block> running_;
  std::list<Block> spare_;
  int64_t executed_ = 0;
  int64_t waited_ = 0;  // instructions since a block began
  uint64_t quiet_rounds_ = 0;
  size_t known_state_ = 0;
  Machine::Clock::time_point latest_end_ = Machine::Clock::now();
};

// Whether the launch ends as it did at first, in about as many instructions.
bool replays_alike(Grid& grid, std::byte garbage, int64_t instructions) try {
  grid.journal.restore_start();
  grid.machine.memory.forget_accesses();
  grid.history = {};
  grid.replay_garbage = garbage;
  const int64_t most = (2 * instructions) + kLongestWait;
  return Scheduler(grid).run(most) <= most && !grid.has_certain_race &&
         grid.journal.is_result_unchanged();
} catch (const Stopped& stopped) {
  if (stopped.kind == Fault::Kind::kTooSlow) throw;
  return false;
}

// Only some of an address's readers are known at a time, so a replay may find more.
bool are_races_harmless(Grid& grid, int64_t instructions) {
  constexpr int kMostRounds = 8;
  for (int round = 0; round < kMostRounds; ++round) {
    const size_t known = grid.racing_reads.size();
    for (const uint8_t garbage : kGarbageBytes) {
      if (!replays_alike(grid, std::byte{garbage}, instructions)) return false;
      if (grid.racing_reads.size() > known) break;
    }
    if (grid.racing_reads.size() == known) return true;
  }
  return false;
}

}  // namespace

bool Grid::lies_beyond(int instruction, int barrier) {
  const auto [place, is_new] = beyond.try_emplace({instruction, barrier});
  if (is_new) {
    place->second = launch.kernel->can_reach(barrier, instruction) &&
                    !launch.kernel->can_reach(instruction, barrier);
  }
  return place->second;
}

void run_launch(Machine& machine, Launch& launch) {
  const DefaultRounding rounding;
  machine.streams.begin({launch.kernel, launch.grid, launch.block, launch.stream});
  machine.count_launch();
  Grid grid{machine, launch,
            Region{.name = "the kernel's parameters",
                   .address = kParameterWindow,
                   .size = launch.parameters.size(),
                   .data = launch.parameters.data(),
                   .is_read_only = true}};
  const size_t before = machine.report().faults.size();
  const int64_t instructions = Scheduler(grid).run();
  if (grid.racing_reads.size() == 0 || grid.has_certain_race) return;
  const size_t found = machine.report().faults.size();
  grid.journal.keep_result();
  try {
    machine.withdraw_races(are_races_harmless(grid, instructions) ? before : found);
  } catch (const Stopped&) {
    machine.withdraw_races(before);  // There was no time to tell.
    throw;
  }
  grid.journal.restore_result();
}

}  // namespace opcheck::emulator
