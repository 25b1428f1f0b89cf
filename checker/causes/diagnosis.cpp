#include "checker/causes/diagnosis.h"

#include <ranges>

#include "checker/causes/advice.h"
#include "checker/causes/allowance.h"
#include "checker/causes/devices.h"
#include "checker/causes/evidence.h"
#include "checker/checks/comparison.h"
#include "checker/checks/odd_values.h"
#include "checker/checks/quotient.h"
#include "checker/checks/recorded.h"
#include "ops/support/text.h"
#include "ops/tensor/algebra.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

constexpr int kMostTensors = 3;

// Sums of squared errors, in RMS errors, of a prediction and of the reference.
struct Fit {
  double residual = 0;
  double before = 0;
  bool holds = false;
};

Fit fit_of(const Symptom& symptom, const Values& predicted, const Hypothesis& hypothesis) {
  // One NaN matches any other, so it is no evidence.
  if (!predicted ||
      2 * count_if([](double p) { return std::isnan(p); }, predicted) > predicted.size())
    return {};
  const Expected& expected = symptom.expected();
  const auto size = static_cast<double>(predicted.size());
  // Other maths has other errors element by element, but errors of the same order.
  const double scale = finite_norm(expected.value);
  const double floor = finite_norm(expected.rms_error) / std::sqrt(size) *
                       (scale > 0 ? std::max(1.0, finite_norm(predicted) / scale) : 1) / 2;
  const double u = format_of(expected.dtype).unit();
  Fit fit;
  double over = 0;
  for_each(
      [&](double got, double p, double v, double s) {
        const double rms_error = quadrature(quadrature(s, floor), is_finite(p) ? u * p : 0);
        const auto square = [&](double model) {
          if (got == model || (got != got && model != model)) return 0.0;
          return is_finite(got - model) ? std::min(std::pow((got - model) / rms_error, 2), 1e60)
                                        : 1e60;
        };
        fit.residual += square(p);
        fit.before += square(v);
        over += square(p) > limits::kElement * limits::kElement ? 1 : 0;
      },
      symptom.got(), predicted, expected.value, expected.rms_error);
  fit.holds = hypothesis.is_chaotic ? over <= 0.15 * size : over == 0 && fit.residual <= size + 16;
  fit.holds =
      fit.holds || (hypothesis.may_flip && fit.residual < 0.15 * fit.before) ||
      (hypothesis.changes_rounding && fit.residual < 0.01 * fit.before && over <= 0.05 * size);
  return fit;
}

std::vector<Hypothesis> scale_hypotheses_on(const Symptom& symptom, const Values& got,
                                            const Values& exact) {
  const double factor = best_factor(got, exact, symptom.expected().rms_error);
  std::vector<Hypothesis> all;
  // A store that rounds the wrong way looks like a factor this near to 1.
  const double rounding = 1.5 * format_of(symptom.slot().dtype).unit();
  if (!is_finite(factor) || std::abs(factor - 1) < rounding) return all;
  // Where terms cancel that should not, some tiny factor fits the noise that is left.
  const double reverse = best_factor(exact, got, symptom.expected().rms_error);
  if (std::abs(factor) < 1e-7 || factor * reverse < 0.9) {
    return {{{{"zeros", symptom.slot().name + " is zero but for rounding errors."}},
             [&symptom](const Inputs&) { return Values::constant(symptom.slot().shape, 0); }}};
  }
  for (const int digits : {3, 5, 8, 15}) {
    const double rounded = std::stod(figure(factor, digits));
    const int shown = std::min(digits, symptom.slot().dtype == DType::kF64 ? 15 : 7);
    all.push_back(
        {{{"scaled",
           cat(symptom.slot().name, " is ", figure(factor, shown), " times the right result.")}},
         [&symptom, rounded](const Inputs& inputs) {
           return map([rounded](double v) { return rounded * v; }, evaluate_with(symptom, inputs));
         }});
  }
  return all;
}

std::vector<Hypothesis> scale_hypotheses(const Symptom& symptom) {
  return scale_hypotheses_on(symptom, symptom.got(), symptom.expected().value);
}

std::optional<Cause> zeros(const Symptom& symptom) {
  const Values ratios = error_ratios(symptom.got(), symptom.criterion());

  const int64_t bad = count_if([](double r) { return r > 1; }, ratios);
  const std::string pattern = error_pattern(ratios);
  if (bad == 0 || pattern.empty() ||
      count_if([](double g, double r) { return r > 1 && g == 0; }, symptom.got(), ratios) < bad)
    return std::nullopt;
  return Cause{"zeros", cat(symptom.slot().name, " holds zeros in ", pattern, ".")};
}

// The case's own data may hold NaN where the op does not read it.
std::optional<Cause> unread_nan(const Symptom& symptom) {
  const auto is_nan = [](double x) { return std::isnan(x); };
  const auto is_finite_and_wrong = [](double got, double ratio) {
    return ratio > 1 && is_finite(got);
  };
  if (count_if(is_nan, symptom.expected().value) > 0 ||
      count_if(is_finite_and_wrong, symptom.got(),
               error_ratios(symptom.got(), symptom.criterion())) > 0)
    return std::nullopt;
  for (const size_t i : symptom.input_slots()) {
    if (count_if(is_nan, symptom.invocation.inputs[i]) > 0)
      return unread_cause(symptom.order().inputs[i].name);
  }
  return std::nullopt;
}

// A lost term may be no larger than the rounding beside it, yet its pattern shows at full size.
bool stands_out(const Symptom& symptom, const Values& predicted) {
  Regression fit;
  fit.add(symptom, symptom.error(), predicted);
  return std::abs(fit.factor() - 1) < 0.15 && fit.significance() > 10;
}

class Explainer {
 public:
  Explainer(const Symptom& symptom, const Witnesses& witnesses)
      : symptom_(symptom), witnesses_(witnesses) {}

  std::optional<Explanation> run() {
    if (const std::optional<Cause> unread = unread_nan(symptom_)) return Explanation{*unread};
    if (std::optional<Explanation> cut = truncating_store(symptom_)) return cut;
    if (std::optional<Explanation> flushed = flushed_subnormals(symptom_, witnesses_))
      return flushed;
    const std::optional<Cause> zeroed = zeros(symptom_);
    if (largest_size(std::identity(), symptom_.got()) == 0)
      return Explanation{{"zeros", symptom_.slot().name + " is all zeros."}};
    if (std::optional<Explanation> cut = unpromoted_sums(symptom_, witnesses_)) return cut;
    test_families(
        {attribute_hypotheses, gelu_hypotheses, quantisation_hypotheses, transposition_hypotheses,
         scale_hypotheses, narrow_input_hypotheses, missing_term_hypotheses,
         fitted_attribute_hypotheses, narrow_step_hypotheses, accumulator_hypotheses},
        0.05);
    if (!best_ && !zeroed) test_where_it_fails();
    if (!best_ && !zeroed)
      test_families({omission_hypotheses, other_input_hypotheses, padded_softmax_hypotheses,
                     constant_hypotheses},
                    0.05);
    if (best_) return with_its_place(*best_);
    if (zeroed) return Explanation{*zeroed};
    std::optional<Explanation> inferred = narrow_rounding(symptom_, witnesses_);
    if (!inferred) inferred = shortcut(symptom_, witnesses_);
    if (inferred) inferred->is_inferred = true;
    return inferred;
  }

  // By those hypotheses that need no further call of the kernel.
  std::optional<Explanation> run_on_recorded_values() {
    if (std::optional<Explanation> cut = truncating_store(symptom_)) return cut;
    if (largest_size(std::identity(), symptom_.got()) == 0)
      return Explanation{{"zeros", symptom_.slot().name + " is all zeros."}};
    // One real rounding is fit enough: no witness could tell two such hypotheses apart.
    test_families({gelu_hypotheses, activation_hypotheses, omission_hypotheses, scale_hypotheses,
                   constant_hypotheses, transposition_hypotheses, narrow_input_hypotheses,
                   narrow_step_hypotheses, missing_term_hypotheses, other_input_hypotheses,
                   padded_softmax_hypotheses},
                  kOneRounding * kOneRounding);
    const std::optional<Cause> zeroed = best_ ? std::nullopt : zeros(symptom_);
    return zeroed ? Explanation{*zeroed} : best_;
  }

 private:
  using Family = std::vector<Hypothesis> (*)(const Symptom&);

  Explanation with_its_place(Explanation found) const {
    const std::string place = found.node >= 0 ? place_text(symptom_.program(), found.node) : "";
    if (!place.empty())
      found.cause.text += cat(" That step of the reference is", place.substr(1), ".");
    return found;
  }

  // The plainest first. A later family must fit clearly better to displace an earlier one, and none
  // is tried once the mean squared residual, in RMS errors, is below `enough`.
  void test_families(std::initializer_list<Family> families, double enough) {
    for (const Family family : families) {
      if (interrupted()) throw Interrupted();
      test(family(symptom_));
      if (best_ && best_residual_ < enough * static_cast<double>(symptom_.got().size())) break;
    }
  }

  // A kernel may take another path for one tile, and be wrong on that path alone.
  void test_where_it_fails() {
    constexpr int64_t kFewest = 4;
    const Values ratios = error_ratios(symptom_.got(), symptom_.criterion());
    const std::string pattern = error_pattern(ratios);
    if (pattern.empty() || count_if([](double r) { return r > 1; }, ratios) < kFewest) return;
    const Shape& shape = ratios.shape();
    Values box = Values::constant(shape, 1);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      box = map([](double in, double r) { return in != 0 && r > 1; }, box,
                max_over(ratios, all_axes(shape) & ~axis_bit(axis)).expanded(shape));
    }
    const Values inside = map(std::multiplies(), box, symptom_.expected().value);
    for (std::vector<Hypothesis> hypotheses :
         {attribute_hypotheses(symptom_), missing_term_hypotheses(symptom_),
          scale_hypotheses_on(symptom_, map(std::multiplies(), box, symptom_.got()), inside),
          omission_hypotheses(symptom_)}) {
      for (Hypothesis& each : hypotheses) {
        const Cause& cause = each.explanation.cause;
        each.explanation = {.cause = {cause.cause, cat("in ", pattern, ", ", cause.text)},
                            .node = each.explanation.node};
        each.predict = [&, wrong = each.predict](const Inputs& inputs) {
          const Values there = wrong(inputs);
          return there ? map([](double in, double a, double b) { return in != 0 ? a : b; }, box,
                             there, evaluate_with(symptom_, inputs))
                       : there;
        };
      }
      test(hypotheses);
    }
  }

  void test(const std::vector<Hypothesis>& hypotheses) {
    double left = symptom_.affordable();
    for (const Hypothesis& hypothesis : hypotheses) {
      if (left < 0) return;
      left -= hypothesis.cost;
      const Values predicted = hypothesis.predict(symptom_.invocation.inputs);
      const Fit fit = fit_of(symptom_, predicted, hypothesis);
      const bool is_faint = fit.residual > 0.3 * fit.before;
      const bool may_be_faint = hypothesis.explanation.cause.cause == "missing_terms";
      if (!fit.holds || (is_faint && !(may_be_faint && stands_out(symptom_, predicted)))) continue;
      double residual = fit.residual;
      const auto confirms = [&](const Invocation& witness) {
        const Symptom seen = symptom_.on(witness);
        const Values there = hypothesis.predict(witness.inputs);
        const Fit again = fit_of(seen, there, hypothesis);
        residual += again.residual;
        return again.holds && again.residual <= again.before + 1 &&
               (!is_faint || stands_out(seen, there));
      };
      if (!std::ranges::all_of(witnesses_.calls, confirms)) continue;
      if (best_ && residual + 0.5 > 0.6 * best_residual_) continue;
      best_ = hypothesis.explanation;
      best_residual_ = residual;
    }
  }

  const Symptom& symptom_;
  const Witnesses& witnesses_;
  std::optional<Explanation> best_;
  double best_residual_ = 0;
};

std::vector<Cause> explain_call(const Verification& verification, const Invocation& call,
                                const VerifyOptions& options) {
  const std::vector<Symptom> symptoms = symptoms_of(verification, call);
  if (symptoms.empty()) return {};
  const Witnesses witnesses = witnesses_of(verification, call);
  std::vector<Cause> causes;
  for (const Symptom& symptom : symptoms | std::views::take(kMostTensors)) {
    const std::optional<Explanation> found = Explainer(symptom, witnesses).run();
    if (!found || std::ranges::count(causes, found->cause.cause, &Cause::cause) > 0) continue;
    Cause& cause = causes.emplace_back(found->cause);
    if (found->remedy)
      cause.allow = remedy_line(symptom, witnesses, *found->remedy, found->is_inferred, options);
    if (cause.cause == "zeros" && call.order == 1)
      cause.allow = no_grad_line(verification, options);
    if (found->is_inferred && cause.allow.empty()) causes.pop_back();
  }
  return causes;
}

std::vector<Cause> explain_values(const Verification& verification, const Invocation& failure,
                                  const VerifyOptions& options) {
  std::vector<Cause> causes = explain_call(verification, failure, options);
  const auto is_scalar = [](const Values& x) { return !x || x.size() == 1; };
  if (!causes.empty() || failure.order > 0 || verification.orders() < 2 ||
      !std::ranges::all_of(failure.seen.outputs, is_scalar))
    return causes;
  // A loss says little, and its gradient more. A cause of that is the loss's too if its line
  // passes.
  causes = explain_call(verification, verification.first[1], options);
  std::erase_if(causes, [](const Cause& cause) { return cause.allow.empty(); });
  return causes;
}

}  // namespace

std::optional<Explanation> explain_recorded(Problem& problem, Device device, Harness& harness,
                                            const Invocation& call, size_t output) {
  const Target target{.device = device};
  const Verification verification{problem, target, harness,
                                  std::vector<Invocation>(call.order + 1)};
  const Symptom symptom{verification, call, output};
  const Witnesses none;
  std::optional<Explanation> found = Explainer(symptom, none).run_on_recorded_values();
  if (found && found->remedy && !coverage_of(symptom, *found->remedy).passes) found->remedy.reset();
  return found;
}

Diagnosis diagnose(const Verification& verification, const VerifyOptions& options) {
  const Invocation& failure = verification.found.failure.value();
  const Outcome& outcome = failure.seen.outcome;
  if (std::vector<Cause> found = device_causes(verification, failure, options); !found.empty())
    return {found};
  switch (outcome.status) {
    case Outcome::Status::kCrashed: return {{{"crash", outcome.message}}};
    case Outcome::Status::kTimedOut: return {{{"timeout", outcome.message}}};
    case Outcome::Status::kOutOfBounds: return {{{"out_of_bounds", outcome.message}}};
    case Outcome::Status::kDone: break;
    default: return {};
  }
  std::vector<Cause> causes = collect(
      failure.seen.faults, [](const MemoryFault& fault) { return Cause{fault.cause, fault.text}; });
  const auto is_overwrite = [](const Cause& cause) { return cause.cause == "input_changed"; };
  if (!causes.empty() && std::ranges::all_of(causes, is_overwrite))
    causes[0].allow = may_overwrite_line(verification, options);
  if (!causes.empty() && failure.seen.overread)
    causes[0].allow = reads_past_line(verification, options);
  if (causes.empty() && failure.causes) {
    causes = *failure.causes;
    for (Cause& cause : causes) cause.allow = waiver_line(verification, cause.cause, options);
  }
  if (!causes.empty() || failure.causes) return {causes};
  if (would_pass(failure.standard, failure.seen.outputs)) return {};
  Diagnosis found = probe(verification, failure, options);
  if (found.causes.empty() && std::ranges::none_of(verification.first, &Invocation::is_tiled))
    found.causes = explain_values(verification, failure, options);
  return found;
}

}  // namespace opcheck
