#include "checker/causes/diagnosis.h"

#include "checker/causes/hypothesis.h"
#include "checker/checks/comparison.h"
#include "checker/checks/quotient.h"
#include "checker/data/integers.h"
#include "ops/support/text.h"
#include "ops/tensor/algebra.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

constexpr int kMostTensors = 3;

// Sums of squared errors, in spreads, of a prediction and of the reference.
struct Fit {
  double residual = 0;
  double before = 0;
  bool holds = false;
};

Fit fit_of(const Symptom& symptom, const Values& predicted, bool is_chaotic) {
  // One NaN matches any other, so it is no evidence.
  if (!predicted ||
      2 * count_if([](double p) { return std::isnan(p); }, predicted) > predicted.size())
    return {};
  const Expected& expected = symptom.expected();
  const auto size = static_cast<double>(predicted.size());
  const auto norm = [](const Values& x) {
    return product_norm(x, map([](double v) { return is_finite(v); }, x));
  };
  // Other maths has other errors element by element, but errors of the same order.
  const double scale = norm(expected.value);
  const double floor = norm(expected.spread) / std::sqrt(size) *
                       (scale > 0 ? std::max(1.0, norm(predicted) / scale) : 1) / 2;
  const double u = format_of(expected.dtype).unit();
  Fit fit;
  double over = 0;
  for_each(
      [&](double got, double p, double v, double s) {
        const double spread = quadrature(quadrature(s, floor), is_finite(p) ? u * p : 0);
        const auto square = [&](double model) {
          if (got == model || (got != got && model != model)) return 0.0;
          return is_finite(got - model) ? std::min(std::pow((got - model) / spread, 2), 1e60)
                                        : 1e60;
        };
        fit.residual += square(p);
        fit.before += square(v);
        over += square(p) > limits::kElement * limits::kElement ? 1 : 0;
      },
      symptom.got(), predicted, expected.value, expected.spread);
  fit.holds = is_chaotic ? over <= 0.15 * size : over == 0 && fit.residual <= size + 16;
  return fit;
}

std::vector<Hypothesis> scale_hypotheses(const Symptom& symptom) {
  const double factor =
      best_factor(symptom.got(), symptom.expected().value, symptom.expected().spread);
  std::vector<Hypothesis> all;
  // A store that rounds the wrong way looks like a factor this near to 1.
  const double rounding = 1.5 * format_of(symptom.slot().dtype).unit();
  if (!is_finite(factor) || std::abs(factor - 1) < rounding) return all;
  // Where terms cancel that should not, some tiny factor fits the noise that is left.
  const double reverse =
      best_factor(symptom.expected().value, symptom.got(), symptom.expected().spread);
  if (std::abs(factor) < 1e-7 || factor * reverse < 0.9) {
    return {{{"zeros", symptom.slot().name + " is zero but for rounding errors."},
             [&symptom](const Inputs&) { return Values::constant(symptom.slot().shape, 0); }}};
  }
  for (const int digits : {3, 5, 8, 15}) {
    const double rounded = std::stod(figure(factor, digits));
    all.push_back(
        {{"scaled",
          cat(symptom.slot().name, " is ", figure(factor, digits), " times the right result.")},
         [&symptom, rounded](const Inputs& inputs) {
           return map([rounded](double v) { return rounded * v; }, evaluate_with(symptom, inputs));
         }});
  }
  return all;
}

std::optional<Cause> zeros(const Symptom& symptom) {
  const Values ratios = error_ratios(
      symptom.got(), symptom.verification.criterion(symptom.invocation, symptom.output));
  if (count_if([](double g) { return g != 0; }, symptom.got()) == 0)
    return Cause{"zeros", symptom.slot().name + " is all zeros."};
  const int64_t bad = count_if([](double r) { return r > 1; }, ratios);
  const std::string pattern = error_pattern(ratios);
  if (bad == 0 || pattern.empty() ||
      count_if([](double g, double r) { return r > 1 && g == 0; }, symptom.got(), ratios) < bad)
    return std::nullopt;
  return Cause{"zeros", cat(symptom.slot().name, " holds zeros in ", pattern, ".")};
}

class Explainer {
 public:
  Explainer(const Symptom& symptom, const std::vector<Invocation>& witnesses)
      : symptom_(symptom), witnesses_(witnesses) {}

  std::vector<Cause> run() {
    if (const std::optional<Cause> cut = truncating_store(symptom_)) return {*cut};
    const std::optional<Cause> zeroed = zeros(symptom_);
    if (zeroed && zeroed->text.ends_with("all zeros.")) return {*zeroed};
    // The plainest first. A later family must fit clearly better to displace an earlier one.
    for (const auto family :
         {attribute_hypotheses, transposition_hypotheses, scale_hypotheses, narrow_input_hypotheses,
          missing_term_hypotheses, fitted_attribute_hypotheses, accumulator_hypotheses}) {
      if (interrupted()) throw Interrupted();
      test(family(symptom_));
      if (best_ && best_residual_ < 0.05 * static_cast<double>(symptom_.got().size())) break;
    }
    if (!best_ && !zeroed) test_where_it_fails();
    if (best_) return {*best_};
    const std::optional<Cause> last = zeroed ? zeroed : unknown_narrow_sums(symptom_);
    return last ? std::vector{*last} : std::vector<Cause>{};
  }

 private:
  // A kernel may take another path for one tile, and be wrong on that path alone.
  void test_where_it_fails() {
    constexpr int64_t kFewest = 8;
    const Values ratios = error_ratios(
        symptom_.got(), symptom_.verification.criterion(symptom_.invocation, symptom_.output));
    const std::string pattern = error_pattern(ratios);
    if (pattern.empty() || count_if([](double r) { return r > 1; }, ratios) < kFewest) return;
    const Shape& shape = ratios.shape();
    Values box = Values::constant(shape, 1);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      box = map([](double in, double r) { return in != 0 && r > 1; }, box,
                max_over(ratios, all_axes(shape) & ~axis_bit(axis)).expanded(shape));
    }
    for (const auto family : {attribute_hypotheses, missing_term_hypotheses}) {
      std::vector<Hypothesis> hypotheses = family(symptom_);
      for (Hypothesis& each : hypotheses) {
        each.cause = {each.cause.cause, cat("in ", pattern, ", ", each.cause.text)};
        each.predict = [&, wrong = each.predict](const Inputs& inputs) {
          const Values inside = wrong(inputs);
          return inside ? map([](double in, double a, double b) { return in != 0 ? a : b; }, box,
                              inside, evaluate_with(symptom_, inputs))
                        : inside;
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
      const Fit fit =
          fit_of(symptom_, hypothesis.predict(symptom_.invocation.inputs), hypothesis.is_chaotic);
      if (!fit.holds || fit.residual > 0.3 * fit.before) continue;
      double residual = fit.residual;
      const auto confirms = [&](const Invocation& witness) {
        const Fit again = fit_of({symptom_.verification, witness, symptom_.output},
                                 hypothesis.predict(witness.inputs), hypothesis.is_chaotic);
        residual += again.residual;
        return again.holds && again.residual <= again.before + 1;
      };
      if (!std::ranges::all_of(witnesses_, confirms)) continue;
      if (best_ && residual + 0.5 > 0.6 * best_residual_) continue;
      best_ = hypothesis.cause;
      best_residual_ = residual;
    }
  }

  const Symptom& symptom_;
  const std::vector<Invocation>& witnesses_;  // the same call on new data
  std::optional<Cause> best_;
  double best_residual_ = 0;
};

// On data of one size, one fault can mimic another: a variance near 1 turns a factor into an eps.
void scale_down(Verification& verification, Dataset& dataset, Invocation& invocation) {
  const std::vector<Slot>& slots = verification.program().level(0).inputs;
  const auto is_no_mask = [](double x) { return x != 0 && x != 1; };
  for (size_t i = 0; i < slots.size(); ++i) {
    Values& x = invocation.inputs[i];
    if (x && is_float(slots[i].dtype) && count_if(is_no_mask, x) > 0)
      x = dataset.fitted(slots[i], map([](double v) { return v / 4; }, x));
  }
  invocation.expected = reference(verification.program(), invocation.order, invocation.inputs,
                                  [&](const Slot& slot) { return dataset.precision(slot); });
}

// Special values let one fault mimic another too: on ones, a lost term is a factor.
std::optional<Case> with_default_fills(const Verification& verification) {
  Case plain = verification.spec();
  bool differs = false;
  for (const Slot& slot : verification.program().level(0).inputs) {
    const auto found = plain.sources.find(slot.name);
    if (found == plain.sources.end() || !is_float(slot.dtype)) continue;
    Source& source = found->second;
    differs = differs || source.fill || source.given;
    source = {.layout = source.layout};
  }
  return differs ? std::optional(plain) : std::nullopt;
}

std::optional<Invocation> on_new_data(Verification& verification, const Case& c,
                                      const Invocation& failure, int draw) try {
  if (verification.is_pinned()) return std::nullopt;
  std::set<std::string> broadcast;
  for (const auto& [name, layout] : failure.plan.layouts) {
    if (layout == Layout::kBroadcast) broadcast.insert(name);
  }
  Dataset dataset(c, verification.program(), verification.target.device, draw, broadcast);
  Invocation invocation = verification.prepare(dataset, failure.order, "", failure.plan);
  if (draw % 2 == 1) scale_down(verification, dataset, invocation);
  if (failure.order > 0) {
    const Observation forward = verification.harness.call(0, invocation.inputs, {});
    if (!forward.done()) return std::nullopt;
    invocation.saved = forward.saved;
  }
  invocation.seen = verification.harness.call(invocation.order, invocation.inputs, invocation.saved,
                                              invocation.plan);
  return invocation.seen.done() ? std::optional(invocation) : std::nullopt;
} catch (const UnfitData&) {
  return std::nullopt;
}

std::vector<Cause> explain_values(Verification& verification, const Invocation& failure) {
  std::vector<Cause> causes = probe(verification, failure);
  if (!causes.empty()) return causes;
  // A few elements can fit an explanation by chance, so they need more witnesses.
  const bool is_small =
      std::ranges::any_of(failure.seen.outputs, [](const Values& x) { return x && x.size() < 16; });
  std::vector<Invocation> witnesses;
  for (int draw = 2; draw < (is_small ? 8 : 4); ++draw) {
    if (std::optional<Invocation> witness =
            on_new_data(verification, verification.spec(), failure, draw))
      witnesses.push_back(std::move(*witness));
  }
  if (const std::optional<Case> plain = with_default_fills(verification)) {
    const auto has_nan = [](const Expected& x) {
      return x.value && count_if([](double v) { return std::isnan(v); }, x.value) > 0;
    };
    std::optional<Invocation> witness = on_new_data(verification, *plain, failure, 2);
    if (witness && std::ranges::none_of(witness->expected, has_nan))
      witnesses.push_back(std::move(*witness));
  }
  int explained = 0;
  for (size_t i = 0; i < failure.expected.size() && explained < kMostTensors; ++i) {
    if (!failure.seen.outputs[i] ||
        score(failure.seen.outputs[i], verification.criterion(failure, i)).passed())
      continue;
    ++explained;
    const Symptom symptom{verification, failure, i};
    for (const Cause& cause : Explainer(symptom, witnesses).run()) {
      if (std::ranges::count(causes, cause.cause, &Cause::cause) == 0) causes.push_back(cause);
    }
    if (!causes.empty() || !verification.result.reason.empty()) continue;
    const std::string line = admitting_shortcut(symptom);
    if (!line.empty())
      verification.result.reason = cat(symptom.slot().name, " would pass with  ", line);
  }
  return causes;
}

}  // namespace

std::vector<Cause> diagnose(Verification& verification, const Invocation& failure) {
  const Outcome& outcome = failure.seen.outcome;
  switch (outcome.status) {
    case Outcome::Status::kCrashed: return {{"crash", outcome.message}};
    case Outcome::Status::kTimedOut: return {{"timeout", outcome.message}};
    case Outcome::Status::kOutOfBounds: return {{"out_of_bounds", outcome.message}};
    case Outcome::Status::kDone: break;
    default: return {};
  }
  std::vector<Cause> causes;
  causes.reserve(failure.seen.faults.size());
  for (const MemoryFault& fault : failure.seen.faults) causes.push_back({fault.cause, fault.text});
  if (!causes.empty() || failure.causes) return causes.empty() ? *failure.causes : causes;
  if (!would_pass(verification, failure, failure.seen.outputs))
    return explain_values(verification, failure);
  const auto is_unsteady = [](const Check& check) {
    return check.kind == "same_bits" && check.status == Status::kFailed &&
           check.run == "when repeated";
  };
  if (std::ranges::any_of(verification.result.checks, is_unsteady))
    return {{"unrepeatable", "the same call gives other bits each time, all within budget."}};
  return {};
}

}  // namespace opcheck
