// What checks return. Findings are only ever added up, and verdict.h decides what they amount to.
#pragma once

#include "checker/budget/measurement.h"
#include "checker/worker/harness.h"
#include "reports/result.h"

namespace opcheck {

// One call, with all that it takes to make it again and to check it.
struct Invocation {
  int order = 0;
  std::string run;  // says which call this is; empty for the first
  Arrays inputs;
  Arrays saved;
  CallPlan plan;
  Standard standard;
  bool is_exact = false;  // on integers
  // If set, the call differs from one that passed in one thing only, and these name it.
  std::optional<std::vector<Cause>> causes;

  // Once it has been made.
  Observation seen;
  std::vector<Expected> expected;  // as in a Comparison
  bool is_refused =
      false;  // The kernel raised an exception on these values, as the reference does.

  bool is_tiled() const { return standard.expectation && standard.expectation->is_tiled(); }
  Criterion criterion(size_t output) const { return standard.criterion(output, expected[output]); }
};

// Why a case gets no verdict, whatever its checks say.
struct NoVerdict {
  Status status = Status::kInconclusive;
  std::string reason;
};

// The first layer of a module that is wrong on its own inputs.
struct WrongLayer {
  std::string path;
  std::vector<Cause> causes;
  int products = 0;  // in the whole module
};

struct Findings {
  std::vector<Check> checks;  // of every call
  std::vector<std::string> notes;
  std::vector<std::string> gaps;      // what the case asks for, and could not be verified
  std::vector<std::string> hints;     // notes, or the reason if the case fails
  std::set<std::string> unchecked;    // trained parameters of the kernel that are no inputs
  std::optional<Invocation> failure;  // the first call that failed
  bool broke = false;                 // the kernel did worse than give a wrong value
  std::string crash;                  // how the first call that gave no results ended
  std::string crash_output;
  bool expected_something = false;  // outside the tails, a result of order 0 was not all zeros
  std::string not_implemented;  // why there was no call of the next order, which is not demanded
  std::optional<NoVerdict> no_verdict;
  std::optional<WrongLayer> wrong_layer;

  bool failed() const { return failure.has_value(); }
  bool contradicts_opcheck() const {
    return std::ranges::any_of(checks, &Check::contradicts_opcheck);
  }
  // Adds a check of this call.
  void add(const std::string& kind, const Invocation& call, const std::string& tensor, Check check);
  Findings& operator+=(Findings later);
};

}  // namespace opcheck
