// PTX's types, and the numbers that their bits stand for.
#pragma once

#include <array>

#include "ops/tensor/dtype.h"

namespace opcheck::emulator {

using u64 = uint64_t;  // the bits of one lane of a register

struct Type {
  enum class Kind : uint8_t { kBits, kUnsigned, kSigned, kFloat };
  std::string_view name;
  Kind kind = Kind::kBits;
  int bits = 0;  // of one element
  const Format* format = nullptr;
  int elements = 1;

  // Null if there is none.
  static const Type* named(std::string_view name);

  bool is_float() const { return kind == Kind::kFloat; }
  bool is_signed() const { return kind == Kind::kSigned; }
  bool is(std::string_view other) const { return name == other; }
  int bytes() const { return bits * elements / 8; }
};

constexpr uint64_t low_bits(uint64_t count) {
  return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}

// Widens an integer to 64 bits. So one function serves integers of every size.
class Widen {
 public:
  Widen(int bits, bool is_signed)
      : mask_(low_bits(bits)), sign_(is_signed ? uint64_t{1} << (bits - 1) : 0) {}
  explicit Widen(const Type& type) : Widen(type.bits, type.is_signed()) {}

  uint64_t operator()(uint64_t x) const { return ((x & mask_) ^ sign_) - sign_; }
  // An unsigned number with the same order.
  uint64_t rank(uint64_t x) const { return (x & mask_) ^ sign_; }
  uint64_t least() const { return -sign_; }
  uint64_t largest() const { return mask_ - sign_; }

 private:
  uint64_t mask_;
  uint64_t sign_;
};

template <class T>
T as(uint64_t bits) {
  if constexpr (sizeof(T) == 4) return std::bit_cast<T>(static_cast<uint32_t>(bits));
  if constexpr (sizeof(T) == 8) return std::bit_cast<T>(bits);
}

// The card has one NaN of 32 bits or fewer.
inline uint64_t bits_of(float x) { return x == x ? std::bit_cast<uint32_t>(x) : 0x7FFFFFFF; }
inline uint64_t bits_of(double x) { return std::bit_cast<uint64_t>(x); }

// Subnormals become zero if `least` is the least normal number. Nothing changes if it is 0.
template <class T>
T flushed(T x, T least) {
  return std::abs(x) < least ? std::copysign(T{0}, x) : x;
}

inline double number_in(const Type& type, uint64_t bits) {
  if (type.bits == 64) return as<double>(bits);
  if (type.bits == 32) return as<float>(bits);
  if (type.format == &kBF16) return as<float>(bits << 16);
  const uint64_t size = bits & 0x7FFF;
  const double value = size < 0x400    ? static_cast<double>(static_cast<int>(size)) * 0x1p-24
                       : size < 0x7C00 ? as<double>((size + (1008 << 10)) << 42)
                                       : as<double>((size | (0x7FF << 10)) << 42);
  return (bits & 0x8000) != 0 ? -value : value;
}

// The type must hold the number exactly.
inline uint64_t bits_in(const Type& type, double x) {
  if (type.bits == 64) return bits_of(x);
  const uint64_t single = bits_of(static_cast<float>(x));
  if (type.bits == 32) return single;
  if (type.format == &kBF16 || x != x) return single >> 16;
  const double size = std::abs(x);
  const uint64_t code = size < 0x1p-14
                            ? static_cast<int>(size * 0x1p24)
                            : std::min<uint64_t>((bits_of(size) >> 42) - (1008 << 10), 0x7C00);
  return code | (single >> 16 & 0x8000);
}

enum class Direction : uint8_t { kNearest, kZero, kDown, kUp };

double rounded(const Format& format, Direction direction, double x);
// A double that rounds to any narrower format as x + rest does, where `rest` is below x's last bit.
double with_sticky_bit(double x, double rest);

}  // namespace opcheck::emulator
