// Rounds to the numbers of a dtype, in a stated direction.
#pragma once

#include "ops/tensor/array.h"
#include "ops/tensor/dtype.h"

namespace opcheck {

enum class Direction : uint8_t { kNearest, kNearestAway, kTowardZero, kDown, kUp };

// In the order of Direction.
const std::vector<std::string>& direction_names();

struct Quantiser {
  DType dtype = DType::kF32;
  Direction direction = Direction::kNearest;  // at a tie, to the even neighbour
  // Overflow gives the largest number. It always does in a dtype without infinity and NaN.
  bool saturates = false;

  // As a node's `number`, beside its dtype.
  double number() const { return (2 * static_cast<int>(direction)) + (saturates ? 1 : 0); }
  static Quantiser of(DType dtype, double number) {
    const auto code = static_cast<int>(number);
    return {dtype, static_cast<Direction>(code / 2), code % 2 == 1};
  }

  // Those of the dtype.
  double lowest() const;
  double largest() const;
  // What a number past them becomes in size, if it does not saturate.
  std::optional<double> overflow() const;
};

// NaN stays NaN, also where the dtype has none.
Values quantised(const Values& x, const Quantiser& how);

}  // namespace opcheck
