// What a correct kernel may do to the numbers.
#pragma once

#include "specs/case.h"

namespace opcheck {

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

  bool operator==(const Precision&) const = default;
};

// The case's allowances for one result, over the defaults for its types and device.
Precision precision_of(const Case& c, const Program& program, const Slot& result, Device device);

// The case's own tolerance for a result, if it has one.
std::optional<Tolerance> tolerance_of(const Case& c, const Slot& result);

}  // namespace opcheck
