// Calls on values that reach into the tails of activations.
#include <numeric>

#include "checker/checks/quotient.h"
#include "checker/checks/traced.h"
#include "checker/checks/variations.h"
#include "checker/data/tail_values.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

// By result, the root mean square of its finite elements, but no more than 1.
std::vector<double> typical_sizes(Expectation& expectation) {
  std::vector<std::vector<double>> norms(expectation.slots().size());
  expectation.for_each_value(
      [&](size_t i, const Values& x) { norms[i].push_back(finite_norm(x)); });
  std::vector<double> sizes;
  for (std::vector<double>& each : norms) {
    std::ranges::sort(each);  // Tiles come in any order.
    const double norm = std::accumulate(each.begin(), each.end(), 0.0,
                                        [](double a, double b) { return std::hypot(a, b); });
    sizes.push_back(
        std::min(1.0, norm / std::sqrt(element_count(expectation.slots()[sizes.size()].shape))));
  }
  return sizes;
}

// Right kernels differ in how well they keep a tiny result, so there errors count against the
// tensor's typical element. They also differ in how they form a large argument, such as by a
// difference of two running sums, and an exponential turns that into a relative error.
Standard against_typical_elements(Standard standard) {
  standard.elements_only = true;
  standard.widen = [sizes = typical_sizes(*standard.expectation)](size_t i, Expected& expected) {
    if (!is_float(expected.dtype)) return;
    const double typical = sizes[i];
    const double least = format_of(expected.dtype).unit() * typical;
    const double share =
        limits::kTailRoundings * (expected.dtype == DType::kF64 ? kF64 : kF32).unit();
    const auto widened = [=](double s, double v) {
      return quadrature(quadrature(s, least),
                        share * std::max(is_finite(v) ? std::abs(v) : 0, typical));
    };
    expected.rms_error = map(widened, expected.rms_error, expected.value);
  };
  return standard;
}

Findings call_in_tails(const Verification& verification, Dataset& dataset, int orders) {
  Findings found;
  Arrays saved;
  for (int order = 0; order < orders && !found.failed(); ++order) {
    Invocation invocation = verification.prepare(dataset, order, "in the activation's tails");
    invocation.saved = saved;
    invocation.standard = against_typical_elements(invocation.standard);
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
    throw UnfitData("the trace does not hold");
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
      return {.notes = {"the op has no value in its activations' tails, so they were not tried"}};
    std::optional<Findings> found = call_on_each(verification, values.cases);
    if (!found) continue;
    // The tails have a wider budget, so they can fail a kernel but cannot verify it by themselves.
    found->expected_something = false;
    if (values.unreached > 0)
      found->notes.push_back("no call reached the tails of " +
                             counted(values.unreached, "activation"));
    return *found;
  }
}

}  // namespace opcheck
