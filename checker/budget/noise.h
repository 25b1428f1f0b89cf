// Turns an own error into one draw of it.
//
// Kernels differ in which of their errors are one and the same number, so there are two kinds of
// sample. In an *alike* one, whatever could be shared is: equal values round alike, a systematic
// error has one sign, and all uses of a value see one rounding of it. In an *apart* one, each
// element and each use has a draw of its own.
#pragma once

#include "ops/graph/primitive.h"

namespace opcheck {

// One pass through the graph: a sample, or the run that really rounds.
struct Run {
  static constexpr int kRounded = -1;
  int sample = kRounded;

  bool really_rounds() const { return sample == kRounded; }
  bool is_apart() const { return sample % 2 == 1; }
};

// Names the source of a draw. Equal sources give equal draws.
struct NoiseSource {
  int node = 0;
  int user = -1;
};

inline bool is_none(const OwnError& error) {
  return !error.rounding && !error.random && !error.systematic;
}

// `value`, with one draw of the error of a step whose exact value is `exact`. No array stands for
// the exact value, here and in the result.
Values with_error(const Values& value, const Values& exact, const OwnError& error,
                  const Precision& precision, Run run, NoiseSource source);

// The RMS error of those draws.
Values rms_error_of(const Values& exact, const OwnError& error, const Precision& precision);

// `value`, further from `exact` by that RMS error in quadrature. No array stands for the exact
// value.
Values with_rms_error(const Values& value, const Values& exact, const OwnError& error,
                      const Precision& precision);

// A draw of variance 1 for each element.
Values plain_noise(const Shape& shape, Run run, NoiseSource source);

// For each element `a` or `b`. Of two samples of one kind in a row, one takes each. In alike ones,
// elements with equal `keys` choose alike.
Values either(const Values& a, const Values& b, const Values& keys, Run run, NoiseSource source);

}  // namespace opcheck
