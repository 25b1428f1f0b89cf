// What kernels do for speed, other than round: flush subnormals, and approximate functions.
#include "checker/causes/allowance.h"
#include "checker/causes/evidence.h"
#include "checker/causes/persistence.h"
#include "ops/graph/evaluate.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

bool covers_witnesses(const Symptom& symptom, const Witnesses& witnesses, const Remedy& remedy) {
  return std::ranges::all_of(witnesses.calls, [&](const Invocation& call) {
    return coverage_of(symptom.on(call), remedy).passes;
  });
}

// The result of a kernel that takes subnormal inputs as zero, gives zero for subnormal results, or
// does both.
Values with_flushing(const Symptom& symptom, bool of_inputs, bool of_results) {
  const Inputs& inputs = symptom.invocation.inputs;
  const Format compute = symptom.verification.dataset().precision(symptom.slot()).compute;
  const auto flushed = [](const Values& x, const Format& format) {
    return map([least = format.smallest_normal()](double v) { return std::abs(v) < least ? 0 : v; },
               x);
  };
  const Values y = evaluate_with(symptom, inputs, [&](int id, const Arrays& x) {
    const Node& node = symptom.graph()[id];
    if (of_inputs && node.is("input") && !node.discrete)
      return flushed(value_of(node, x, inputs), format_of(node.dtype));
    return of_results && node.rounds() ? flushed(value_of(node, x), compute) : Values();
  });
  return of_results ? flushed(y, format_of(symptom.slot().dtype)) : y;
}

// Whether flushing gives most of the elements that fail.
bool looks_flushed(const Symptom& symptom, bool of_inputs, bool of_results) {
  const Values ratios = error_ratios(symptom.got(), symptom.criterion());
  const auto is_nearer = [](double ratio, double g, double v, double flushed) {
    return ratio > 1 && std::abs(g - flushed) < std::abs(g - v) / 4;
  };
  return 5 * count_if(is_nearer, ratios, symptom.got(), symptom.expected().value,
                      with_flushing(symptom, of_inputs, of_results)) >
         4 * count_if([](double ratio) { return ratio > 1; }, ratios);
}

// The error of a polynomial or a table swings about as its argument moves, which that of a wrong
// constant does not. But it is smooth from near by, unless it is as small as the roundings inside:
// an error that every small move renews comes from a narrow format.
bool swings_smoothly(const Symptom& symptom) {
  constexpr double kInnerRoundings = 256;
  const auto persistence = [&](double reach) {
    return MovedCalls(symptom, reach, std::nullopt, kPersistenceAccuracy).persistence();
  };
  const Precision own = symptom.verification.dataset().precision(symptom.slot());
  const bool is_coarse = symptom.relative_error() > kInnerRoundings * own.intermediate.unit();
  if (is_coarse && !(persistence(4 * kF16.unit()) > 0.85)) return false;
  return persistence(kMostReach / 8) < 0.93 || persistence(kMostReach) < 0.6;
}

bool is_rounding(const Symptom& symptom) {
  constexpr double kRoundings = 1024;
  const double unit = format_of(symptom.slot().dtype).unit();
  const MovedCalls moved(symptom, std::min(kRoundings * unit, kMostReach / 8), std::nullopt,
                         kPersistenceAccuracy);
  return !persists(symptom, moved, {});
}

}  // namespace

std::optional<Explanation> flushed_subnormals(const Symptom& symptom, const Witnesses& witnesses) {
  if (!symptom.has_budget() || !is_float(symptom.slot().dtype)) return std::nullopt;
  const Remedy remedy{{.flush = true}};
  for (const auto& [of_inputs, of_results] :
       {std::pair(true, true), {false, true}, {true, false}}) {
    if (!looks_flushed(symptom, of_inputs, of_results)) continue;
    if (!coverage_of(symptom, remedy).passes || !covers_witnesses(symptom, witnesses, remedy))
      break;
    const bool is_all_tiny = largest_size(std::identity(), symptom.expected().value) <
                             limits::kElement * format_of(symptom.slot().dtype).smallest_normal();
    return Explanation{
        {"flushed_subnormals",
         cat("subnormal numbers are flushed to zero, as after linking with -Ofast or -ffast-math.",
             is_all_tiny
                 ? R"( "flush" in "precision" is for that, but these results are all so small that zeros would then pass.)"
                 : "")},
        remedy};
  }
  return std::nullopt;
}

std::optional<Explanation> shortcut(const Symptom& symptom, const Witnesses& witnesses) {
  // Allowances for functions are their worst cases.
  constexpr double kLeastUsed = 0.01;
  if (!symptom.has_budget() || witnesses.calls.empty()) return std::nullopt;
  // This allows only a few roundings, so it can hide no fault.
  if (const Remedy remedy{{.absolute_sigmoids = true}};
      coverage_of(symptom, remedy).passes && covers_witnesses(symptom, witnesses, remedy)) {
    return Explanation{
        {"absolute_sigmoid",
         "small values of tanh or sigmoid have an absolute error as large as that of values near "
         "1. This happens when one function is computed from the other."},
        remedy};
  }
  const std::array<Explanation, 2> shortcuts{
      Explanation{{"rounded_logsumexp",
                   "the errors match those of subtracting logsumexp(x) in place of the maximum, "
                   "which loses digits where x is large."},
                  Remedy{{.logsumexp = true}}},
      Explanation{
          {"approximate_function",
           "the errors match those of a fast approximation of a function, such as exp or tanh."},
          Remedy{{.fast_functions = true}}}};
  for (const Explanation& each : shortcuts) {
    const Coverage coverage = coverage_of(symptom, *each.remedy);
    if (coverage.passes && coverage.root_mean_square() > kLeastUsed && coverage.is_even() &&
        covers_witnesses(symptom, witnesses, *each.remedy) &&
        (each.remedy->precision.logsumexp ? is_rounding(symptom) : swings_smoothly(symptom)) &&
        !hides_a_fault(symptom, witnesses, *each.remedy))
      return each;
  }
  return std::nullopt;
}

}  // namespace opcheck
