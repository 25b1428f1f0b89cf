#include "emulator/instructions/decoder.h"

namespace opcheck::emulator {
namespace {

using Special = uint64_t (*)(Warp&, int lane);

const Launch& launch_of(const Warp& warp) { return warp.block().grid().launch; }

template <int kAxis>
void add_axis(std::map<std::string, Special, std::less<>>& specials) {
  const std::string axis{'.', "xyz"[kAxis]};
  specials["%tid" + axis] = [](Warp& warp, int lane) -> uint64_t {
    return launch_of(warp).block.position_of((warp.number() * kWarpSize) + lane)[kAxis];
  };
  specials["%ctaid" + axis] = [](Warp& warp, int) -> uint64_t {
    return launch_of(warp).grid.position_of(warp.block().number())[kAxis];
  };
  specials["%ntid" + axis] = [](Warp& warp, int) -> uint64_t {
    return launch_of(warp).block[kAxis];
  };
  specials["%nctaid" + axis] = [](Warp& warp, int) -> uint64_t {
    return launch_of(warp).grid[kAxis];
  };
}

std::map<std::string, Special, std::less<>> all_specials() {
  // Each look at a clock advances it, so that a loop that waits for some time ends.
  const Special clock = [](Warp& warp, int) -> uint64_t { return warp.machine().ticks += 100; };
  std::map<std::string, Special, std::less<>> specials{
      {"%laneid", [](Warp&, int lane) -> uint64_t { return lane; }},
      {"%warpid", [](Warp& warp, int) -> uint64_t { return warp.number(); }},
      {"%nwarpid",
       [](Warp&, int) -> uint64_t { return card::kThreadsPerMultiprocessor / kWarpSize; }},
      {"%smid", [](Warp& warp, int) { return warp.block().number() % card::kMultiprocessors; }},
      {"%nsmid", [](Warp&, int) -> uint64_t { return card::kMultiprocessors; }},
      {"%lanemask_eq", [](Warp&, int lane) -> uint64_t { return bit_of(lane); }},
      {"%lanemask_lt", [](Warp&, int lane) { return low_bits(lane); }},
      {"%lanemask_le", [](Warp&, int lane) { return low_bits(lane + 1); }},
      {"%lanemask_gt", [](Warp&, int lane) { return ~low_bits(lane + 1); }},
      {"%lanemask_ge", [](Warp&, int lane) { return ~low_bits(lane); }},
      {"%dynamic_smem_size", [](Warp& warp, int) { return launch_of(warp).shared_bytes; }},
      {"%total_smem_size",
       [](Warp& warp, int) { return launch_of(warp).shared_bytes + warp.kernel().shared_bytes; }},
      {"%envreg1", [](Warp& warp, int) { return launch_of(warp).workspace >> 32; }},
      {"%envreg2", [](Warp& warp, int) { return launch_of(warp).workspace; }},
      {"%clock", clock},
      {"%clock64", clock},
      {"%globaltimer", clock},
      {"%globaltimer_lo", clock},
  };
  add_axis<0>(specials);
  add_axis<1>(specials);
  add_axis<2>(specials);
  return specials;
}

}  // namespace

Step special_register(std::string_view name, Register out, Pools& pools) {
  // Cooperative groups keep the barriers of tiles larger than a warp there.
  if (name == "%reserved_smem_offset_1") {
    std::vector<Extent>& shared = pools.kernel.shared;
    if (shared.empty() || shared[0].offset != kReservedSharedOffset)
      shared.insert(shared.begin(),
                    {kReservedSharedOffset, card::kReservedSharedBytes, "that CUDA reserves"});
    return copying(out, pools.constant(kReservedSharedOffset));
  }
  static const auto specials = all_specials();
  const auto found = specials.find(name);
  if (found == specials.end()) return {};
  return [out, value = found->second](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) { warp.write(out)[lane] = value(warp, lane); });
  };
}

}  // namespace opcheck::emulator
