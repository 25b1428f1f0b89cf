// Loads, stores and the conversion of addresses.
#include "emulator/instructions/memory.h"

namespace opcheck::emulator {
namespace {

// What ld and st have in common.
struct Transfer {
  explicit Transfer(Decoder& s)
      : space(s.take_space()),
        ordering(take_ordering(s, false)),
        count(1 << (1 + s.take_any({"v2", "v4"}))),
        type(s.take_type()) {
    require(s.count() == 2 + take_cache_hints(s) && type.bits >= 8 && bytes() <= sizeof(Payload));
  }

  uint32_t bytes() const { return count * type.bytes(); }

  Space space;
  Ordering ordering;
  size_t count;
  const Type& type;
};

// Then one lane's load serves all.
bool reads_one_constant(Space space, const Lanes& addresses, Mask lanes) {
  const u64 first = addresses[first_lane(lanes)];
  if (space != Space::kConst && !is_in_window(first, kParameterWindow)) return false;
  u64 differences = 0;
  for (u64 lane = 0; lane < kWarpSize; ++lane)
    differences |= (addresses[lane] ^ first) & -(u64{lanes} >> lane & 1);
  return differences == 0;
}

Step load_values(Decoder& s) {
  const Transfer what(s);
  const Address address = s.address(1);
  const std::vector<Register> out = s.results();
  require(out.size() == what.count);
  const Widen widen(8 * what.type.bytes(), what.type.is_signed());
  return [=](Warp& warp, Mask lanes) {
    const Lanes addresses = addresses_in(warp, address);
    const bool is_shared_by_all = reads_one_constant(what.space, addresses, lanes);
    const int first = first_lane(lanes);
    Payloads values;
    load(warp, {what.space, what.bytes(), is_shared_by_all ? bit_of(first) : lanes, addresses},
         values);
    for (size_t i = 0; i < out.size(); ++i) {
      const size_t offset = i * what.type.bytes();
      const auto value_of = [&](int lane) { return widen(element_of(values[lane], offset)); };
      if (is_shared_by_all)
        set_lanes(warp.write(out[i]), lanes, [value = value_of(first)](int) { return value; });
      if (!is_shared_by_all) set_lanes(warp.write(out[i]), lanes, value_of);
    }
    if (what.ordering.scope != Scope::kNone) warp.poll();
  };
}

Step store_values(Decoder& s) {
  const Transfer what(s);
  const Address address = s.address(0);
  const std::vector<Register> in = s.sources(1, &what.type);
  require(in.size() == what.count);
  s.usage().writes = true;
  return [=](Warp& warp, Mask lanes) {
    if (what.ordering.releases) warp.clock().fence(lanes, what.ordering.scope);
    Payloads values{};
    for (size_t i = 0; i < in.size(); ++i) {
      const Lanes& sources = warp.read(in[i]);
      const size_t bytes = what.type.bytes();
      for_lanes(lanes,
                [&](int lane) { set_element(values[lane], i * bytes, bytes, sources[lane]); });
    }
    store(warp, {what.space, what.bytes(), lanes, addresses_in(warp, address)}, values);
  };
}

// Only shared and local memory have addresses of their own. A function's parameters are local.
Step convert_address(Decoder& s) {
  const bool leaves_generic = s.take("to");
  const Space space = s.take_space();
  s.take_type({"u32", "u64"});
  if (space != Space::kShared && space != Space::kLocal) return copying(s.result(), s.source(1));
  const u64 window = leaves_generic ? 0 : (space == Space::kShared ? kSharedWindow : kLocalWindow);
  return lanewise<1>(s, [window](u64 address) { return window + static_cast<uint32_t>(address); });
}

Step test_space(Decoder& s) {
  const Space wanted = s.take_space();
  require(wanted == Space::kGlobal || wanted == Space::kShared || wanted == Space::kLocal);
  return lanewise<1>(s, [wanted](u64 address) {
    if (is_in_window(address, kSharedWindow)) return wanted == Space::kShared;
    return wanted == (is_in_window(address, kLocalWindow) ? Space::kLocal : Space::kGlobal);
  });
}

Step hint(Decoder& s) {
  s.take_space();
  s.take_any({"L1", "L2"});
  take_cache_hints(s);
  return do_nothing();
}

Step create_cache_policy(Decoder& s) {
  s.take_any({"fractional", "range"});
  s.take_type({"b64"});
  hint(s);
  return copying(s.result(), s.constant(0));
}

}  // namespace

Ordering take_ordering(Decoder& s, bool is_atomic) {
  s.take("weak");
  s.usage().is_volatile = s.take("volatile");
  const int order = s.take_any({"relaxed", "acquire", "release", "acq_rel", "sc"});
  const bool is_for_block = s.take_any({"cta", "gpu", "sys"}) == 0;
  if (order < 0 && !is_atomic && !s.usage().is_volatile) return {};
  s.usage().scope = is_for_block ? Scope::kBlock : Scope::kDevice;
  return {s.usage().scope, order >= 2};
}

size_t take_cache_hints(Decoder& s) {
  const bool has_policy = s.take("L2::cache_hint");
  while (!s.take_starting("L1::").empty() || !s.take_starting("L2::").empty() ||
         s.take_any({"ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc"}) >= 0)
    continue;
  return has_policy ? 1 : 0;
}

Opcodes memory_opcodes() {
  return {
      {"ld", load_values},       {"ldu", load_values},     {"st", store_values},
      {"cvta", convert_address}, {"isspacep", test_space}, {"prefetch", hint},
      {"prefetchu", hint},       {"applypriority", hint},  {"createpolicy", create_cache_policy},
  };
}

}  // namespace opcheck::emulator
