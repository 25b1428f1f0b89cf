#include "emulator/machine/order.h"

namespace opcheck::emulator {
namespace {

bool says(const History::Fact& fact, const Stamp& stamp) {
  return stamp.thread - fact.first < fact.threads && stamp.time < fact.time &&
         (fact.lanes & bit_of(static_cast<int>(stamp.thread % kWarpSize))) != 0;
}

}  // namespace

Event History::add(Event parent, const Fact& fact) {
  nodes_.push_back({fact, {parent, 0}, now_});
  return nodes_.size() - 1;
}

Event History::join(Event a, Event b) {
  if (a < b) std::swap(a, b);
  if (b == 0 || b == a || b == nodes_[a].parents[0] || b == nodes_[a].parents[1]) return a;
  nodes_.push_back({{}, {a, b}, now_});
  return nodes_.size() - 1;
}

// The search takes the newest events first, and stops at those that are older than the access.
bool History::covers(Event event, const Stamp& stamp) {
  if (says(nodes_[event].fact, stamp)) return true;
  if (event != search_.root) {
    search_ = {.root = event};
    search_.open.push(event);
  }
  const auto [first, last] = search_.by_warp.equal_range(stamp.thread / kWarpSize);
  bool is_found = std::any_of(first, last, [&](const auto& x) { return says(x.second, stamp); });
  while (!is_found && !search_.open.empty() && nodes_[search_.open.top()].created > stamp.time) {
    const Node& node = nodes_[search_.open.top()];
    search_.open.pop();
    for (ThreadNumber i = 0; i < node.fact.threads; i += kWarpSize)
      search_.by_warp.emplace((node.fact.first + i) / kWarpSize, node.fact);
    for (const Event parent : node.parents) {
      if (search_.seen.insert(parent).second) search_.open.push(parent);
    }
    is_found = says(node.fact, stamp);
  }
  return is_found;
}

bool WarpClock::follows_by_events(const Stamp& stamp, int lane) const {
  if (stamp.thread < streams_->operations().back().first_thread)
    return streams_->current_follows(streams_->operation_of(stamp.thread));
  return history_->covers(known_[lane].past, stamp);
}

void WarpClock::merge(Knowledge& into, const Knowledge& more) const {
  for (const auto part :
       {&Knowledge::past, &Knowledge::fenced_for_block, &Knowledge::fenced_for_all})
    into.*part = history_->join(into.*part, more.*part);
}

void WarpClock::pool(Mask lanes, Knowledge& pooled) const {
  Knowledge previous;
  for_lanes(knows_events_ ? lanes : 0, [&](int lane) {
    if (known_[lane] != previous) merge(pooled, previous = known_[lane]);
  });
}

void WarpClock::synchronise(Mask lanes, bool is_whole) {
  const Time time = history_->tick();
  if (is_whole) synchronised_ = time;
  if (is_whole && !knows_events_) return;
  Knowledge pooled;
  pool(lanes, pooled);
  if (!is_whole) pooled.past = history_->add(pooled.past, {first_, kWarpSize, lanes, time});
  for_lanes(lanes, [&](int lane) { known_[lane] = pooled; });
  knows_events_ = true;
}

void WarpClock::pass_barrier(const Knowledge& pooled) {
  synchronised_ = block_->synchronised;
  if (pooled == Knowledge{}) return;
  known_.fill(pooled);
  knows_events_ = true;
}

Event WarpClock::with_barriers(Event past) const {
  past = history_->add(past, {block_->first, block_->threads, kAllLanes, block_->synchronised});
  return history_->add(past, {first_, kWarpSize, kAllLanes, synchronised_});
}

void WarpClock::release(Mask lanes, Knowledge& pooled) {
  pool(lanes, pooled);
  const Time time = history_->tick();
  pooled.past = history_->add(with_barriers(pooled.past), {first_, kWarpSize, lanes, time});
}

void WarpClock::acquire(Mask lanes, const Knowledge& pooled) {
  Knowledge before;
  Knowledge after = pooled;
  for_lanes(lanes, [&](int lane) {
    if (known_[lane] != before) merge(after = pooled, before = known_[lane]);
    known_[lane] = after;
  });
  knows_events_ = true;
}

void WarpClock::fence(Mask lanes, Scope scope) {
  const Time time = history_->tick();
  const Event barriers = with_barriers(0);
  for_lanes(lanes, [&](int lane) {
    Knowledge& known = known_[lane];
    known.fenced_for_block = history_->add(history_->join(known.past, barriers),
                                           {first_, kWarpSize, bit_of(lane), time});
    if (scope == Scope::kDevice) known.fenced_for_all = known.fenced_for_block;
  });
  knows_events_ = true;
}

void WarpClock::signal(int lane, const std::byte* place, Scope scope, bool is_update) {
  if (!is_update) history_->signals.erase(place);
  const Knowledge& known = known_[lane];
  if (known.fenced_for_block == 0) return;
  History::Signal& signal = history_->signals[place];
  if (std::exchange(signal.block, block_->first) != block_->first) signal.to_block = 0;
  signal.to_block = history_->join(signal.to_block, known.fenced_for_block);
  if (scope == Scope::kDevice) signal.to_all = history_->join(signal.to_all, known.fenced_for_all);
}

// What a fence has made visible stays so, and the reader can pass it on without one of its own.
void WarpClock::observe(int lane, const std::byte* place) {
  const auto found = history_->signals.find(place);
  if (found == history_->signals.end()) return;
  const History::Signal& signal = found->second;
  const Event all =
      history_->join(signal.to_all, signal.block == block_->first ? signal.to_block : 0);
  merge(known_[lane], {all, all, signal.to_all});
  knows_events_ = true;
}

}  // namespace opcheck::emulator
