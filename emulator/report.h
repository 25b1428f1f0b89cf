// What the emulator is told before it runs someone's CUDA code, and what it says afterwards.
#pragma once

#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace opcheck::emulator {

// In every type, these make a number NaN or -1, zero, and large with either sign. A maximum or a
// comparison may hide some of them, but not all.
constexpr std::array<uint8_t, 4> kGarbageBytes{0xFF, 0x00, 0x7B, 0xFB};

// The choices that hardware leaves open. A right kernel gives a right result with each of them.
struct Settings {
  // What a read gives of memory that nothing has written.
  uint8_t garbage = kGarbageBytes[0];
  // The last blocks and warps run first, and of lanes that store to one place, the first wins.
  bool is_reversed = false;
  // The lent tensors are ready only on the session's stream, and are read back on it.
  bool needs_stream = false;
  // The time that all launches together may take.
  double seconds = 1e9;
};

struct Fault {
  enum class Kind : uint8_t {
    kRace,
    kOutOfBounds,
    kMisaligned,
    kBarrier,
    kLaunch,
    kHang,
    kStream,
    kTrap,
    kUninitialised,
    // These two are limits of the emulator, and say nothing of the kernel.
    kUnsupported,
    kTooSlow,
  };
  Kind kind = Kind::kTrap;
  std::string text;
};

// In the order of Fault::Kind.
inline const char* kind_name(Fault::Kind kind) {
  static const std::vector<const char*> names{
      "race",   "out_of_bounds", "misaligned",    "barrier",     "launch",  "timeout",
      "stream", "crash",         "uninitialised", "unsupported", "too_slow"};
  return names.at(static_cast<size_t>(kind));
}

struct Report {
  std::vector<Fault> faults;
  // What right kernels do too, and what is a fault only if the results depend on it: a read that
  // gives garbage, and one store with which several threads put different values in one place.
  std::vector<Fault> suspicions;
  int64_t launches = 0;
};

// Thrown for a fault after which a kernel cannot go on.
class Stopped : public std::runtime_error {
 public:
  Stopped(Fault::Kind kind, const std::string& text) : std::runtime_error(text), kind(kind) {}
  Fault::Kind kind;
};

}  // namespace opcheck::emulator
