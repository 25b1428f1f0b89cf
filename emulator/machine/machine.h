// The state of the card that outlasts a launch, and the faults that have been found on it.
#pragma once

#include <chrono>
#include <set>

#include "emulator/machine/memory.h"
#include "emulator/report.h"

namespace opcheck::emulator {

class Machine {
 public:
  using Clock = std::chrono::steady_clock;

  Memory memory;
  Streams streams;
  Settings settings;
  Clock::time_point start = Clock::now();
  // What an operation must follow to find the lent tensors ready.
  StreamClock lent_ready;
  // It goes up with every write that changes a byte.
  uint64_t changes = 0;
  uint64_t ticks = 0;  // of the clocks that kernels read

  uint64_t garbage() const { return settings.garbage * (~uint64_t{0} / 0xFF); }

  // A region for the current operation, or null. Throws Stopped if it comes too early for it.
  Region* region_at(uint64_t address, uint64_t bytes);

  // "thread 3 of block 0 reads at k.cu:12", and with `place` after the verb.
  std::string deed_of(const Stamp& stamp, const std::string& place = "") const;
  // Begins the text with the current operation's name.
  [[noreturn]] void stop(Fault::Kind kind, const std::string& text) const;
  void note_race(const Region& region, uint64_t address, const Stamp& earlier, const Stamp& later);
  // Leaves only the first so many faults.
  void withdraw_races(size_t kept);
  void note_collision(const Region& region, uint64_t address, const Stamp& earlier,
                      const Stamp& later);
  void note_garbage(const Stamp& stamp, const std::function<std::string()>& source);
  // One that stops a kernel. Only the first counts.
  void note(Fault fault);
  void count_launch() { ++report_.launches; }

  bool has_stopped() const { return has_stopped_; }
  const Report& report() const { return report_; }
  Report take_report();

 private:
  static constexpr size_t kMostOfAKind = 3;
  using Places = std::set<std::tuple<const Kernel*, uint64_t, uint64_t>>;  // with their lines

  bool is_new(Places& places, const Stamp& stamp);

  Report report_;
  bool has_stopped_ = false;
  Places races_;  // each by its later access
  Places collisions_;
  Places garbage_reads_;
};

}  // namespace opcheck::emulator
