#include "emulator/machine/warp.h"

#include "emulator/machine/grid.h"
#include "ops/support/text.h"

namespace opcheck::emulator {
namespace {

constexpr int64_t kTimeSlice = 1 << 16;  // in instructions
constexpr uint64_t kFrameAlignment = 64;

Lanes garbage_of(const Machine& machine) {
  Lanes lanes;
  lanes.fill(machine.garbage());
  return lanes;
}

}  // namespace

uint64_t Stack::push(uint64_t frame_bytes) {
  const uint64_t start = (bytes.size() + kFrameAlignment - 1) / kFrameAlignment * kFrameAlignment;
  shrink(start + frame_bytes);
  return kBottom + start;
}

void Stack::shrink(size_t top) {
  bytes.resize(top);
  states.resize(top);
}

Warp::Warp(Block& block, int number)
    : block_(&block),
      machine_(&block.grid().machine),
      kernel_(block.grid().launch.kernel),
      number_(number),
      clock_(block.clock_for(number)),
      registers_(kernel_->registers, garbage_of(*machine_)) {}

void Warp::start() {
  const uint64_t threads = block_->grid().launch.block.count() - (uint64_t{kWarpSize} * number_);
  alive_ = threads >= kWarpSize ? kAllLanes : bit_of(static_cast<int>(threads)) - 1;
  paths_ = {{kernel_->own().entry, alive_}};
  clock_ = block_->clock_for(number_);
  latest_accesses_.fill(-1);
  for (const Register each : kernel_->unset_registers) write(each) = garbage_of(*machine_);
  for_lanes(alive_, [&](int lane) {
    Thread& own = threads_[lane];
    own.copies.clear();
    own.stack.calls.clear();
    own.stack.shrink(0);
    write(kernel_->own().frame)[lane] = own.stack.push(kernel_->own().frame_bytes);
  });
}

Mask Warp::where(Register predicate) const {
  const Lanes& values = read(predicate);
  uint64_t lanes = 0;
  for (uint64_t lane = 0; lane < kWarpSize; ++lane) lanes |= (values[lane] & 1) << lane;
  return static_cast<Mask>(lanes);
}

Stamp Warp::stamp(int lane) const {
  return {clock_.first_thread() + lane, clock_.now(), static_cast<uint32_t>(here_),
          kernel_->code[here_].usage};
}

void Warp::stop(Fault::Kind kind, int lane, const std::string& deed) const {
  machine_->stop(kind, cat(machine_->streams.current().thread_name(clock_.first_thread() + lane),
                           " ", deed, " at ", kernel_->line_of(here_)));
}

bool Warp::take_next_path() {
  const auto rank_of = [&](const Path& path) {
    return path.wait == Wait::kNone ? kernel_->code[path.next].rank
                                    : std::numeric_limits<int>::max();
  };
  const auto first = std::ranges::min_element(paths_, {}, rank_of);
  if (first == paths_.end() || first->wait != Wait::kNone) return false;
  current_ = *first;
  rank_limit_ = std::numeric_limits<int>::max();
  std::erase_if(paths_, [&](const Path& path) {
    const bool joins = path.wait == Wait::kNone && path.next == current_.next;
    if (joins) current_.lanes |= path.lanes;
    if (!joins) rank_limit_ = std::min(rank_limit_, rank_of(path));
    return joins;
  });
  return true;
}

int64_t Warp::run() {
  executed_ = 0;
  for (Path& path : paths_) {
    if (path.wait == Wait::kTurn) path.wait = Wait::kNone;
  }
  const Instruction* code = kernel_->code.data();
  while (executed_ < 2 * kTimeSlice && take_next_path()) {
    do {
      here_ = current_.next++;
      const Instruction& instruction = code[here_];
      Mask lanes = current_.lanes;
      if (instruction.guard)
        lanes &= where(*instruction.guard) ^ (instruction.is_guard_negated ? kAllLanes : 0);
      if (lanes != 0) instruction.step(*this, lanes);
      ++executed_;
    } while (current_.lanes != 0 && code[current_.next].rank < rank_limit_);
    if (current_.lanes != 0) paths_.push_back(current_);
  }
  return executed_;
}

void Warp::divert(Path path) {
  current_.lanes &= ~path.lanes;
  paths_.push_back(path);
  rank_limit_ = -1;
}

// A loop gives others a turn if it has run for long, or if it polls and nothing has changed.
void Warp::jump(Mask lanes, int target) {
  bool yields = false;
  if (target <= here_) {
    const bool is_spinning =
        std::exchange(has_polled_, false) &&
        std::exchange(changes_at_poll_, machine_->changes) == machine_->changes;
    yields = is_spinning || executed_ >= kTimeSlice;
  }
  if (lanes == current_.lanes && !yields) {
    current_.next = target;
  } else {
    divert({target, lanes, yields ? Wait::kTurn : Wait::kNone});
  }
}

void Warp::poll() { has_polled_ = block_->grid().has_polled = true; }

void Warp::note_access(Mask lanes) {
  for (int lane = 0; lane < kWarpSize; ++lane)
    latest_accesses_[lane] = (lanes >> lane & 1) != 0 ? here_ : latest_accesses_[lane];
}

// Threads that have ended count as having arrived, wherever others wait for them.
void Warp::exit(Mask lanes) {
  current_.lanes &= ~lanes;
  alive_ &= ~lanes;
  complete_meetings();
  block_->release_barriers();
}

void Warp::meet(Mask lanes, const Collective& collective) {
  const Lanes& members = read(collective.members);
  const auto common = static_cast<Mask>(members[first_lane(lanes)]);
  Mask differences = 0;
  for (int lane = 0; lane < kWarpSize; ++lane)
    differences |= (lanes >> lane & 1) != 0 ? static_cast<Mask>(members[lane]) ^ common : 0;
  if (differences == 0 && (common & alive_) == lanes) {
    clock_.synchronise(lanes, lanes == alive_);
    const Lanes offers = read(collective.offered);
    return collective.finish(*this, lanes, lanes, offers);
  }
  for_lanes(lanes, [&](int lane) {
    awaited_[lane] = static_cast<Mask>(members[lane]);
    offers_[lane] = read(collective.offered)[lane];
    if ((awaited_[lane] & bit_of(lane)) == 0)
      stop(Fault::Kind::kBarrier, lane, cat("is not in the mask of its own ", collective.kind));
  });
  divert({current_.next, lanes, Wait::kLanes, &collective});
  complete_meetings();
}

void Warp::complete_meetings() {
  Mask unseen = 0;
  std::array<std::string_view, kWarpSize> kinds;
  for (const Path& path : paths_) {
    if (path.wait != Wait::kLanes) continue;
    unseen |= path.lanes;
    for_lanes(path.lanes, [&](int lane) { kinds[lane] = path.collective->kind; });
  }
  while (unseen != 0) {
    const int first = first_lane(unseen);
    Mask group = 0;
    for_lanes(unseen, [&](int lane) {
      if (awaited_[lane] == awaited_[first] && kinds[lane] == kinds[first]) group |= bit_of(lane);
    });
    unseen &= ~group;
    if (group != (awaited_[first] & alive_)) continue;
    clock_.synchronise(group, group == alive_);
    const int own = here_;
    for (size_t i = paths_.size(); i-- > 0;) {
      const Path path = paths_[i];
      if ((path.lanes & group) == 0) continue;
      here_ = path.next - 1;
      path.collective->finish(*this, path.lanes & group, group, offers_);
      paths_[i].lanes &= ~group;
      divert({path.next, path.lanes & group});
    }
    here_ = own;
    std::erase_if(paths_, [](const Path& path) { return path.lanes == 0; });
  }
}

void Warp::wait_at_barrier(Mask lanes, int barrier) {
  divert({.next = current_.next, .lanes = lanes, .wait = Wait::kBarrier, .barrier = barrier});
}

void Warp::leave_barrier(int barrier, const std::function<void(const Path&)>& action) {
  for (Path& path : paths_) {
    if (path.wait != Wait::kBarrier || path.barrier != barrier) continue;
    action(path);
    path.wait = Wait::kNone;
  }
  latest_accesses_.fill(-1);
  rank_limit_ = -1;
}

size_t Warp::fingerprint() const {
  size_t hash = std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(registers_.data()), registers_.size() * sizeof(Lanes)});
  for (const Path& path : paths_) hash += (2 * size_t{path.lanes} + 1) * (path.next + 1);
  return hash;
}

}  // namespace opcheck::emulator
