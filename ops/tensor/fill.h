// Seeded values. Each element is a function of (seed, stream, position) alone, computed with
// IEEE's basic operations and no call to libm, so it has the same bits on every machine.
#pragma once

#include <string_view>

#include "ops/tensor/array.h"

namespace opcheck {

struct Fill {
  enum class Kind : uint8_t { kNormal, kUniform, kIntegers, kConstant, kXavier, kSigns };
  Kind kind = Kind::kNormal;
  double first = 0;   // the mean, the lowest value, the constant, or Xavier's gain
  double second = 1;  // the deviation, or the highest value
};

// `stream` tells the tensors of one seed apart. Floats are the doubles, rounded.
template <class T = double>
Array<T> draw(const Fill& fill, const Shape& shape, uint64_t seed, std::string_view stream);

}  // namespace opcheck
