// Atomics and fences.
#include "emulator/instructions/floats.h"
#include "emulator/instructions/memory.h"

namespace opcheck::emulator {
namespace {

// The new value, from the old one and the operands.
using Change = std::function<u64(u64 old, u64 b, u64 c)>;

// In global memory, f32 flushes subnormals.
Change float_addition(Decoder& s, const Type& type, Space space) {
  s.take("noftz");
  const double least = type.is("f32") && space != Space::kShared ? kF32.smallest_normal() : 0;
  return [&type, least](u64 old, u64 b, u64) {
    u64 result = 0;
    for (int shift = 0; shift < 16 * type.elements; shift += 16) {
      const double sum = flushed(number_in(type, old >> shift), least) +
                         flushed(number_in(type, b >> shift), least);
      result |= bits_in(type, flushed(round_to(*type.format, sum), least)) << shift;
    }
    return result;
  };
}

Change take_change(Decoder& s, const Type& type, Space space) {
  const Widen widen(type);
  if (s.take("exch")) return [](u64, u64 b, u64) { return b; };
  if (s.take("add"))
    return type.is_float() ? float_addition(s, type, space)
                           : [](u64 old, u64 b, u64) { return old + b; };
  require(!type.is_float());
  if (s.take("and")) return [](u64 old, u64 b, u64) { return old & b; };
  if (s.take("or")) return [](u64 old, u64 b, u64) { return old | b; };
  if (s.take("xor")) return [](u64 old, u64 b, u64) { return old ^ b; };
  if (s.take("inc"))
    return [=](u64 old, u64 b, u64) { return widen(old) >= widen(b) ? 0 : old + 1; };
  if (s.take("dec"))
    return
        [=](u64 old, u64 b, u64) { return widen(old) == 0 || widen(old) > widen(b) ? b : old - 1; };
  s.usage().tolerates_stale = true;
  if (s.take("cas")) return [=](u64 old, u64 b, u64 c) { return widen(old) == widen(b) ? c : old; };
  return [=, wants_less = s.take_one({"min", "max"}) == 0](u64 old, u64 b, u64) {
    return (widen.rank(old) < widen.rank(b)) == wants_less ? old : b;
  };
}

// red is atom without a result.
Step atomic_update(Decoder& s) {
  const size_t first = s.opcode() == "atom" ? 1 : 0;
  const Space space = s.take_space();
  const Ordering ordering = take_ordering(s, true);
  const Type& type = s.take_type();
  const bool swaps = s.has("cas");
  require(type.bits >= 16 && s.count() == first + (swaps ? 3 : 2) + take_cache_hints(s));
  const Change change = take_change(s, type, space);
  const Address address = s.address(first);
  const Register b = s.source(first + 1, &type);
  const Register c = swaps ? s.source(first + 2) : b;
  const Register out = first == 1 ? s.result() : s.temporary();
  const std::string_view name = s.operand(0).name;
  const bool is_blind = first == 0 || name == "_" || (!name.empty() && s.symbols().is_unused(name));
  s.usage().writes = true;
  s.usage().is_blind = is_blind;
  return [=, bytes = static_cast<uint32_t>(type.bytes())](Warp& warp, Mask lanes) {
    if (ordering.releases) warp.clock().fence(lanes, ordering.scope);
    update(warp, {space, bytes, lanes, addresses_in(warp, address)}, [&](u64 old, int lane) {
      const u64 changed = change(old, warp.read(b)[lane], warp.read(c)[lane]);
      warp.write(out)[lane] = old;
      return changed;
    });
    if (!is_blind) warp.poll();
  };
}

Step fence(Decoder& s) {
  s.take("gl");
  const bool only_acquires = s.has("acquire");
  const Scope scope = take_ordering(s, true).scope;
  if (only_acquires) return do_nothing();
  return [scope](Warp& warp, Mask lanes) { warp.clock().fence(lanes, scope); };
}

}  // namespace

Opcodes atomic_opcodes() {
  return {
      {"atom", atomic_update},
      {"red", atomic_update},
      {"fence", fence},
      {"membar", fence},
      {"nanosleep",
       [](Decoder& s) -> Step {
         s.take_type({"u32"});
         return [](Warp& warp, Mask) { warp.poll(); };
       }},
  };
}

}  // namespace opcheck::emulator
