// Calls on small integers, on which sums are exact (checker/data/integers.h).
#include "checker/checks/traced.h"
#include "checker/checks/variations.h"
#include "checker/data/integers.h"
#include "ops/support/text.h"

namespace opcheck {

Findings check_integers(const Verification& verification, int order) {
  const std::optional<IntegerData> data =
      verification.spec().tolerance.empty() && !verification.first[order].is_tiled()
          ? IntegerData::plan(verification.spec(), verification.program(), order,
                              verification.dataset())
          : std::nullopt;
  if (!data) return {};
  const int64_t period = data->period();
  const int64_t phases =
      std::min({period, limits::kMostIntegerCalls,
                1 + static_cast<int64_t>(limits::kIntegerWork / std::max(data->work(), 1.0))});
  Findings found;
  Arrays saved;
  bool is_cut_short = false;
  const auto gives_results = [&](Invocation& invocation) {
    found += verification.call(invocation);
    is_cut_short = !invocation.seen.done();
    return !is_cut_short;
  };
  // False if these terms could not be tried.
  const auto run_phase = [&](int64_t i, int64_t phase, int64_t splits) {
    const double poison = (i + order) % 2 == 0 ? kFinitePoison : -kFinitePoison;
    Invocation invocation{
        order, "on small integers", data->inputs(phase, splits), {}, {{poison, poison}}};
    if (is_cut_short || !meets_assumptions(verification, invocation.inputs)) return false;
    const std::optional<std::vector<Expected>> expected = data->expected(invocation.inputs);
    if (!expected) return false;
    if (order > 0 && saved.empty()) {
      Invocation forward{.run = invocation.run, .inputs = invocation.inputs};
      if (!gives_results(forward)) return false;
      saved = forward.seen.saved;
    }
    invocation.saved = saved;
    invocation.standard = {
        .expectation = std::make_shared<Expectation>(verification.program(), order, *expected),
        .elements_only = true};
    invocation.is_exact = true;
    return gives_results(invocation);
  };
  int64_t made = 0;
  for (int64_t i = 0; i < phases && !found.failed() && !is_cut_short; ++i) {
    const int64_t phase = i * period / phases;
    // Terms that happen to add up to too much are tried in two halves.
    if (run_phase(i, phase, 1) || (run_phase(i, phase, 2) && run_phase(i, phase + period, 2)))
      ++made;
  }
  if (made < period && !found.failed() && !is_cut_short)
    found.notes.push_back(cat("order ", order, ": the calls on small integers covered ", made,
                              " of every ", period, " terms"));
  return found;
}

}  // namespace opcheck
