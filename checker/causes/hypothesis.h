// A hypothesis is another computation that the kernel may be doing. All are derived from the op's
// graph, so they serve every op and every order.
#pragma once

#include "checker/checks/verification.h"

namespace opcheck {

// One failing result of one call.
struct Symptom {
  const Verification& verification;
  const Invocation& invocation;
  size_t output = 0;

  const Program& program() const { return verification.program(); }
  const Graph& graph() const { return program().graph(); }
  const DerivativeOrder& order() const { return program().at_order(invocation.order); }
  const Slot& slot() const { return order().outputs[output]; }
  const Values& got() const { return invocation.seen.outputs[output]; }
  const Expected& expected() const { return invocation.expected[output]; }
  Criterion criterion() const { return invocation.criterion(output); }
  // The same result of another call.
  Symptom on(const Invocation& other) const { return {verification, other, output}; }
  // The nodes behind the result, and the input slots among them.
  std::vector<int> nodes() const { return graph().needed_by(std::array{slot().node}); }
  std::vector<size_t> input_slots() const;
  // The error's root mean square over the value's.
  double relative_error() const;
  // How many evaluations of the graph one family of hypotheses may spend.
  double affordable() const;
  // The kernel's result less the exact one; zero where that is not finite.
  Values error() const;
  // Whether an allowance can bear on it at all.
  bool has_budget() const;
};

// One for each result of the call that fails.
std::vector<Symptom> symptoms_of(const Verification& verification, const Invocation& invocation);

using Inputs = std::vector<Values>;

// Gives a node another value, or no array to leave it as it is.
using Override = std::function<Values(int id, const std::vector<Values>& arguments)>;
Values evaluate_with(const Symptom& symptom, const Inputs& inputs, const Override& change = {});

// What a case would have to say, if a cause is intended.
struct Remedy {
  Allowances precision;
  std::string step;  // the one that `precision` is for, if that is known
  Attributes attributes;
  Override model;  // the kernel's own arithmetic, where a hypothesis has reproduced it
};

struct Explanation {
  Cause cause;
  std::optional<Remedy> remedy;
  bool is_inferred = false;  // from the statistics of the errors, which were not reproduced
  int node = -1;             // the step that it blames, if it is about one
};

struct Hypothesis {
  Explanation explanation;
  std::function<Values(const Inputs&)> predict;  // no array if it does not apply
  // It rounds coarsely, so a last bit may flip a rounding and spoil a few elements.
  bool is_chaotic = false;
  double cost = 1;  // in evaluations of the graph
  // It quantises, so a code that flips in each block may leave a small part of the error.
  bool may_flip = false;
  // It changes the size of the rounding errors too, so a small part of the error may be left.
  bool changes_rounding = false;
};

std::vector<Hypothesis> attribute_hypotheses(const Symptom& symptom);
// GELU by erf in place of its tanh approximation, or the other way round, however it is spelled.
std::vector<Hypothesis> gelu_hypotheses(const Symptom& symptom);
// Another value of a constant in the graph, such as an eps or a scale.
std::vector<Hypothesis> constant_hypotheses(const Symptom& symptom);
// An addition, a factor, a function, a bound or a mask that is left out.
std::vector<Hypothesis> omission_hypotheses(const Symptom& symptom);
// One input in the place of another, or frequencies that are a power of two times the reference's.
std::vector<Hypothesis> other_input_hypotheses(const Symptom& symptom);
// A softmax whose sum has more terms, as from padding that is not masked.
std::vector<Hypothesis> padded_softmax_hypotheses(const Symptom& symptom);
// Another activation function, where the graph is no more than one.
std::vector<Hypothesis> activation_hypotheses(const Symptom& symptom);
// `attribute` is fitted to the kernel's output.
std::vector<Hypothesis> fitted_attribute_hypotheses(const Symptom& symptom);
// Another scale, order of nibbles, zero point, rounding or format.
std::vector<Hypothesis> quantisation_hypotheses(const Symptom& symptom);
// The cause's name, if another value of this attribute explains a result.
std::string cause_of_attribute(const Op& op, const std::string& name, const Attribute& value);
std::vector<Hypothesis> transposition_hypotheses(const Symptom& symptom);
std::vector<Hypothesis> missing_term_hypotheses(const Symptom& symptom);
std::vector<Hypothesis> narrow_input_hypotheses(const Symptom& symptom);
std::vector<Hypothesis> narrow_step_hypotheses(const Symptom& symptom);
std::vector<Hypothesis> accumulator_hypotheses(const Symptom& symptom);

std::optional<Explanation> truncating_store(const Symptom& symptom);

// The c for which c times `model` fits `data` best, weighing each element by the RMS error.
double best_factor(const Values& data, const Values& model, const Values& rms_error);

// Fits the kernel's errors, on one call or several, by a multiple of those that a fault would give.
class Regression {
 public:
  void add(const Symptom& symptom, const Values& error, const Values& predicted);

  double factor() const { return along_ / predicted_; }
  // Of the errors' sum of squares.
  double explained() const { return along_ * factor() / errors_; }
  // The factor over its standard error.
  double significance() const { return std::sqrt(count_ * explained() / left()); }
  double count() const { return count_; }

 private:
  double left() const { return std::max(1 - explained(), 1e-9); }

  double count_ = 0;
  double errors_ = 0;
  double along_ = 0;
  double predicted_ = 0;
};

}  // namespace opcheck
