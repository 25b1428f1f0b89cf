// What the threads of a warp or a block do together: shuffles, votes and barriers.
#include "emulator/instructions/decoder.h"
#include "ops/support/text.h"

namespace opcheck::emulator {
namespace {

// The lane that a shuffle reads, or -1 if that lies outside the segment.
int source_lane(int mode, int lane, u64 b, u64 c) {
  const auto distance = static_cast<int>(b & 31);
  const auto segment = static_cast<int>(c >> 8 & 31);
  const int bound = (lane & segment) | (static_cast<int>(c & 31) & ~segment);
  const int source = std::array{lane - distance, lane + distance, lane ^ distance,
                                (lane & segment) | (distance & ~segment)}[mode];
  return (mode == 0 ? source >= bound : source <= bound) ? source : -1;
}

Step shuffle(Decoder& s) {
  require(s.take("sync") && s.take("b32"));
  const int mode = s.take_one({"up", "down", "bfly", "idx"});
  const std::vector<Register> out = s.results();
  const auto finish = [mode, value = out[0], found = out.size() > 1 ? out[1] : s.temporary(),
                       b = s.source(2),
                       c = s.source(3)](Warp& warp, Mask lanes, Mask group, const Lanes& offers) {
    for_lanes(lanes, [&](int lane) {
      const int source = source_lane(mode, lane, warp.read(b)[lane], warp.read(c)[lane]);
      warp.write(found)[lane] = source >= 0 ? 1 : 0;
      warp.write(value)[lane] = offers[source >= 0 ? source : lane];
      if (source < 0 || (group & bit_of(source)) != 0) return;
      warp.write(value)[lane] = warp.machine().garbage();
      warp.machine().note_garbage(warp.stamp(lane), [&] {
        return cat("lane ", source, ", which takes no part in the shuffle,");
      });
    });
  };
  return meeting({"shuffle", s.source(4), s.source(1), finish});
}

// The members of a group whose offers pass a test.
template <class Test>
Mask members_where(Mask group, const Lanes& offers, const Test& test) {
  Mask found = 0;
  for_lanes(group, [&](int lane) { found |= test(offers[lane]) ? bit_of(lane) : 0; });
  return found;
}

void broadcast(Warp& warp, Register out, Mask lanes, u64 value) {
  set_lanes(warp.write(out), lanes, [value](int) { return value; });
}

Step vote(Decoder& s) {
  require(s.take("sync"));
  s.take_type({"pred", "b32"});
  const auto finish = [mode = s.take_one({"ballot", "all", "any", "uni"}), out = s.result()](
                          Warp& warp, Mask lanes, Mask group, const Lanes& offers) {
    const Mask yes = members_where(group, offers, [](u64 x) { return (x & 1) != 0; });
    const std::array outcomes{false, yes == group, yes != 0, yes == group || yes == 0};
    broadcast(warp, out, lanes, mode == 0 ? yes : u64{outcomes.at(mode)});
  };
  return meeting({"vote", s.source(2), s.source(1), finish});
}

Step match(Decoder& s) {
  require(s.take("sync"));
  const std::vector<Register> out = s.results();
  const auto finish = [needs_all = s.take_one({"any", "all"}) == 1,
                       widen = Widen(s.take_type({"b32", "b64"})), mask = out[0],
                       agree = out.size() > 1 ? out[1] : s.temporary()](
                          Warp& warp, Mask lanes, Mask group, const Lanes& offers) {
    for_lanes(lanes, [&](int lane) {
      const Mask same =
          members_where(group, offers, [&](u64 x) { return widen(x) == widen(offers[lane]); });
      warp.write(mask)[lane] = needs_all && same != group ? 0 : same;
      warp.write(agree)[lane] = same == group ? 1 : 0;
    });
  };
  return meeting({"match", s.source(2), s.source(1), finish});
}

Step reduce_lanes(Decoder& s) {
  require(s.take("sync"));
  const auto finish = [operation = s.take_one({"add", "and", "or", "xor", "min", "max"}),
                       widen = Widen(s.take_type({"b32", "u32", "s32"})),
                       out = s.result()](Warp& warp, Mask lanes, Mask group, const Lanes& offers) {
    u64 a = offers[first_lane(group)];
    for_lanes(group & (group - 1), [&](int lane) {
      const u64 b = offers[lane];
      const bool is_less = widen.rank(a) < widen.rank(b);
      a = std::array{a + b, a & b, a | b, a ^ b, is_less ? a : b, is_less ? b : a}[operation];
    });
    broadcast(warp, out, lanes, a);
  };
  return meeting({"reduction", s.source(2), s.source(1), finish});
}

// bar[.red] [result,] number [, threads] [, predicate]
Step block_barrier(Decoder& s) {
  s.take("cta");
  const bool is_aligned = s.take("aligned") || s.opcode() == "bar";
  const int action = s.take_one({"sync", "arrive", "red"});
  const size_t extra = action == 2 ? 1 : 0;
  const Register number = s.source(extra);
  const Register threads = s.count() > 1 + (2 * extra) ? s.source(extra + 1) : s.constant(0);
  const Register voter = action == 2 ? s.source(s.count() - 1) : s.constant(0);
  std::function<void(Warp&, Mask, uint32_t, uint32_t)> finish;
  if (action == 2) {
    s.take_type({"u32", "pred"});
    finish = [operation = s.take_one({"popc", "and", "or"}), out = s.result()](
                 Warp& warp, Mask lanes, uint32_t yes, uint32_t all) {
      broadcast(warp, out, lanes,
                operation == 0 ? yes : u64{operation == 1 ? yes == all : yes > 0});
    };
  }
  return [=](Warp& warp, Mask lanes) {
    const int lane = first_lane(lanes);
    warp.block().arrive(warp, lanes,
                        {.barrier = static_cast<uint16_t>(warp.read(number)[lane]),
                         .threads = static_cast<uint32_t>(warp.read(threads)[lane]),
                         .waits = action != 1,
                         .is_aligned = is_aligned,
                         .votes = finish ? lanes & warp.where(voter) : 0,
                         .finish = finish ? &finish : nullptr});
  };
}

Step any_barrier(Decoder& s) {
  if (!s.take("warp")) return block_barrier(s);
  require(s.take("sync"));
  return meeting(
      {"__syncwarp", s.source(0), s.constant(0), [](Warp&, Mask, Mask, const Lanes&) {}});
}

}  // namespace

Opcodes warp_opcodes() {
  return {
      {"shfl", shuffle},
      {"vote", vote},
      {"match", match},
      {"redux", reduce_lanes},
      {"bar", any_barrier},
      {"barrier", any_barrier},
      {"activemask",
       [](Decoder& s) -> Step {
         s.take_type({"b32"});
         return [out = s.result()](Warp& warp, Mask lanes) { broadcast(warp, out, lanes, lanes); };
       }},
  };
}

}  // namespace opcheck::emulator
