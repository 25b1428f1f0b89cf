// Which accesses of one launch happen before which others.
//
// One counter, the time, goes up at each synchronisation, and every access is stamped with it. A
// barrier of a whole block or a whole warp only notes its time: what its threads did before that
// time happens before all that they do next. Every other synchronisation (a part of a warp, a named
// barrier, a fence and an atomic) passes on an event. An event says that some threads' accesses
// before some time lie in the past, and so does all that its parents say.
#pragma once

#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "emulator/machine/streams.h"

namespace opcheck::emulator {

using Time = uint32_t;
using Event = uint32_t;  // 0 says nothing

// One access.
struct Stamp {
  ThreadNumber thread = 0;  // 0 for none
  Time time = 0;
  uint32_t instruction : 24 = 0;
  Usage usage;
};

class History {
 public:
  // These lanes of each of some warps in a row, before a time.
  struct Fact {
    ThreadNumber first = 0;
    ThreadNumber threads = 0;
    Mask lanes = 0;
    Time time = 0;
  };

  // What the atomic writes to one address pass on to its atomic readers.
  struct Signal {
    Event to_all = 0;
    Event to_block = 0;
    ThreadNumber block = 0;
  };

  Time now() const { return now_; }
  Time tick() { return ++now_; }

  Event add(Event parent, const Fact& fact);
  Event join(Event a, Event b);
  bool covers(Event event, const Stamp& stamp);

  std::unordered_map<const std::byte*, Signal> signals;

 private:
  struct Node {
    Fact fact;
    std::array<Event, 2> parents{};
    Time created = 0;
  };

  // A search through the ancestors of one event, which the next question goes on with.
  struct Search {
    Event root = 0;
    std::priority_queue<Event> open;
    std::unordered_set<Event> seen;
    std::unordered_multimap<ThreadNumber, Fact> by_warp;
  };

  Time now_ = 1;
  std::vector<Node> nodes_{1};
  Search search_;
};

struct BlockClock {
  ThreadNumber first = 0;
  ThreadNumber threads = 0;
  Time synchronised = 0;
};

// What one thread knows beyond the times of its warp's and its block's latest barriers.
struct Knowledge {
  Event past = 0;
  // The part of the past that a fence has made ready to be passed on by an atomic write.
  Event fenced_for_block = 0;
  Event fenced_for_all = 0;

  bool operator==(const Knowledge&) const = default;
};

class WarpClock {
 public:
  WarpClock(History& history, const Streams& streams, const BlockClock& block, ThreadNumber first)
      : history_(&history), streams_(&streams), block_(&block), first_(first) {}

  ThreadNumber first_thread() const { return first_; }
  ThreadNumber first_of_block() const { return block_->first; }
  Time now() const { return history_->now(); }
  bool is_in_warp(ThreadNumber thread) const { return thread - first_ < kWarpSize; }
  bool is_in_block(ThreadNumber thread) const { return thread - block_->first < block_->threads; }

  // How far an access lies from this lane, as far as whole barriers tell: 0 if it is in its past,
  // else 1 in the same warp, 2 in the same block and 3 in another.
  int distance(const Stamp& stamp, int lane) const {
    if (is_in_warp(stamp.thread))
      return stamp.thread == first_ + lane || stamp.time < synchronised_ ? 0 : 1;
    if (is_in_block(stamp.thread)) return stamp.time < block_->synchronised ? 0 : 2;
    return stamp.thread < streams_->settled() ? 0 : 3;
  }

  bool follows(const Stamp& stamp, int lane) const {
    return distance(stamp, lane) == 0 || follows_by_events(stamp, lane);
  }

  // These lanes meet. `is_whole` if no others are left in the warp.
  void synchronise(Mask lanes, bool is_whole);
  // For a barrier of the whole block: first `pool` on each warp, and then `pass_barrier`.
  void pool(Mask lanes, Knowledge& pooled) const;
  void pass_barrier(const Knowledge& pooled);
  // For any other barrier.
  void release(Mask lanes, Knowledge& pooled);
  void acquire(Mask lanes, const Knowledge& pooled);

  void fence(Mask lanes, Scope scope);
  // An atomic write. One that also reads passes on the signals of the writes before it.
  void signal(int lane, const std::byte* place, Scope scope, bool is_update);
  // An atomic read. It needs no fence after it, as in NVIDIA's own examples.
  void observe(int lane, const std::byte* place);

 private:
  bool follows_by_events(const Stamp& stamp, int lane) const;
  void merge(Knowledge& into, const Knowledge& more) const;
  Event with_barriers(Event past) const;

  History* history_;
  const Streams* streams_;
  const BlockClock* block_;
  ThreadNumber first_;
  Time synchronised_ = 0;
  bool knows_events_ = false;
  std::array<Knowledge, kWarpSize> known_{};
};

}  // namespace opcheck::emulator
