// The warps of one block, with their shared memory and their barriers.
#pragma once

#include "emulator/machine/warp.h"

namespace opcheck::emulator {

struct Grid;

// One thread's part in a bar or barrier instruction.
struct Arrival {
  int barrier = 0;
  uint32_t threads = 0;  // that it waits for; 0 for the whole block
  bool waits = true;
  // __syncthreads(), which all threads must call at the same place.
  bool is_aligned = true;
  Mask votes = 0;
  // Gives the lanes the outcome of a vote: how many threads said yes, of how many.
  const std::function<void(Warp&, Mask, uint32_t yes, uint32_t all)>* finish = nullptr;
};

// An mbarrier object.
struct MemoryBarrier {
  Stamp created;
  uint32_t expected = 0;
  uint32_t pending = 0;
  uint64_t phase = 0;
  Knowledge arrived;                // in this phase
  Knowledge completed;              // in the earlier ones
  std::vector<PendingCopy> copies;  // that end with this phase
  std::vector<PendingCopy> ended;   // with an earlier one, for which no thread has waited yet
};

class Block {
 public:
  explicit Block(Grid& grid);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  // Begins anew, as the block with this number.
  void start(uint64_t number);
  // Gives each warp a turn, and returns the instructions executed. Throws Stopped at a deadlock.
  int64_t run();
  bool has_ended() const;
  int64_t executed() const { return executed_; }

  Grid& grid() const { return *grid_; }
  uint64_t number() const { return number_; }
  const std::vector<Warp>& warps() const { return warps_; }
  WarpClock clock_for(int warp) const;

  // Null unless one variable holds these bytes. The address is a generic one.
  Region* shared_at(uint64_t address, uint64_t bytes);
  std::string shared_place_of(uint64_t address) const;

  void arrive(Warp& warp, Mask lanes, const Arrival& arrival);
  // Those at which no thread is missing any more.
  void release_barriers();

  std::map<uint64_t, MemoryBarrier> memory_barriers;  // by address

 private:
  struct Barrier {
    std::vector<Mask> arrived;  // by warp
    uint32_t threads = 0;
    uint32_t yes = 0;
    uint32_t voters = 0;
    Knowledge released;  // unless it is for the whole block
    // The first thread to arrive, and its instruction.
    ThreadNumber first = 0;
    int instruction = 0;
    std::map<int, Arrival> votes;  // by instruction
  };

  bool is_complete(const Barrier& barrier) const;
  void release(int number);
  void require_same_place(const Barrier& barrier, Warp& warp, int lane) const;
  void require_none_went_past(const Barrier& barrier) const;
  [[noreturn]] void report_deadlock() const;
  std::string waiter_of(const Barrier& barrier) const;

  Grid* grid_;
  uint64_t number_ = 0;
  int64_t executed_ = 0;  // instructions, since it began
  BlockClock clock_;
  std::vector<Region> shared_;
  std::vector<Warp> warps_;
  std::array<Barrier, card::kBarriers> barriers_;
};

}  // namespace opcheck::emulator
