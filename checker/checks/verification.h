// One implementation on one case: its calls, and the checks that they gave.
#pragma once

#include "checker/data/dataset.h"
#include "checker/worker/harness.h"
#include "reports/result.h"

namespace opcheck {

// What all implementations of a case share, so that each reference is computed once.
class Problem {
 public:
  explicit Problem(const Case& c) : case_(c), program_(Program::of(c.signature)) {}

  const Case& spec() const { return case_; }
  const Program& program() const { return *program_; }
  Dataset& dataset(Device device, int draw = 0) {
    return samples_.try_emplace({device, draw}, case_, *program_, device, draw).first->second;
  }

 private:
  const Case& case_;
  std::shared_ptr<const Program> program_;
  std::map<std::pair<Device, int>, Dataset> samples_;
};

// One call, with all that it takes to make it again and to judge it.
struct Invocation {
  int order = 0;
  std::string run;  // says which call this is; empty for the first
  std::vector<Values> inputs;
  std::vector<Values> saved;
  CallPlan plan;
  std::vector<Expected> expected;
  bool is_streamed = false;  // `expected` is empty: each tile is judged as it is worked out
  bool exact = false;        // on integers
  // If set, only gross faults are looked for: no statistics, and `expected` goes through this.
  std::function<void(Expected&)> coarsen;
  // If set, the call differs from one that passed in one thing only, and these name it.
  std::optional<std::vector<Cause>> causes;
  Observation seen;
  bool is_refused =
      false;  // The kernel raised an exception on these values, as the reference does.

  bool is_rough() const {
    return is_streamed || std::ranges::any_of(expected, &Expected::is_rough);
  }
};

// The case with values that reach into its activations' tails.
struct Tails {
  Tails(Case c, const Program& program, Device device)
      : spec(std::move(c)), dataset(spec, program, device) {}
  Case spec;
  Dataset dataset;
};

struct TailData {
  std::vector<std::unique_ptr<Tails>> cases;
  int64_t unreached = 0;  // activations
};

class Verification {
 public:
  Verification(Problem& problem, const Target& target, Harness& harness, CaseResult& result)
      : problem(problem), target(target), harness(harness), result(result) {}

  const Case& spec() const { return problem.spec(); }
  const Program& program() const { return problem.program(); }
  Dataset& dataset(int draw = 0) const { return problem.dataset(target.device, draw); }

  // A call of `order` on a dataset, not yet made. It gets the results of the first call of order 0.
  Invocation prepare(Dataset& dataset, int order, std::string run = "", CallPlan plan = {}) const;
  // Makes the call and records its checks. False if the kernel gave no results.
  bool make(Invocation& invocation);
  // The same for a call that has been made.
  bool take(Invocation& invocation);
  // Whether the results of this order are too large for their expected values to be kept.
  bool streams(int order) const;
  // Gives a streamed call its expected values, whole.
  void hold(Invocation& invocation) const;
  PrecisionOf precision_of_slots() const {
    return [this](const Slot& slot) { return dataset().precision(slot); };
  }
  Criterion criterion(const Invocation& invocation, size_t output) const;
  // Keeps the worst check of each kind, order and tensor.
  void record(const std::string& kind, const Invocation& invocation, const std::string& tensor,
              Check check);
  // Something that the case asks for could not be verified.
  void doubt(const std::string& reason);

  // Our own derivative of this order is wrong, so it can fail no kernel.
  void distrust(int order);

  // Whether the first call was asked the same and gave the same, which needs no second judging.
  bool repeats_first(const Invocation& invocation, size_t output) const;
  // Whether the op's text holds for the case's own data alone.
  bool is_pinned() const { return !program().graph().assumptions.empty(); }
  // No kernel can be blamed where the maths itself gives NaN, or leaves the range of its numbers.
  bool is_ill_posed(const Arrays& inputs, int order) const;
  int orders() const { return static_cast<int>(first.size()); }
  bool failed() const { return failure.has_value(); }
  bool is_inconclusive() const;

  Problem& problem;
  const Target& target;
  Harness& harness;
  CaseResult& result;
  std::vector<Invocation> first;      // the first call of each order
  std::optional<Invocation> failure;  // the first call that failed
  std::optional<TailData> tails;      // from when they are sought until their calls are made
  std::set<std::string> unchecked;    // trained parameters of the kernel that are no inputs
  bool has_doubt = false;
  bool broke = false;  // it did worse than give a wrong value
  bool is_distrusted = false;
  bool expected_something = false;  // in some call, a result of order 0 was not all zeros

 private:
  std::map<size_t, Scores> scores_of(const Invocation& invocation) const;
  // Records the checks of a streamed call if they all pass. Any other verdict needs whole tensors.
  bool passes_streamed(const Invocation& invocation);
  // Samples the tiles of a large case in which the kernel has not passed yet.
  void refine(Invocation& invocation, std::map<size_t, Scores>& scores) const;
  // Records the checks against the reference, on more samples if a verdict is in doubt.
  void judge(Invocation& invocation);
};

}  // namespace opcheck
