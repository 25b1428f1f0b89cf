// Asynchronous copies, and the mbarrier objects that can wait for them.
//
// A copy ends as late as it may: when a thread waits for it. Until then its bytes read as garbage.
#include "emulator/instructions/memory.h"

namespace opcheck::emulator {
namespace {

// A source that is shorter than the copy is padded with zeros, and its end must not be read.
void load_source(Warp& warp, Mask lanes, uint32_t bytes, const Lanes& addresses,
                 const Lanes& lengths, Payloads& values) {
  Mask whole = 0;
  for_lanes(lanes, [&](int lane) {
    const auto length = static_cast<uint32_t>(lengths[lane]);
    whole |= length >= bytes ? bit_of(lane) : 0;
    Lanes each{};
    Payloads byte;
    for (uint32_t i = 0; i < length && length < bytes; ++i) {
      each[lane] = addresses[lane] + i;
      load(warp, {Space::kGlobal, 1, bit_of(lane), each}, byte);
      values[lane][i] = byte[lane][0];
    }
  });
  load(warp, {Space::kGlobal, bytes, whole, addresses}, values);
}

Step start_copy(Decoder& s) {
  require(s.take("global") && s.take_space() == Space::kShared);
  const bool has_length = s.count() - take_cache_hints(s) > 3;
  const auto bytes = static_cast<uint32_t>(s.literal(2));
  require(bytes == 4 || bytes == 8 || bytes == 16);
  Register length = has_length ? s.source(3) : s.constant(bytes);
  // A predicate in that place says to ignore the source.
  if (has_length && s.symbols().is_predicate(s.operand(3).name, s.scope())) {
    const Register ignores = std::exchange(length, s.temporary());
    s.first(lanewise(length, [bytes](u64 x) { return (x & 1) != 0 ? 0 : bytes; }, ignores));
  }
  return [=, to = s.address(0), from = s.address(1)](Warp& warp, Mask lanes) {
    Payloads values{};
    load_source(warp, lanes, bytes, addresses_in(warp, from), warp.read(length), values);
    begin_copy(warp, {Space::kShared, bytes, lanes, addresses_in(warp, to)}, values);
  };
}

// Takes those of a lane's copies that are in the groups below this one.
std::vector<PendingCopy> take_copies(Warp& warp, int lane, uint64_t group) {
  std::vector<PendingCopy>& copies = warp.thread(lane).copies;
  const auto end = std::ranges::lower_bound(copies, group, {}, &PendingCopy::group);
  std::vector<PendingCopy> taken(copies.begin(), end);
  copies.erase(copies.begin(), end);
  for (const PendingCopy& each : taken) order_copy(warp, lane, each);
  return taken;
}

Step wait_for_copies(bool commits, uint64_t groups_left) {
  return [=](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      const uint64_t committed = warp.thread(lane).committed_groups += commits ? 1 : 0;
      if (committed > groups_left)
        std::ranges::for_each(take_copies(warp, lane, committed - groups_left), end_copy);
    });
  };
}

// Calls `action` with each lane and the barrier that its operand names.
template <class Action>
Step on_barrier(Decoder& s, size_t operand, Action action) {
  s.take_space();
  s.take_type({"b64"});
  return [=, address = s.address(operand), creates = s.take("init")](Warp& warp, Mask lanes) {
    const Lanes addresses = addresses_in(warp, address);
    auto& barriers = warp.block().memory_barriers;
    for_lanes(lanes, [&](int lane) {
      const auto offset = static_cast<uint32_t>(addresses[lane]);
      if (creates) barriers[offset] = {.created = warp.stamp(lane)};
      const auto found = barriers.find(offset);
      if (found == barriers.end() || !warp.clock().follows(found->second.created, lane))
        warp.stop(Fault::Kind::kBarrier, lane, "uses an mbarrier that may not be initialised yet");
      action(warp, lane, found->second);
    });
  };
}

// Gives the state for a later wait: the phase, and below it the count before this arrival.
u64 arrive_at(Warp& warp, int lane, MemoryBarrier& barrier, uint32_t count) {
  if (count > barrier.pending)
    warp.stop(Fault::Kind::kBarrier, lane, "is one arrival too many for an mbarrier");
  const u64 state = barrier.phase << 32 | barrier.pending;
  warp.clock().release(bit_of(lane), barrier.arrived);
  ++warp.machine().changes;
  barrier.pending -= count;
  if (barrier.pending > 0) return state;
  ++barrier.phase;
  barrier.pending = barrier.expected;
  barrier.completed = barrier.arrived;
  barrier.ended.insert(barrier.ended.end(), barrier.copies.begin(), barrier.copies.end());
  barrier.copies.clear();
  return state;
}

Step copy_instruction(Decoder& s) {
  require(s.take("async"));
  if (s.take("wait_all")) return wait_for_copies(true, 0);
  if (s.take("wait_group")) return wait_for_copies(false, s.literal(0));
  if (s.take("commit_group")) return wait_for_copies(true, ~u64{0});
  if (!s.take("mbarrier")) return start_copy(s);
  require(s.take("arrive"));
  return on_barrier(s, 0, [counts = s.take("noinc")](Warp& warp, int lane, MemoryBarrier& barrier) {
    std::ranges::copy(take_copies(warp, lane, ~u64{0}), std::back_inserter(barrier.copies));
    barrier.pending += counts ? 0 : 1;
    arrive_at(warp, lane, barrier, 1);
  });
}

Step test_phase(Decoder& s) {
  const auto test = [out = s.result(), given = s.source(2), is_parity = s.take("parity")](
                        Warp& warp, int lane, MemoryBarrier& barrier) {
    const u64 phase = warp.read(given)[lane] >> (is_parity ? 0 : 32);
    const bool has_ended = ((phase ^ barrier.phase) & 1) != 0;
    warp.write(out)[lane] = has_ended ? 1 : 0;
    if (!has_ended) return warp.poll();
    warp.clock().acquire(bit_of(lane), barrier.completed);
    std::ranges::for_each(std::exchange(barrier.ended, {}), end_copy);
  };
  return on_barrier(s, 1, test);
}

Step barrier_instruction(Decoder& s) {
  s.take_any({"acquire", "release"});
  s.take("cta");
  if (s.has("init")) {
    return on_barrier(s, 0, [count = s.source(1)](Warp& warp, int lane, MemoryBarrier& barrier) {
      barrier.expected = barrier.pending = warp.read(count)[lane];
    });
  }
  if (s.take("inval")) return on_barrier(s, 0, [](Warp&, int, MemoryBarrier&) {});
  if (s.take("test_wait")) return test_phase(s);
  if (s.take("pending_count") && s.take("b64")) return copying(s.result(), s.source(1));
  const bool drops = s.take_one({"arrive", "arrive_drop"}) == 1;
  s.take("noComplete");
  const Register count = s.count() > 2 ? s.source(2) : s.constant(1);
  return on_barrier(s, 1, [=, out = s.result()](Warp& warp, int lane, MemoryBarrier& barrier) {
    const auto arrivals = static_cast<uint32_t>(warp.read(count)[lane]);
    if (drops) barrier.expected -= arrivals;
    warp.write(out)[lane] = arrive_at(warp, lane, barrier, arrivals);
  });
}

}  // namespace

Opcodes copy_opcodes() { return {{"cp", copy_instruction}, {"mbarrier", barrier_instruction}}; }

}  // namespace opcheck::emulator
