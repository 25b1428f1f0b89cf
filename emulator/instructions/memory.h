// What the instructions that touch memory share.
#pragma once

#include <cstring>

#include "emulator/instructions/decoder.h"
#include "emulator/machine/access.h"

namespace opcheck::emulator {

// How an access or a fence orders others.
struct Ordering {
  Scope scope = Scope::kNone;
  bool releases = false;
};

// `is_atomic` if the instruction is so without a modifier that says it.
Ordering take_ordering(Decoder& statement, bool is_atomic);
// Those that concern only the caches. Gives the number of operands that they add.
size_t take_cache_hints(Decoder& statement);

// Up to 8 bytes of a payload. The higher bytes of the result are those that follow.
inline u64 element_of(const Payload& payload, size_t offset) {
  u64 bits = 0;
  std::memcpy(&bits, &payload[offset / 8 * 8], sizeof bits);
  return bits >> (offset % 8 * 8);
}

// The elements must be set in their order.
inline void set_element(Payload& payload, size_t offset, size_t bytes, u64 bits) {
  const u64 word = (element_of(payload, offset / 8 * 8) & low_bits(offset % 8 * 8)) |
                   (bits & low_bits(8 * bytes)) << (offset % 8 * 8);
  std::memcpy(&payload[offset / 8 * 8], &word, sizeof word);
}

inline Step do_nothing() {
  return [](Warp&, Mask) {};
}

}  // namespace opcheck::emulator
