// A reference and a Python kernel are both run from one seed. If the kernel then makes the same
// draws, those are as good as inputs, and its results get the usual budget.
#include "checker/checks/random_results.h"
#include "checker/checks/traced.h"
#include "checker/random/samples.h"
#include "ops/graph/evaluate.h"

namespace opcheck {
namespace {

double squared_distance(const Arrays& a, const Arrays& b) {
  double total = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const auto square = [](double x, double y) { return is_finite(x - y) ? (x - y) * (x - y) : 0; };
    total += sum_over(map(square, a[i], b[i]), all_axes(a[i].shape()))[0];
  }
  return total;
}

// Whether `got` lies far nearer to `wanted` than other draws ever do.
bool shows_same_draws(const RandomSamples& samples, const Arrays& got, const Arrays& wanted) {
  const double own = squared_distance(got, wanted);
  for (int n = 0; n < limits::kLeastTestedCalls; ++n) {
    if (!(limits::kNearerThanChance * own < squared_distance(samples.sample(n), wanted)))
      return false;
  }
  return true;
}

}  // namespace

Findings check_same_draws(const Verification& verification) {
  const Program& program = verification.program();
  if (!program.op().origin) return {};
  const Arrays inputs = verification.dataset().inputs(std::max(verification.orders() - 1, 0));
  const RandomSamples samples(program, program.at_order(0).roots(), inputs);
  bool are_same = verification.target.name.kind == ImplementationName::Kind::kFramework;
  Findings found;
  for (int seed = 1; seed <= limits::kSharedSeeds && (are_same || seed == 1); ++seed) {
    const Choices draws =
        program.op().origin->draws(verification.problem.with_choices({}, seed).program(), inputs);
    const Verification exact{verification.problem.with_choices(draws, seed), verification.target,
                             verification.harness};
    const auto standard = [&](int order) { return exact.dataset().standard_for(order, inputs); };
    if (seed == 1) found += check_trace(exact, inputs, standard(0));
    if (seed == 1 && verification.orders() > 1 && !found.no_verdict)
      found += check_traced_gradients(exact, inputs, standard(1));
    if (found.no_verdict) return found;
    for (int order = 0; order < verification.orders() && are_same; ++order) {
      Invocation call{order,  "with the reference's random numbers",
                      inputs, verification.first[0].seen.saved,
                      {},     standard(order)};
      call.plan.draws = {Draws::Kind::kShared, seed};
      call.causes.emplace();
      if (order == 0) call.saved.clear();
      found += verification.call(call);
      if (order > 0) continue;
      are_same = call.seen.done() &&
                 shows_same_draws(samples, call.seen.outputs,
                                  evaluate(exact.program().graph(),
                                           exact.program().at_order(0).roots(), inputs));
    }
  }
  if (!are_same) return {.hints = found.hints};
  found.notes.emplace_back(
      "the kernel makes the reference's draws from the same seed, so each element was compared "
      "too");
  return found;
}

}  // namespace opcheck
