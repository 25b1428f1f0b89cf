// Floats and masks that kernels trip over.
#pragma once

#include "checker/data/patterns.h"
#include "specs/case.h"

namespace opcheck {

// The kinds of values that suit an input, the plainest first.
std::vector<ValueChoice> value_choices(const Program& program, const std::string& input,
                                       DType dtype, const Source& source);
// Those that no fill gives. `window` moves a sweep along.
Values special_values(const ValueChoice& wanted, const Program& program, const Slot& slot,
                      uint64_t seed, int64_t window);

// How far values are from those that a kernel is known to be meant for.
enum class Distance : uint8_t {
  kNear,
  kUnlike,  // a reference's example, and a right algorithm of another kind may round worse there
  kFar,     // beyond its sign or its share between 0 and 1, or beyond any usual value
};
// `example` is a reference's, or no array.
Distance distance_of(Pattern choice, const Values& values, const Values& example);

}  // namespace opcheck
