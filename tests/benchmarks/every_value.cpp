// libm's expf as a plug-in, and as a program that compares it with exp on every float.
#include <opcheck/plugin.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <iostream>

OPCHECK_EXPORT int opcheck_f(const opcheck_call* call) {
  const auto* x = static_cast<const float*>(call->inputs[0].data);
  auto* out = static_cast<float*>(call->outputs[0].data);
  for (int64_t i = 0; i < call->inputs[0].shape[0]; ++i) out[i] = std::exp(x[i]);
  return 0;
}

int main() {
  int64_t different = 0;
  for (uint64_t bits = 0; bits >> 32 == 0; ++bits) {
    const auto x = std::bit_cast<float>(static_cast<uint32_t>(bits));
    different += std::exp(x) != static_cast<float>(std::exp(static_cast<double>(x))) ? 1 : 0;
  }
  std::cerr << different << " results are NaN or not correctly rounded\n";
}
