#include "emulator/machine/block.h"

#include "emulator/machine/grid.h"
#include "ops/support/text.h"

namespace opcheck::emulator {

Block::Block(Grid& grid) : grid_(&grid) {
  const auto add = [&](std::string name, uint64_t offset, uint64_t bytes) {
    shared_.push_back(Region::unwritten(std::move(name), kSharedWindow + offset, bytes));
  };
  add("dynamic shared memory", kDynamicSharedOffset, grid.launch.shared_bytes);
  for (const Extent& each : grid.launch.kernel->shared)
    add("the shared variable " + readable_name(each.name), each.offset, each.bytes);
  clock_.threads = grid.machine.streams.current().threads_per_block();
  warps_.reserve(clock_.threads / kWarpSize);
  for (uint32_t i = 0; i < clock_.threads / kWarpSize; ++i) warps_.emplace_back(*this, i);
}

WarpClock Block::clock_for(int warp) const {
  return {grid_->history, grid_->machine.streams, clock_, clock_.first + (warp * kWarpSize)};
}

void Block::start(uint64_t number) {
  number_ = number;
  executed_ = 0;
  clock_.first = grid_->machine.streams.current().first_thread + (number * clock_.threads);
  clock_.synchronised = 0;
  for (Region& region : shared_) {
    std::fill_n(region.states, region.size, ByteState::kUnwritten);
    region.shadow.clear();
  }
  barriers_ = {};
  memory_barriers.clear();
  for (Warp& warp : warps_) warp.start();
}

int64_t Block::run() {
  int64_t executed = 0;
  for (size_t i = 0; i < warps_.size(); ++i)
    executed += warps_[grid_->machine.settings.is_reversed ? warps_.size() - 1 - i : i].run();
  if (executed == 0) report_deadlock();
  executed_ += executed;
  return executed;
}

bool Block::has_ended() const {
  return std::ranges::all_of(warps_, [](const Warp& warp) { return warp.alive() == 0; });
}

Region* Block::shared_at(uint64_t address, uint64_t bytes) {
  const auto found =
      std::ranges::find_if(shared_, [&](const Region& each) { return each.holds(address, bytes); });
  return found == shared_.end() ? nullptr : &*found;
}

std::string Block::shared_place_of(uint64_t address) const {
  const Region& nearest = *std::ranges::min_element(shared_, {}, [&](const Region& each) {
    return std::abs(static_cast<int64_t>(address - each.address - (each.size / 2))) -
           static_cast<int64_t>(each.size / 2);
  });
  return cat(nearest.place_of(address), ", which has ", nearest.size, " bytes");
}

void Block::report_deadlock() const {
  const Operation& operation = grid_->machine.streams.current();
  std::map<int, std::string> waiters;  // by instruction
  for (const Warp& warp : warps_) {
    for (const Warp::Path& path : warp.paths()) {
      waiters.try_emplace(
          path.next,
          cat(operation.thread_name(warp.clock().first_thread() + first_lane(path.lanes)),
              path.wait == Warp::Wait::kBarrier ? " waits at the barrier at "
                                                : " waits for other lanes of its warp at ",
              operation.kernel->line_of(path.next - 1)));
    }
  }
  const auto texts = collect(waiters, [](const auto& each) { return each.second; });
  grid_->machine.stop(
      Fault::Kind::kBarrier,
      cat(join(std::span(texts).first(std::min<size_t>(texts.size(), 3)), ", while "),
          ". The threads that are waited for never arrive"));
}

}  // namespace opcheck::emulator
