// Calls on other values than the case's own: small integers, and new random values.
#include "checker/budget/tiled.h"
#include "checker/checks/traced.h"
#include "checker/checks/variations.h"
#include "checker/data/integers.h"
#include "ops/graph/evaluate.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

void run_integers(Verification& verification, int order) {
  const std::optional<IntegerData> data =
      verification.spec().tolerance.empty() && !is_tiled(verification.program(), order)
          ? IntegerData::plan(verification.spec(), verification.program(), order,
                              verification.dataset())
          : std::nullopt;
  if (!data) return;
  const int64_t period = data->period();
  const int64_t phases =
      std::min({period, limits::kMostIntegerCalls,
                1 + static_cast<int64_t>(limits::kIntegerWork / std::max(data->work(), 1.0))});
  std::vector<Values> saved;
  bool is_broken = false;
  // False if these terms could not be tried.
  const auto run_phase = [&](int64_t i, int64_t phase, int64_t splits) {
    const double poison = (i + order) % 2 == 0 ? kFinitePoison : -kFinitePoison;
    Invocation invocation{.order = order,
                          .run = "on small integers",
                          .inputs = data->inputs(phase, splits),
                          .plan = {{poison, poison}},
                          .exact = true};
    if (!meets_assumptions(verification, invocation.inputs)) return false;
    std::optional<std::vector<Expected>> expected = data->expected(invocation.inputs);
    if (!expected) return false;
    if (order > 0 && saved.empty()) {
      Invocation forward{.run = invocation.run, .inputs = invocation.inputs};
      is_broken = !verification.make(forward);
      saved = forward.seen.saved;
    }
    invocation.saved = saved;
    invocation.expected = std::move(*expected);
    is_broken = is_broken || !verification.make(invocation);
    return !is_broken;
  };
  int64_t made = 0;
  for (int64_t i = 0; i < phases && !verification.failed(); ++i) {
    const int64_t phase = i * period / phases;
    // Terms that happen to add up to too much are tried in two halves.
    if (run_phase(i, phase, 1) ||
        (!is_broken && run_phase(i, phase, 2) && run_phase(i, phase + period, 2)))
      ++made;
    if (is_broken) return;
  }
  if (made < period && !verification.failed()) {
    verification.result.notes.push_back(
        cat("order ", order, ": the integer run used ", made, " of every ", period, " terms"));
  }
}

// Random inputs, back to front, are new data. Unless an op looks at positions, its results turn
// with them.
bool can_reverse(const Verification& verification) {
  const Program& program = verification.program();
  const auto is_positional = [&](int id) {
    const Node& node = program.graph()[id];
    return node.is("iota") || node.is("table") || node.is("slice") || node.is("bitcast") ||
           node.is("scatter_max") || node.is(Family::kCopy) ||
           (node.is(Family::kSum) && !node.adds_along_axes()) || is_ordering(node);
  };
  const auto is_fixed = [](const auto& entry) {
    return entry.second.given || entry.second.is_kept ||
           (entry.second.fill && entry.second.fill->kind == Fill::Kind::kConstant);
  };
  return std::ranges::none_of(program.graph().needed_by(program.level(0).roots()), is_positional) &&
         std::ranges::none_of(verification.spec().sources, is_fixed);
}

void reverse(Invocation& invocation) {
  for (Values& x : invocation.inputs) x = x.is_compact() ? x.reversed() : x.reversed().dense();
  for (Expected& each : invocation.expected) {
    for (Values* x : {&each.value, &each.spread, &each.lowest, &each.highest}) *x = x->reversed();
  }
}

// Whether the op is defined on these values wherever it is on the case's own.
bool is_defined_on(Verification& verification, Dataset& other) try {
  const auto lost = [&](Dataset& dataset, int order) {
    int64_t count = 0;
    const auto add = [&](size_t, const Values& x) {
      count += x ? count_if([](double v) { return !is_finite(v); }, x) : 0;
    };
    const Program& program = verification.program();
    if (verification.streams(order)) {
      for_each_tile(program.graph(), program.level(order).roots(), dataset.inputs(order), add);
    } else {
      for (const Expected& each : dataset.roughly_expected(order)) add(0, each.value);
    }
    return count;
  };
  for (int order = 0; order < verification.orders(); ++order) {
    if (lost(other, order) > lost(verification.dataset(), order)) return false;
  }
  return true;
} catch (const UnfitData&) {
  return false;
}

// Values in the likeness of examples may leave the op's domain, or give it nothing to do.
bool is_telling(Verification& verification, Dataset& dataset) {
  return !verification.program().op().typed ||
         (is_defined_on(verification, dataset) &&
          (verification.expected_something || !are_all_zero(dataset.roughly_expected(0))));
}

enum class Drawn : uint8_t { kDone, kCutShort, kRefused };

// The case's own dataset is taken back to front.
Drawn run_draw(Verification& verification, Dataset& dataset, const std::string& run,
               bool with_subsets) {
  std::vector<Values> saved;
  for (int order = 0; order < verification.orders() && !verification.failed(); ++order) {
    Invocation invocation =
        verification.prepare(dataset, order, run, {{kFinitePoison, kFinitePoison}});
    if (&dataset == &verification.dataset()) reverse(invocation);
    invocation.saved = saved;
    if (with_subsets && run_subsets(verification, invocation)) continue;
    call_claimed(verification, invocation);
    if (!invocation.seen.done()) return invocation.is_refused ? Drawn::kRefused : Drawn::kCutShort;
    if (order > 0) continue;
    saved = invocation.seen.saved;
    if (!is_large(verification.program())) run_grad_modes(verification, invocation);
  }
  return Drawn::kDone;
}

// Where some inputs must fit each other, as in log(a - b), the others can still get new values.
void redraw_each_input(Verification& verification) {
  std::vector<std::string> kept;
  for (const Slot& slot : verification.program().level(0).inputs) {
    if (!slot.present() || source_of(verification.spec(), slot).is_kept || verification.failed())
      continue;
    Case c = verification.spec();
    for (auto& [name, source] : c.sources) source.is_kept = name != slot.name;
    Dataset dataset(c, verification.program(), verification.target.device, 1);
    if (!is_telling(verification, dataset) ||
        run_draw(verification, dataset, "on new values of " + slot.name, false) == Drawn::kRefused)
      kept.push_back(slot.name);
  }
  if (!kept.empty()) {
    verification.result.notes.push_back(
        cat("the op is not defined on new values of ", some_of(kept), ", so none were tried"));
  }
}

}  // namespace

// New data at the same addresses shows stale caches. A finite poison shows what NaN does not.
bool run_new_data(Verification& verification) {
  for (int order = 0; order < verification.orders() && !verification.failed(); ++order)
    run_integers(verification, order);
  // Such an op gets its new data with a new trace.
  if (verification.is_pinned() || verification.failed()) return false;
  const bool large = is_large(verification.program());
  Drawn drawn = Drawn::kRefused;
  for (int draw = large && can_reverse(verification) ? 0 : 1;
       draw <= limits::kMostDraws && drawn == Drawn::kRefused; ++draw) {
    Dataset& dataset = verification.dataset(draw);
    if (draw == 0 || is_telling(verification, dataset))
      drawn = run_draw(verification, dataset, "on new data at the same addresses", large);
  }
  if (drawn == Drawn::kRefused && verification.expected_something) redraw_each_input(verification);
  const auto is_signed = [](const auto& entry) { return entry.second.is_signed; };
  if (std::ranges::any_of(verification.spec().sources, is_signed) && !verification.failed()) {
    Dataset& dataset = verification.dataset(Dataset::kSignedDraw);
    if (is_defined_on(verification, dataset))
      run_draw(verification, dataset, "on values of both signs", false);
  }
  return large && drawn == Drawn::kDone;
}

}  // namespace opcheck
