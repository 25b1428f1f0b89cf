#include "emulator/machine/access.h"

#include <cstring>

#include "emulator/machine/grid.h"
#include "ops/support/text.h"

namespace opcheck::emulator {
namespace {

// The lanes of one instruction mostly use one region, which is looked up once.
template <uint32_t kBytes>
class Accessor {
 public:
  Accessor(Warp& warp, const Access& access, bool writes)
      : warp_(warp),
        machine_(warp.machine()),
        grid_(warp.block().grid()),
        access_(access),
        stamp_(warp.stamp(0)) {
    stamp_.usage.writes = writes;
    stamp_.usage.is_blind = stamp_.usage.is_blind && writes;
  }

  void load(int lane, Payload& value) {
    locate(lane);
    fetch(value);
    if (!is_shared_by_threads()) return;
    const std::span<Cell> cells = region_->shadow.cells(offset_, kBytes);
    const auto is_simple = [&](Cell& cell) {
      return cell.read_after_barrier(
          warp_.clock(), lane,
          {first_thread_ + lane, stamp_.time, stamp_.instruction, stamp_.usage});
    };
    if (!is_usual_ || !std::ranges::all_of(cells, is_simple)) check_read(lane, cells, value);
  }

  [[gnu::noinline]] void check_read(int lane, std::span<Cell> cells, Payload& value) {
    const uint32_t width = kBytes >> std::countr_zero(cells.size());
    for (uint32_t i = 0, first = 0; i < cells.size(); ++i, first += width) {
      if (grid_.replay_garbage && spoil_if_racing(value, first, width)) [[unlikely]]
        continue;
      check(cells[i].read(warp_.clock(), lane, stamp_), first, width);
    }
    if (stamp_.usage.scope != Scope::kNone) warp_.clock().observe(lane, data());
  }

  void store(int lane, const Payload& value, ByteState state) {
    locate(lane);
    put(lane, value, state);
    if (stamp_.usage.scope != Scope::kNone)
      warp_.clock().signal(lane, data(), stamp_.usage.scope, false);
  }

  void update(int lane, const std::function<uint64_t(uint64_t, int)>& change) {
    locate(lane);
    Payload value{};
    fetch(value);
    auto words = std::bit_cast<std::array<uint64_t, 2>>(value);
    words[0] = change(words[0], lane);
    put(lane, std::bit_cast<Payload>(words), ByteState::kWritten);
    if (!stamp_.usage.is_blind) warp_.clock().observe(lane, data());
    warp_.clock().signal(lane, data(), stamp_.usage.scope, true);
  }

  PendingCopy pending() const { return {region_, offset_, kBytes, stamp_.instruction}; }

 private:
  using States = std::array<ByteState, kBytes>;

  static constexpr States all(ByteState state) {
    States states{};
    states.fill(state);
    return states;
  }

  std::byte* data() const { return region_->data + offset_; }
  bool is_shared_by_threads() const { return region_ != &local_ && !region_->is_read_only; }

  uint64_t generic_address(uint64_t address) const {
    switch (access_.space) {
      case Space::kShared: return kSharedWindow + static_cast<uint32_t>(address);
      case Space::kLocal: return kLocalWindow + static_cast<uint32_t>(address);
      case Space::kParam: return address >> 32 == 0 ? kLocalWindow + address : address;
      default: return address;
    }
  }

  void locate(int lane) {
    stamp_.thread = first_thread_ + lane;
    const uint64_t address = generic_address(access_.addresses[lane]);
    if (!is_shared_region_ || !region_->holds(address, kBytes)) find_region(lane, address);
    offset_ = address - region_->address;
    if (address % kBytes != 0) [[unlikely]]
      stop_misaligned(address);
  }

  [[noreturn]] void stop_misaligned(uint64_t address) {
    stop(Fault::Kind::kMisaligned,
         cat(place_of(address), ", an address that is no multiple of ", kBytes));
  }

  [[gnu::noinline]] void find_region(int lane, uint64_t address) {
    const bool is_global = access_.space == Space::kGlobal;
    const bool is_local = !is_global && is_in_window(address, kLocalWindow);
    const bool is_shared = !is_global && is_in_window(address, kSharedWindow);
    if (is_local) {
      Stack& stack = warp_.thread(lane).stack;
      local_.address = kLocalWindow + Stack::kBottom;
      local_.size = stack.bytes.size();
      local_.data = stack.bytes.data();
      local_.states = stack.states.data();
      region_ = &local_;
    } else if (is_shared) {
      region_ = warp_.block().shared_at(address, kBytes);
    } else if (is_in_window(address, kParameterWindow)) {
      region_ = &grid_.parameters;
    } else {
      region_ = machine_.region_at(address, kBytes);
    }
    if (region_ == nullptr) {
      stop(Fault::Kind::kOutOfBounds,
           is_shared ? warp_.block().shared_place_of(address) : machine_.memory.place_of(address));
    }
    if (!region_->holds(address, kBytes))
      stop(Fault::Kind::kOutOfBounds,
           cat(place_of(address), ", which has ", region_->size, " bytes"));
    if (stamp_.usage.writes && region_->is_read_only)
      stop(Fault::Kind::kOutOfBounds, place_of(address) + ", which is constant");
    is_shared_region_ = !is_local;
    stamp_.usage.is_volatile = is_shared && warp_.kernel().code[warp_.here()].usage.is_volatile;
  }

  std::string place_of(uint64_t address) {
    if (region_ == &local_) local_.name = "its local memory";
    return region_->place_of(address);
  }

  [[noreturn]] void stop(Fault::Kind kind, const std::string& place) const {
    machine_.stop(
        kind, machine_.deed_of(stamp_,
                               cat(kBytes, kBytes == 1 ? " byte at " : " bytes at ", place, ",")));
  }

  void check(const std::optional<Stamp>& rival, uint32_t first, uint32_t count) {
    if (rival) [[unlikely]]
      note_race(*rival, first, count);
  }

  // After a reduction, many threads may store its result in one place, each with other rounding
  // errors. A card lets one of them win. In global memory they must be lanes of one store.
  bool is_same_store(const Stamp& rival) const {
    if (!stamp_.usage.writes || rival.instruction != stamp_.instruction ||
        !warp_.clock().is_in_block(rival.thread))
      return false;
    const auto other = static_cast<int>(rival.thread % kWarpSize);
    return is_in_window(region_->address, kSharedWindow) ||
           (rival.time == stamp_.time && warp_.clock().is_in_warp(rival.thread) &&
            (access_.lanes & bit_of(other)) != 0 &&
            access_.addresses[other] == access_.addresses[stamp_.thread - first_thread_]);
  }

  // Only a plain read within one launch may turn out harmless.
  void note_race(const Stamp& rival, uint32_t first, uint32_t count) {
    if (is_same_store(rival))
      return machine_.note_collision(*region_, region_->address + offset_ + first, rival, stamp_);
    machine_.note_race(*region_, region_->address + offset_ + first, rival, stamp_);
    const auto& [read, write] = stamp_.usage.writes ? std::tie(rival, std::as_const(stamp_))
                                                    : std::tie(std::as_const(stamp_), rival);
    if (read.usage.writes || read.usage.scope != Scope::kNone ||
        rival.thread < machine_.streams.current().first_thread) {
      grid_.has_certain_race = true;
    } else if (!grid_.has_certain_race) {
      grid_.racing_reads.add(read.instruction, racing_place(first), count, write.thread);
    }
  }

  bool is_all(ByteState state) const {
    const States wanted = all(state);
    return std::memcmp(region_->states + offset_, wanted.data(), kBytes) == 0;
  }

  void fetch(Payload& value) {
    std::memcpy(value.data(), data(), kBytes);
    if (region_->states != nullptr && !is_all(ByteState::kWritten)) [[unlikely]]
      spoil(value);
  }

  void spoil(Payload& value) {
    for (uint32_t i = 0; i < kBytes; ++i) {
      const ByteState state = region_->states[offset_ + i];
      if (state == ByteState::kWritten) continue;
      value[i] = std::byte{machine_.settings.garbage};
      Stamp read = stamp_;
      read.usage.writes = false;
      machine_.note_garbage(read, [&] {
        return cat(place_of(region_->address + offset_ + i), ", which ",
                   state == ByteState::kInFlight ? "an asynchronous copy has not yet filled,"
                                                 : "nothing has written,");
      });
    }
  }

  uint64_t racing_place(uint32_t byte) const {
    return RacingReads::place_of(region_->address + offset_ + byte, warp_.clock().first_of_block());
  }

  bool spoil_if_racing(Payload& value, uint32_t first, uint32_t count) const {
    bool is_spoiled = false;
    for (uint32_t i = first; i < first + count; ++i) {
      if (!grid_.racing_reads.has(stamp_, racing_place(i))) continue;
      value[i] = *grid_.replay_garbage;
      is_spoiled = true;
    }
    return is_spoiled;
  }

  bool changes(const Payload& value, uint32_t first, uint32_t count) const {
    bool differs = false;
    for (uint32_t i = first; i < first + count; ++i) {
      differs =
          differs || data()[i] != value[i] ||
          (region_->states != nullptr && region_->states[offset_ + i] == ByteState::kUnwritten);
    }
    return differs;
  }

  void put(int lane, const Payload& value, ByteState state) {
    if (is_shared_by_threads()) {
      const std::span<Cell> cells = region_->shadow.cells(offset_, kBytes);
      const auto width = static_cast<uint32_t>(kBytes >> std::countr_zero(cells.size()));
      for (uint32_t i = 0; i < cells.size(); ++i)
        check(cells[i].write(warp_.clock(), lane, stamp_, changes(value, i * width, width)),
              i * width, width);
      if (!is_in_window(region_->address, kSharedWindow))
        grid_.journal.note_write(*region_, offset_);
    }
    machine_.changes += std::memcmp(data(), value.data(), kBytes) != 0 ? 1 : 0;
    std::memcpy(data(), value.data(), kBytes);
    if (region_->states != nullptr) std::fill_n(region_->states + offset_, kBytes, state);
  }

  Warp& warp_;
  Machine& machine_;
  Grid& grid_;
  const Access& access_;
  Stamp stamp_;
  ThreadNumber first_thread_ = stamp_.thread;
  bool is_usual_ = stamp_.usage.scope == Scope::kNone && !grid_.replay_garbage;
  Region local_;
  Region* region_ = nullptr;
  bool is_shared_region_ = false;  // the next lane may use it too
  uint64_t offset_ = 0;
};

// Calls `action(accessor, lane)` for each lane.
template <class Action>
void for_each_lane(Warp& warp, const Access& access, bool writes, const Action& action) {
  const bool is_reversed = writes && warp.machine().settings.is_reversed;
  const auto run = [&]<uint32_t kBytes>() {
    Accessor<kBytes> accessor(warp, access, writes);
    for (Mask left = access.lanes; left != 0;) {
      const int lane = is_reversed ? kWarpSize - 1 - std::countl_zero(left) : first_lane(left);
      left &= ~bit_of(lane);
      action(accessor, lane);
    }
  };
  if (access.space != Space::kParam && access.space != Space::kLocal)
    warp.note_access(access.lanes);
  switch (access.bytes) {
    case 1: return run.template operator()<1>();
    case 2: return run.template operator()<2>();
    case 4: return run.template operator()<4>();
    case 8: return run.template operator()<8>();
    default: return run.template operator()<16>();
  }
}

}  // namespace

void load(Warp& warp, const Access& access, Payloads& values) {
  for_each_lane(warp, access, false,
                [&](auto& accessor, int lane) { accessor.load(lane, values[lane]); });
}

void store(Warp& warp, const Access& access, const Payloads& values) {
  for_each_lane(warp, access, true, [&](auto& accessor, int lane) {
    accessor.store(lane, values[lane], ByteState::kWritten);
  });
}

void update(Warp& warp, const Access& access,
            const std::function<uint64_t(uint64_t, int)>& change) {
  for_each_lane(warp, access, true,
                [&](auto& accessor, int lane) { accessor.update(lane, change); });
}

void begin_copy(Warp& warp, const Access& access, const Payloads& values) {
  for_each_lane(warp, access, true, [&](auto& accessor, int lane) {
    accessor.store(lane, values[lane], ByteState::kInFlight);
    Warp::Thread& thread = warp.thread(lane);
    thread.copies.emplace_back(accessor.pending()).group = thread.committed_groups;
  });
}

void order_copy(Warp& warp, int lane, const PendingCopy& copy) {
  Stamp stamp = warp.stamp(lane);
  stamp.instruction = copy.instruction;
  stamp.usage = Usage{.writes = true};
  for (Cell& cell : copy.region->shadow.cells(copy.offset, copy.bytes))
    cell.prolong(warp.clock(), lane, stamp);
}

void end_copy(const PendingCopy& copy) {
  std::fill_n(copy.region->states + copy.offset, copy.bytes, ByteState::kWritten);
}

std::byte* access_from_host(Machine& machine, uint64_t address, uint64_t bytes, bool writes) {
  const ThreadNumber thread = machine.streams.current().first_thread;
  const Stamp stamp{.thread = thread, .usage = {.writes = writes}};
  Region* region = machine.region_at(address, bytes);
  if (region == nullptr) {
    machine.stop(
        Fault::Kind::kOutOfBounds,
        machine.deed_of(stamp, cat(bytes, " bytes at ", machine.memory.place_of(address))));
  }
  History history;
  const BlockClock block{thread, kWarpSize};
  const WarpClock clock(history, machine.streams, block, thread);
  const uint64_t first = address - region->address;
  for (uint64_t at = first; at < first + bytes;) {
    const uint64_t fits =
        std::bit_floor(std::min<uint64_t>(first + bytes - at, Shadow::kWidestAccess));
    const uint32_t width = 1U << std::countr_zero(at | fits);
    for (Cell& cell : region->shadow.cells(at, width)) {
      if (const auto rival =
              writes ? cell.write(clock, 0, stamp, true) : cell.read(clock, 0, stamp))
        machine.note_race(*region, region->address + at, *rival, stamp);
    }
    at += width;
  }
  for (uint64_t at = first; at < first + bytes && region->states != nullptr; ++at) {
    if (writes) region->states[at] = ByteState::kWritten;
    if (region->states[at] == ByteState::kWritten) continue;
    region->data[at] = std::byte{machine.settings.garbage};
    machine.note_garbage(stamp, [&] {
      return region->place_of(region->address + at) + ", which nothing has written";
    });
  }
  return region->data + first;
}

}  // namespace opcheck::emulator
