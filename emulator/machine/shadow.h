// The accesses that each part of a region has had, against which the next is checked for a race.
//
// Two accesses race if one of them writes, neither happens before the other, and they are not both
// atomic. A write of the value that is already there races with nothing: compilers and people often
// let several threads store one value.
#pragma once

#include <span>

#include "emulator/machine/order.h"

namespace opcheck::emulator {

class Cell {
 public:
  // These record an access, and return the earlier one that it races with, if there is one.
  std::optional<Stamp> read(const WarpClock& clock, int lane, const Stamp& stamp);
  std::optional<Stamp> write(const WarpClock& clock, int lane, const Stamp& stamp, bool changes);
  // Most reads are plain, and a whole barrier lies between them and the latest write. This records
  // such a read quickly, and returns false for any other.
  bool read_after_barrier(const WarpClock& clock, int lane, const Stamp& plain_read) {
    if (clock.distance(write_, lane) != 0 || since_[0].usage.writes || since_[1].usage.writes)
      return false;
    remember(clock, lane, plain_read);
    return true;
  }
  // The latest write ends only now.
  void prolong(const WarpClock& clock, int lane, const Stamp& stamp);

 private:
  bool follows_write(const WarpClock& clock, int lane) const;
  void remember(const WarpClock& clock, int lane, const Stamp& stamp) {
    if (clock.distance(since_[0], lane) > clock.distance(since_[1], lane)) since_[1] = since_[0];
    since_[0] = stamp;
  }
  void forget_atomic_writes(const WarpClock& clock, bool keeps_own_warp);

  Stamp write_;     // the latest plain one
  Mask twins_ = 0;  // other lanes of its warp that wrote the same value
  // Two of the accesses since then: the latest, and the one that lies farthest from it. No single
  // thread follows both unless a barrier has ordered all the others too.
  std::array<Stamp, 2> since_;
};

class Shadow {
 public:
  static constexpr int kWidestAccess = 16;

  // The cells of an aligned access. A page's cells are as wide as the narrowest access to it.
  std::span<Cell> cells(uint64_t offset, uint32_t bytes) {
    const uint64_t number = offset / kPageBytes;
    if (number >= pages_.size() || bytes >> pages_[number].log_width == 0) refine(number, bytes);
    Page& page = pages_[number];
    return {&page.cells[offset % kPageBytes >> page.log_width], bytes >> page.log_width};
  }

  void clear() { pages_.clear(); }

 private:
  static constexpr int kLogPageBytes = 9;
  static constexpr uint64_t kPageBytes = 1 << kLogPageBytes;

  struct Page {
    int log_width = kLogPageBytes;
    std::vector<Cell> cells;
  };

  void refine(uint64_t number, uint32_t bytes);

  std::vector<Page> pages_;
};

}  // namespace opcheck::emulator
