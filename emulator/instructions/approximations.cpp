#include "emulator/instructions/floats.h"

namespace opcheck::emulator {
namespace {

// Evenly spread between -1 and 1.
double noise_of(double argument) {
  u64 hash = bits_of(std::abs(argument)) * 0x9E3779B97F4A7C15;
  hash = (hash ^ hash >> 32) * 0xD6E8FEB86659FD93;
  return static_cast<double>(static_cast<int32_t>(hash >> 32)) * 0x1p-31;
}

// The comments give the bounds of the PTX manual, which include the final rounding.
constexpr std::array<Approximation, 8> kApproximations{{
    {"rcp", [](double x) { return 1 / x; }, 0x1p-25},               // 1 ulp
    {"sqrt", [](double x) { return std::sqrt(x); }, 0x1p-25},       // 2^-23 of the result
    {"rsqrt", [](double x) { return 1 / std::sqrt(x); }, 0x1p-24},  // 2^-22.9 of the result
    {"ex2", [](double x) { return std::exp2(x); }, 0x1p-24},        // 2 ulp
    {"tanh", [](double x) { return std::tanh(x); }, 0x1p-12},       // 2^-11 of the result
    {"lg2", [](double x) { return std::log2(x); }, 0, 0x1p-23},     // 2^-22, for x near 1
    {"sin", [](double x) { return std::sin(x); }, 0, 0x1p-22},      // 2^-20.5, for |x| up to 2 pi
    {"cos", [](double x) { return std::cos(x); }, 0, 0x1p-22},
}};

}  // namespace

const Approximation& Approximation::of(std::string_view opcode) {
  return *std::ranges::find(kApproximations, opcode, &Approximation::opcode);
}

double Approximation::operator()(double argument) const {
  const double value = exact(argument);
  const auto nearest = static_cast<float>(value);
  if (!std::isnormal(nearest) || nearest == value || (bits_of(nearest) & 0x7FFFFF) == 0)
    return value;
  const double size = std::abs(value);
  // A sine's argument is divided by 2 pi first, which rounds it.
  const bool is_periodic = opcode == "sin" || opcode == "cos";
  const double lost = is_periodic ? std::abs(argument) * 0x1p-25 : 0;
  const double wrong = size + (noise_of(argument) * ((relative * size) + absolute + lost));
  const double power = as<double>(bits_of(size) >> 52 << 52);
  return std::copysign(1.0, value) *
         std::clamp(wrong, absolute > 0 ? -1 : power, absolute > 0 && size < 0.5 ? 1 : 2 * power);
}

}  // namespace opcheck::emulator
