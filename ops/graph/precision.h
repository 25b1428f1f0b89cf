// What a right kernel may do to the numbers.
#pragma once

#include "ops/tensor/dtype.h"

namespace opcheck {

// Truncating sums are what tensor cores do; kTruncate extends that to every rounding.
enum class Rounding : uint8_t { kNearest, kTruncateSums, kTruncate };

struct Precision {
  Format compute = kF32;       // what functions are evaluated in
  Format accumulate = kF32;    // what partial sums are rounded to
  Format intermediate = kF32;  // what each step's result may be rounded to
  Format operand = kF32;       // what the operands of a matrix product may be rounded to
  bool operands_truncated = false;
  Rounding rounding = Rounding::kNearest;
  bool short_sums = false;  // fp8 tensor cores keep about 14 bits between promotions
  bool flush = false;
  bool fast_functions = false;
  bool logsumexp = false;

  // The smallest number that survives in a format.
  double smallest(const Format& format) const {
    return flush ? format.smallest_normal() : format.smallest();
  }
  bool operator==(const Precision&) const = default;
};

}  // namespace opcheck
