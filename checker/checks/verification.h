// One implementation on one case: what checks need to make calls and to compare their results.
#pragma once

#include <list>

#include "checker/checks/findings.h"
#include "checker/data/dataset.h"

namespace opcheck {

// What all implementations of a case share, so that each reference is computed once.
class Problem {
 public:
  explicit Problem(const Case& c) : case_(c), program_(c.signature) {}

  const Case& spec() const { return case_; }
  const Program& program() const { return program_; }
  Dataset& dataset(Device device, int draw = 0) {
    return datasets_.try_emplace({device, draw}, case_, program_, device, draw).first->second;
  }
  // The same case with these choices, and with the reference's draws from that seed.
  Problem& with_choices(Choices choices, int draws_seed = 0);

  // If the reference chooses otherwise than the kernel: the problem with the reference's choices.
  Problem* witness = nullptr;

 private:
  const Case& case_;
  Program program_;
  std::map<std::pair<Device, int>, Dataset> datasets_;
  std::list<Case> chosen_cases_;
  std::list<Problem> chosen_;
};

// Checks get it as a constant, and return their findings.
struct Verification {
  Problem& problem;
  const Target& target;
  Harness& harness;
  std::vector<Invocation> first;  // the first call of each order
  Findings found;                 // by the checks so far

  const Case& spec() const { return problem.spec(); }
  const Program& program() const { return problem.program(); }
  Dataset& dataset(int draw = 0) const { return problem.dataset(target.device, draw); }
  int orders() const { return static_cast<int>(first.size()); }
  // Whether the op's text holds for the case's own data alone.
  bool assumes_data() const { return !program().graph().assumptions.empty(); }

  // A call of `order` on a dataset, not yet made. It gets the results of the first call of order 0.
  Invocation prepare(Dataset& dataset, int order, std::string run = "", CallPlan plan = {}) const;
  // Makes the call, and examines it.
  Findings call(Invocation& invocation) const;
  // The same for a call that the case asks for, so that it is a gap if the kernel does not support
  // it.
  Findings call_claimed(Invocation& invocation) const;
  // How a call ended, what it did to memory, and whether its results are right.
  Findings examine(Invocation& invocation) const;

  // No kernel can be blamed where the maths itself gives NaN, or leaves the range of its numbers.
  bool is_ill_posed(const Arrays& inputs, int order) const;
};

// The findings of `check(order)` for each order that had a first call, up to the first that fails.
template <class CheckOrder>
Findings for_each_order(const Verification& verification, const CheckOrder& check) {
  Findings found;
  for (int order = 0; order < verification.orders() && !found.failed(); ++order)
    found += check(order);
  return found;
}

}  // namespace opcheck
