// Causes that no hypothesis can reproduce bit for bit, told by the statistics of their errors. That
// a wider budget covers an error is no evidence: a lost term fits under a narrow accumulator too.
#pragma once

#include "checker/causes/hypothesis.h"
#include "checker/causes/witnesses.h"

namespace opcheck {

// Narrow sums, operands or steps, in an order that no hypothesis guessed.
std::optional<Explanation> narrow_rounding(const Symptom& symptom, const Witnesses& witnesses);

// Sums that are cut as on tensor cores, for longer than the case allows.
std::optional<Explanation> unpromoted_sums(const Symptom& symptom, const Witnesses& witnesses);

std::optional<Explanation> flushed_subnormals(const Symptom& symptom, const Witnesses& witnesses);

// Fast functions, or a softmax by way of its logsumexp.
std::optional<Explanation> shortcut(const Symptom& symptom, const Witnesses& witnesses);

// Whether the errors hold more than the remedy accounts for: a part that persists, a lost term, or
// a step that is off by a factor.
bool hides_a_fault(const Symptom& symptom, const Witnesses& witnesses, const Remedy& remedy);

// The same of rounding, from the persistence alone.
class MovedCalls;
bool persists(const Symptom& symptom, const MovedCalls& moved, const Override& model);
inline constexpr double kPersistenceAccuracy = 0.03;

// The share of the errors' squares that a right kernel would not have.
double excess_share(const Symptom& symptom);

// One real rounding, in RMS errors, as a root mean square.
inline constexpr double kOneRounding = 0.4;

// The call on which to move inputs: one on the default fills if there is one, since on special
// values a small move may change everything.
Symptom on_plain_data(const Symptom& symptom, const Witnesses& witnesses);

}  // namespace opcheck
