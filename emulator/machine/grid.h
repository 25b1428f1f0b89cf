// One launch of a kernel.
//
// Blocks run one after another. Only if one polls memory do more begin beside it, up to as many as
// the card holds at a time.
#pragma once

#include "emulator/machine/block.h"
#include "emulator/machine/replay.h"

namespace opcheck::emulator {

struct Launch {
  const Kernel* kernel = nullptr;
  Dim3 grid;
  Dim3 block;
  uint64_t shared_bytes = 0;  // dynamic
  StreamNumber stream = kDefaultStream;
  std::vector<std::byte> parameters;
  uint64_t workspace = 0;  // the address that a cooperative launch has for grid.sync()

  uint64_t resident_blocks() const {
    return uint64_t{card::kMultiprocessors} *
           card::blocks_per_multiprocessor(static_cast<int>(block.count()),
                                           kernel->hardware_registers,
                                           kernel->shared_bytes + shared_bytes);
  }
};

struct Grid {
  Machine& machine;
  const Launch& launch;
  Region parameters;
  History history;
  bool has_polled = false;
  std::map<std::pair<int, int>, bool> beyond;

  // See replay.h.
  Journal journal;
  RacingReads racing_reads;
  bool has_certain_race = false;
  std::optional<std::byte> replay_garbage;  // none in the first run

  // Whether the instruction can follow the barrier, and cannot lead back to it.
  bool lies_beyond(int instruction, int barrier);
};

// Throws Stopped. The launch must be within the card's limits.
void run_launch(Machine& machine, Launch& launch);

}  // namespace opcheck::emulator
