// Holds a result against what was expected. With z = error / RMS error, a tensor fails on the
// largest |z|, on the root mean square of z, or on its bias: the mean of z sign(value).
#pragma once

#include "checker/budget/expected.h"
#include "checker/limits.h"
#include "specs/case.h"

namespace opcheck {

// What may differ, and by how much.
struct Criterion {
  const Expected* expected = nullptr;
  std::optional<Tolerance> tolerance;  // in place of the RMS error
  bool elements_only = false;          // no statistics over the tensor

  // The largest error that each element may have.
  Values allowed() const;
};

// Each statistic is a share of its limit, so that 1 is the edge.
struct Scores {
  double largest = 0;
  double root_mean_square = 0;
  double bias = 0;        // positive away from zero
  int64_t over = 0;       // elements past their own limit
  int64_t unbounded = 0;  // elements whose budget is infinite or NaN
  // The smallest relative error that would have failed: on every element, and on a typical one.
  double smallest_fault = kNaN;
  double smallest_lone_fault = kNaN;
  // Whether a tensor of zeros would have passed, though the reference is not zero.
  bool zeros_would_pass = false;
  // Whether the result is so near a limit that more samples could change the verdict.
  bool in_doubt = false;

  double worst() const { return std::max({largest, root_mean_square, std::abs(bias)}); }
  bool passed() const { return worst() <= 1; }
};

// `given`, with the exact value for each other that is as good: a code at a rounding boundary, or a
// place at a tie.
Values admitted(const Values& given, const Criterion& criterion);

Scores score(const Values& got, const Criterion& criterion);

// A tensor may be scored part by part.
struct PartScores {
  struct Sums {
    double count = 0;
    double squares = 0;       // of z
    double signal = 0;        // squares of value / RMS error
    double clear = 0;         // elements whose value stands out of its budget
    double bias = 0;          // z sign(value), over those
    double bias_rounded = 0;  // the same, from the correctly rounded value
    double height = 0;        // |value| / RMS error, over those
  };
  Scores elements;
  Sums sums;
  Averages averages;
  int64_t size = 0;
  bool has_tolerance = false;
  bool may_be_zero = false;  // each element has a range, which holds zero
  // These are counted only if zeros would pass each element.
  int64_t nonzero = 0;
  int64_t nans = 0;
};
PartScores score_part(const Values& given, const Criterion& criterion);
Scores score_of_parts(const std::vector<PartScores>& parts);

// Each element's error over what it is allowed; infinite where NaN or infinity is out of place.
Values error_ratios(const Values& got, const Criterion& criterion);

}  // namespace opcheck
