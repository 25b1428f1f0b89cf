// FIPS 180-4. Boost 1.74 has no SHA-256, and OpenSSL would be a dependency for one function.
#include <bit>
#include <cmath>
#include <iomanip>

#include "checker/worker/compile.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

// The first 32 fraction bits of a root of each of the first primes.
template <size_t kCount>
std::array<uint32_t, kCount> root_fractions(double (*root)(double)) {
  std::array<uint32_t, kCount> words{};
  for (uint32_t n = 2, found = 0; found < kCount; ++n) {
    uint32_t divisor = 2;
    while (n % divisor != 0) ++divisor;
    if (divisor == n)
      words[found++] = static_cast<uint32_t>(static_cast<uint64_t>(root(n) * 0x1p32));
  }
  return words;
}

void absorb(std::array<uint32_t, 8>& state, std::string_view block) {
  using std::rotr;
  static const auto constants = root_fractions<64>([](double x) { return std::cbrt(x); });
  std::array<uint32_t, 64> w{};
  for (size_t i = 0; i < 64; ++i) w[i / 4] = (w[i / 4] << 8) | static_cast<uint8_t>(block[i]);
  for (size_t i = 16; i < 64; ++i) {
    w[i] = w[i - 16] + (rotr(w[i - 15], 7) ^ rotr(w[i - 15], 18) ^ (w[i - 15] >> 3)) + w[i - 7] +
           (rotr(w[i - 2], 17) ^ rotr(w[i - 2], 19) ^ (w[i - 2] >> 10));
  }
  std::array<uint32_t, 8> s = state;
  for (size_t i = 0; i < 64; ++i) {
    const auto [a, b, c, d, e, f, g, h] = s;
    const uint32_t first =
        h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) + ((e & f) ^ (~e & g)) + constants[i] + w[i];
    const uint32_t second =
        (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    s = {first + second, a, b, c, d + first, e, f, g};
  }
  for (size_t i = 0; i < 8; ++i) state[i] += s[i];
}

}  // namespace

std::string sha256(std::string_view bytes) {
  auto state = root_fractions<8>([](double x) { return std::sqrt(x); });
  const uint64_t bits = bytes.size() * 8;
  for (; bytes.size() >= 64; bytes.remove_prefix(64)) absorb(state, bytes);
  std::string tail = std::string(bytes) + '\x80';
  tail.resize(tail.size() <= 56 ? 56 : 120);
  for (int shift = 56; shift >= 0; shift -= 8) tail += static_cast<char>(bits >> shift);
  for (size_t at = 0; at < tail.size(); at += 64) absorb(state, std::string_view(tail).substr(at));
  std::ostringstream digits;
  for (const uint32_t word : state) digits << std::hex << std::setw(8) << std::setfill('0') << word;
  return digits.str();
}

}  // namespace opcheck
