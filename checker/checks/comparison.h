// Turns scores into checks that a person can read.
#pragma once

#include "checker/budget/scores.h"
#include "reports/result.h"

namespace opcheck {

Status status_of(const Scores& scores);
// A check with the status and the figures of these scores.
Check figures_of(const Scores& scores);

// Fills in everything but the check's kind, order and tensor.
Check compare(const Values& got, const Criterion& criterion, const Scores& scores);
inline Check compare(const Values& got, const Criterion& criterion) {
  return compare(got, criterion, score(got, criterion));
}

// The same, where no bit may differ.
Check compare_bits(const Values& got, const Values& before);

// A failure if any element is marked as `wrong`. `how` says what is wrong with those.
Check failure_where(const Values& wrong, const Values& got, const Values& expected,
                    const std::string& how);

// Where the elements with a ratio above 1 lie, if they have a pattern: "the last column".
std::string error_pattern(const Values& ratios);

}  // namespace opcheck
