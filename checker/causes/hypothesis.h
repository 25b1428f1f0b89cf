// A hypothesis is another computation that the kernel may be doing. All are derived from the op's
// graph, so they serve every op and every order.
#pragma once

#include "checker/checks/verification.h"

namespace opcheck {

// One failing result of one call.
struct Symptom {
  Verification& verification;
  const Invocation& invocation;
  size_t output = 0;

  const Slot& slot() const {
    return verification.program().level(invocation.order).outputs[output];
  }
  const Graph& graph() const { return verification.program().graph(); }
  const Values& got() const { return invocation.seen.outputs[output]; }
  const Expected& expected() const { return invocation.expected[output]; }
  // The nodes behind the result, and the input slots among them.
  std::vector<int> nodes() const { return graph().needed_by(std::array{slot().node}); }
  std::vector<size_t> input_slots() const;
  // The error's root mean square over the value's.
  double relative_error() const;
  // How many evaluations of the graph one family of hypotheses may spend.
  double affordable() const;
};

using Inputs = std::vector<Values>;

struct Hypothesis {
  Cause cause;
  std::function<Values(const Inputs&)> predict;  // no array if it does not apply
  // It rounds coarsely, so a last bit may tip a rounding and spoil a few elements.
  bool is_chaotic = false;
  double cost = 1;  // in evaluations of the graph
};

// Gives a node another value, or no array to leave it as it is.
using Override = std::function<Values(int id, const std::vector<Values>& arguments)>;
Values evaluate_with(const Symptom& symptom, const Inputs& inputs, const Override& change = {});

std::vector<Hypothesis> attribute_hypotheses(const Symptom& symptom);
// `attribute` is fitted to the kernel's output.
std::vector<Hypothesis> fitted_attribute_hypotheses(const Symptom& symptom);
std::vector<Hypothesis> transposition_hypotheses(const Symptom& symptom);
std::vector<Hypothesis> missing_term_hypotheses(const Symptom& symptom);
std::vector<Hypothesis> narrow_input_hypotheses(const Symptom& symptom);
std::vector<Hypothesis> accumulator_hypotheses(const Symptom& symptom);

// Rounding in an order that no hypothesis guessed, told by its statistics.
std::optional<Cause> truncating_store(const Symptom& symptom);
std::optional<Cause> unknown_narrow_sums(const Symptom& symptom);

// The line of spec for a shortcut that has no cause's name, if the result passes with it.
std::string admitting_shortcut(const Symptom& symptom);

// The c for which c times `model` fits `data` best, weighing each element by the spread.
double best_factor(const Values& data, const Values& model, const Values& spread);

}  // namespace opcheck
