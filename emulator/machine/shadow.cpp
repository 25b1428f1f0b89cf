#include "emulator/machine/shadow.h"

namespace opcheck::emulator {
namespace {

bool is_atomic(const Stamp& stamp) { return stamp.usage.scope != Scope::kNone; }
bool is_atomic_write(const Stamp& stamp) { return is_atomic(stamp) && stamp.usage.writes; }

bool may_overlap(const WarpClock& clock, const Stamp& earlier, const Stamp& later) {
  const Usage a = earlier.usage;
  const Usage b = later.usage;
  if (!is_atomic(earlier) || !is_atomic(later)) return a.tolerates_stale && b.tolerates_stale;
  if (a.is_volatile && b.is_volatile && clock.is_in_warp(earlier.thread)) return false;
  return (a.scope == Scope::kDevice && b.scope == Scope::kDevice) ||
         clock.is_in_block(earlier.thread);
}

bool races(const WarpClock& clock, int lane, const Stamp& earlier, const Stamp& later) {
  return !may_overlap(clock, earlier, later) && !clock.follows(earlier, lane);
}

}  // namespace

bool Cell::follows_write(const WarpClock& clock, int lane) const {
  if (clock.follows(write_, lane)) return true;
  bool follows_twin = false;
  Stamp twin = write_;
  for_lanes(twins_, [&](int other) {
    twin.thread = (write_.thread / kWarpSize * kWarpSize) + other;
    follows_twin = follows_twin || clock.follows(twin, lane);
  });
  return follows_twin;
}

// A thread that has seen the value of some atomic writes comes after them.
void Cell::forget_atomic_writes(const WarpClock& clock, bool keeps_own_warp) {
  for (Stamp& earlier : since_) {
    if (is_atomic_write(earlier) && !(keeps_own_warp && clock.is_in_warp(earlier.thread)))
      earlier = Stamp();
  }
}

std::optional<Stamp> Cell::read(const WarpClock& clock, int lane, const Stamp& stamp) {
  if (!follows_write(clock, lane)) return write_;
  for (const Stamp& earlier : since_) {
    if (is_atomic_write(earlier) && races(clock, lane, earlier, stamp)) return earlier;
  }
  if (is_atomic(stamp)) forget_atomic_writes(clock, stamp.usage.is_volatile);
  if (!is_atomic(stamp) || stamp.usage.is_volatile) remember(clock, lane, stamp);
  return std::nullopt;
}

std::optional<Stamp> Cell::write(const WarpClock& clock, int lane, const Stamp& stamp,
                                 bool changes) {
  if (!changes && stamp.usage.is_volatile) return std::nullopt;
  // A later write that does change the value must still follow this one.
  if (!changes && !is_atomic(stamp) && std::ranges::none_of(since_, is_atomic_write)) {
    if (follows_write(clock, lane)) {
      remember(clock, lane, stamp);
    } else {
      remember(clock, lane, write_);
      prolong(clock, lane, stamp);
    }
    return std::nullopt;
  }
  std::optional<Stamp> rival;
  for (const Stamp& earlier : since_) {
    if (races(clock, lane, earlier, stamp)) rival = earlier;
  }
  if (!clock.follows(write_, lane)) rival = write_;
  if (is_atomic(stamp)) {
    if (!stamp.usage.is_blind) forget_atomic_writes(clock, false);
    remember(clock, lane, stamp);
  } else {
    *this = Cell();
    write_ = stamp;
  }
  return rival;
}

void Cell::prolong(const WarpClock& clock, int lane, const Stamp& stamp) {
  const bool has_twin = clock.distance(write_, lane) == 1;
  twins_ = has_twin ? twins_ | bit_of(static_cast<int>(write_.thread % kWarpSize)) : 0;
  write_ = stamp;
}

void Shadow::refine(uint64_t number, uint32_t bytes) {
  if (number >= pages_.size()) pages_.resize(number + 1);
  Page& page = pages_[number];
  const int log_width = std::countr_zero(bytes);
  std::vector<Cell> finer(kPageBytes >> log_width);
  for (size_t i = 0; i < finer.size() && !page.cells.empty(); ++i)
    finer[i] = page.cells[i >> (page.log_width - log_width)];
  page = {log_width, std::move(finer)};
}

}  // namespace opcheck::emulator
