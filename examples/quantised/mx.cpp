// An MX quantiser, for any of its element types, with the scale of the OCP specification.
#include <opcheck/codes.h>

#include <algorithm>

namespace {

constexpr int64_t kBlock = 32;

template <class T>
int quantize(const opcheck::KernelCall& call) {
  const auto x = call.input<T>("x");
  const opcheck::Codes codes(call.tensor("codes"));
  const opcheck::Codes scale(call.tensor("scale"));
  const int top = std::ilogb(codes.value_of(codes.code_of(INFINITY)));
  const int64_t width = x.size(-1);
  const int64_t across = scale.size(-1);
  for (int64_t block = 0; block < scale.size(); ++block) {
    const int64_t row = block / across * width;
    const int64_t first = row + (block % across * kBlock);
    const int64_t end = std::min(first + kBlock, row + width);
    float largest = 0;
    for (int64_t i = first; i < end; ++i)
      largest = std::max(largest, std::abs(static_cast<float>(x[i])));
    const int exponent = largest > 0 ? std::max(std::ilogb(largest) - top, -127) : -127;
    scale.set_code(block, exponent + 127);
    for (int64_t i = first; i < end; ++i)
      codes.set(i, std::ldexp(static_cast<float>(x[i]), -exponent));
  }
  return OPCHECK_OK;
}

}  // namespace

OPCHECK_KERNEL(opcheck_quantize, quantize)
