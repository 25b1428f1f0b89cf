// Reads and writes of memory, with all their checks: bounds, alignment, garbage and races.
#pragma once

#include "emulator/machine/warp.h"

namespace opcheck::emulator {

using Payload = std::array<std::byte, Shadow::kWidestAccess>;
using Payloads = std::array<Payload, kWarpSize>;

// What some lanes of a warp access with one instruction.
struct Access {
  Space space = Space::kGeneric;
  uint32_t bytes = 0;  // for each lane: 1, 2, 4, 8 or 16
  Mask lanes = 0;
  const Lanes& addresses;
};

// These throw Stopped.
void load(Warp& warp, const Access& access, Payloads& values);
void store(Warp& warp, const Access& access, const Payloads& values);
// Replaces each value by a function of it and its lane, one lane after another.
void update(Warp& warp, const Access& access, const std::function<uint64_t(uint64_t, int)>& change);

// A store to shared memory whose bytes read as garbage until it is ended.
void begin_copy(Warp& warp, const Access& access, const Payloads& values);
// Other threads must synchronise with this lane from now on, to read what it copied.
void order_copy(Warp& warp, int lane, const PendingCopy& copy);
void end_copy(const PendingCopy& copy);

// For a copy or a fill that the host has asked for, which is the machine's current operation. Gives
// the host's view of these bytes. Those that nothing has written are set to garbage.
std::byte* access_from_host(Machine& machine, uint64_t address, uint64_t bytes, bool writes);

}  // namespace opcheck::emulator
