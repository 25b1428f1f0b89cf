// Calls on values that reach into the tails of activations.
#include "checker/checks/odd_values.h"
#include "checker/checks/traced.h"
#include "checker/checks/variations.h"
#include "checker/data/tail_values.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

Findings call_in_tails(const Verification& verification, Dataset& dataset, int orders) {
  Findings found;
  Arrays saved;
  for (int order = 0; order < orders && !found.failed(); ++order) {
    Invocation invocation = verification.prepare(
        dataset, order, "with very large arguments, in the activation's tails");
    invocation.saved = saved;
    invocation.standard = for_gross_errors(invocation.standard, &dataset);
    found += verification.call(invocation);
    if (!invocation.seen.done()) break;
    if (order == 0) saved = invocation.seen.saved;
    if (order == 0 && !found.failed()) found += check_grad_modes(verification, invocation);
    if (found.failed() && !found.broke && verification.is_ill_posed(invocation.inputs, order))
      return {};
  }
  return found;
}

// The same where the reference reads its data in Python, and so has to be traced on it.
Findings call_on_a_new_trace(const Verification& verification, const Arrays& inputs) {
  Case c;
  try {
    c = traced_on(verification.spec(), verification.program(), inputs);
  } catch (const Error& refusal) {
    throw UnfitData(refusal.what());
  }
  Problem problem(c);
  const Verification inner{problem, verification.target, verification.harness};
  if (check_trace(inner, inputs, inner.dataset().standard(0)).no_verdict)
    throw UnfitData("the reference takes different branches on these values");
  inner.harness.open(c, problem.program(), inner.target);
  Findings found = call_in_tails(inner, inner.dataset(), verification.orders());
  verification.harness.open(verification.spec(), verification.program(), verification.target);
  if (found.failure) {
    // Causes would be sought in the other graph, which ends here.
    found.failure->causes.emplace();
    found.failure->standard.expectation = nullptr;
  }
  return found;
}

// Nothing if the op has no value on this data.
std::optional<Findings> call_on_each(const Verification& verification,
                                     const std::vector<Case>& cases) try {
  Findings found;
  for (size_t i = 0; i < cases.size() && !found.failed(); ++i) {
    Dataset dataset(cases[i], verification.program(), verification.target.device);
    found += verification.assumes_data()
                 ? call_on_a_new_trace(verification, dataset.inputs(0))
                 : call_in_tails(verification, dataset, verification.orders());
  }
  return found;
} catch (const UnfitData&) {
  verification.harness.open(verification.spec(), verification.program(), verification.target);
  return std::nullopt;
}

}  // namespace

Findings check_tails(const Verification& verification) {
  if (!verification.spec().tolerance.empty()) return {};
  // A reference may refuse values past some size. Then smaller ones are tried.
  for (int attempt = 0;; ++attempt) {
    const TailValues values =
        tail_values(verification.spec(), verification.program(), verification.dataset(),
                    limits::kTailReach * std::pow(limits::kTailRetreat, attempt));
    if (attempt > 0 && values.cases.empty())
      return {.notes = {"the op is undefined for very large arguments of its activations, so they "
                        "were not tried"}};
    std::optional<Findings> found = call_on_each(verification, values.cases);
    if (!found) continue;
    // The tails have a wider budget, so they can fail a kernel but cannot verify it by themselves.
    found->expected_something = false;
    if (values.unreached > 0)
      found->notes.push_back("no call gave very large arguments to " +
                             counted(values.unreached, "activation"));
    return *found;
  }
}

}  // namespace opcheck
