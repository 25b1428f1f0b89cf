#include "emulator/machine/machine.h"

#include "ops/support/text.h"

namespace opcheck::emulator {

Region* Machine::region_at(uint64_t address, uint64_t bytes) {
  Region* region = memory.find(address, bytes);
  if (region == nullptr || !region->is_lent) return region;
  Operation& operation = streams.current();
  operation.uses_lent = true;
  if (streams.current_follows(lent_ready)) return region;
  throw Stopped(
      Fault::Kind::kStream,
      cat(operation.name(), " runs on ",
          operation.stream == kDefaultStream ? "the default stream" : "another stream",
          " and does not wait for the call's stream, so ", region->name, " may not be ready"));
}

std::string Machine::deed_of(const Stamp& stamp, const std::string& place) const {
  const Operation& operation = streams.operation_of(stamp.thread);
  const bool is_atomic = stamp.usage.scope != Scope::kNone && !stamp.usage.is_volatile;
  const std::string deed =
      cat(is_atomic ? " atomically" : "", stamp.usage.writes ? " writes" : " reads",
          place.empty() ? "" : " ", place);
  const bool is_current = &operation == &streams.operations().back();
  if (operation.kernel == nullptr) return (is_current ? "it" : operation.name()) + deed;
  return cat(operation.thread_name(stamp.thread), is_current ? "" : " of " + operation.name(), deed,
             " at ", operation.kernel->line_of(stamp.instruction));
}

void Machine::stop(Fault::Kind kind, const std::string& text) const {
  throw Stopped(kind, cat("in ", streams.operations().back().name(), ", ", text));
}

// An unrolled loop has many instructions for one line.
bool Machine::is_new(Places& places, const Stamp& stamp) {
  const Kernel* kernel = streams.current().kernel;
  const ptx::Location location =
      kernel != nullptr ? kernel->code[stamp.instruction].statement->location : ptx::Location();
  return places.size() < kMostOfAKind &&
         places.insert({kernel, location.own.line, location.outermost.line}).second;
}

void Machine::note_race(const Region& region, uint64_t address, const Stamp& earlier,
                        const Stamp& later) {
  if (!is_new(races_, later)) return;
  const Operation& operation = streams.current();
  const auto block_of = [&](const Stamp& stamp) {
    return (stamp.thread - operation.first_thread) / operation.threads_per_block();
  };
  const char* lacking = "No barrier orders the two";
  if (earlier.thread < operation.first_thread) {
    lacking = "They run on streams that do not wait for each other";
  } else if (block_of(earlier) != block_of(later)) {
    lacking = "No __threadfence and atomic order the two blocks";
  } else if (earlier.thread / kWarpSize == later.thread / kWarpSize) {
    lacking =
        "No __syncwarp or barrier orders the two, and a warp's threads need not run in lockstep";
  }
  const std::string text =
      cat("a race in ", operation.name(), ": ", deed_of(earlier, region.place_of(address)),
          ", and ", deed_of(later, "it"), ". ", lacking);
  report_.faults.push_back({Fault::Kind::kRace, text});
}

void Machine::note_collision(const Region& region, uint64_t address, const Stamp& earlier,
                             const Stamp& later) {
  if (!is_new(collisions_, later)) return;
  const Operation& operation = streams.current();
  report_.suspicions.push_back(
      {Fault::Kind::kRace,
       cat("a race in ", operation.name(), ": ", deed_of(earlier, region.place_of(address)),
           ", and ", operation.thread_name(later.thread),
           " writes another value there with the same store")});
}

void Machine::withdraw_races(size_t kept) {
  report_.faults.resize(kept);
  if (kept == 0) races_.clear();
}

void Machine::note_garbage(const Stamp& stamp, const std::function<std::string()>& source) {
  const Operation& operation = streams.current();
  if (!is_new(garbage_reads_, stamp)) return;
  report_.suspicions.push_back(
      {Fault::Kind::kUninitialised, cat("in ", operation.name(), ", ", deed_of(stamp, source()))});
}

// A missed barrier explains the races that came of it. Any other fault may come of a race.
void Machine::note(Fault fault) {
  if (std::exchange(has_stopped_, true)) return;
  const auto place =
      fault.kind == Fault::Kind::kBarrier ? report_.faults.begin() : report_.faults.end();
  report_.faults.insert(place, std::move(fault));
}

Report Machine::take_report() {
  has_stopped_ = false;
  races_.clear();
  collisions_.clear();
  garbage_reads_.clear();
  return std::exchange(report_, {});
}

}  // namespace opcheck::emulator
