// The sixteen numbered barriers of a block.
#include "emulator/machine/grid.h"
#include "ops/support/text.h"

namespace opcheck::emulator {

void Block::arrive(Warp& warp, Mask lanes, const Arrival& arrival) {
  const int lane = first_lane(lanes);
  if (arrival.barrier >= card::kBarriers || arrival.threads % kWarpSize != 0) {
    warp.stop(Fault::Kind::kBarrier, lane,
              cat("waits for ", arrival.threads, " threads at barrier ", arrival.barrier,
                  ", where a multiple of 32 and a barrier below 16 are needed,"));
  }
  Barrier& barrier = barriers_.at(arrival.barrier);
  if (barrier.arrived.empty()) {
    barrier.arrived.resize(warps_.size());
    barrier.threads = arrival.threads;
    barrier.first = warp.clock().first_thread() + lane;
    barrier.instruction = warp.here();
  }
  if (arrival.is_aligned && arrival.threads == 0) require_same_place(barrier, warp, lane);
  if (barrier.threads != 0) warp.clock().release(lanes, barrier.released);
  barrier.arrived[warp.number()] |= lanes;
  barrier.yes += std::popcount(arrival.votes);
  barrier.voters += std::popcount(lanes);
  if (arrival.finish != nullptr) barrier.votes[warp.here()] = arrival;
  if (arrival.waits) warp.wait_at_barrier(lanes, arrival.barrier);
  if (is_complete(barrier)) release(arrival.barrier);
}

// The hardware counts whole warps.
bool Block::is_complete(const Barrier& barrier) const {
  uint32_t present = 0;
  uint32_t running = 0;
  for (const Warp& warp : warps_) {
    const Mask arrived = barrier.arrived[warp.number()];
    const bool is_present = arrived != 0 && (warp.alive() & ~arrived) == 0;
    present += is_present ? kWarpSize : 0;
    running += is_present || warp.alive() != 0 ? kWarpSize : 0;
  }
  const bool is_for_all = barrier.threads == 0 || barrier.threads == clock_.threads;
  return present >= (is_for_all ? running : barrier.threads);
}

void Block::release_barriers() {
  for (int number = 0; number < card::kBarriers; ++number) {
    const Barrier& barrier = barriers_.at(number);
    if (!barrier.arrived.empty() && is_complete(barrier)) release(number);
  }
}

void Block::release(int number) {
  Barrier barrier = std::exchange(barriers_.at(number), {});
  const bool is_whole = barrier.threads == 0;
  if (is_whole) {
    require_none_went_past(barrier);
    clock_.synchronised = grid_->history.tick();
    for (const Warp& warp : warps_) warp.clock().pool(kAllLanes, barrier.released);
  }
  for (Warp& warp : warps_) {
    if (is_whole) warp.clock().pass_barrier(barrier.released);
    warp.leave_barrier(number, [&](const Warp::Path& path) {
      if (!is_whole) warp.clock().acquire(path.lanes, barrier.released);
      if (const auto vote = barrier.votes.find(path.next - 1); vote != barrier.votes.end())
        (*vote->second.finish)(warp, path.lanes, barrier.yes, barrier.voters);
    });
  }
}

std::string Block::waiter_of(const Barrier& barrier) const {
  const Operation& operation = grid_->machine.streams.current();
  return cat(operation.thread_name(barrier.first), " waits at the barrier at ",
             operation.kernel->line_of(barrier.instruction));
}

// The compiler may have made two instructions of one line, so lines are compared.
void Block::require_same_place(const Barrier& barrier, Warp& warp, int lane) const {
  const ptx::Location& first = warp.kernel().code[barrier.instruction].statement->location;
  const ptx::Location& own = warp.kernel().code[warp.here()].statement->location;
  if (first.own == own.own && first.outermost == own.outermost) return;
  warp.stop(Fault::Kind::kBarrier, lane,
            cat("misses a barrier: ", waiter_of(barrier), ", but this thread at another"));
}

// A thread may return early, and then no barrier waits for it. It may not skip a barrier and go on
// with the code after it. A store that the compiler merged with an early return's has no line.
void Block::require_none_went_past(const Barrier& barrier) const {
  const Kernel& kernel = *grid_->launch.kernel;
  for (const Warp& warp : warps_) {
    for_lanes(~warp.alive(), [&](int lane) {
      const int access = warp.latest_access(lane);
      if (access < 0 || kernel.code[access].statement->location.own.line == 0 ||
          !grid_->lies_beyond(access, barrier.instruction))
        return;
      const ThreadNumber thread = warp.clock().first_thread() + lane;
      grid_->machine.stop(
          Fault::Kind::kBarrier,
          cat(waiter_of(barrier), ", but ", grid_->machine.streams.current().thread_name(thread),
              " skips it and goes on to ", kernel.line_of(access)));
    });
  }
}

}  // namespace opcheck::emulator
