// A convolution ties three tensors together: an image [N, G C, ...], a filter [G O, C, ...] and
// their result [N, G O, ...], with G groups. Any one of them follows from the other two as a sum of
// products, and each of these three sums is the derivative of the others.
#pragma once

#include "ops/tensor/array.h"

namespace opcheck {

struct Convolution {
  enum Part : uint8_t { kImage, kFilter, kResult };

  Part wanted = kResult;  // the operands are the other two, in the order of Part
  int64_t groups = 1;
  // By spatial axis. Zeros come before the image, and as many as the result needs after it.
  Shape stride;
  Shape dilation;
  Shape padding;

  // The operands and the wanted part, in the order of Part.
  template <class T>
  std::array<T, 3> parts(const T& a, const T& b, const T& third) const {
    if (wanted == kImage) return {third, a, b};
    return wanted == kFilter ? std::array{a, third, b} : std::array{a, b, third};
  }
  auto operator<=>(const Convolution&) const = default;
};

// The sizes after the first two.
inline Shape spatial(const Shape& shape) { return {shape.begin() + 2, shape.end()}; }

// Windows are copied a few at a time.
Values convolved(const Values& a, const Values& b, const Shape& shape, const Convolution& how);

}  // namespace opcheck
