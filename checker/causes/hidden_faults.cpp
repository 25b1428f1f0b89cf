// Looks for a systematic fault under errors that an allowance would cover.
#include "checker/causes/allowance.h"
#include "checker/causes/evidence.h"
#include "checker/causes/persistence.h"
#include "ops/graph/evaluate.h"

namespace opcheck {
namespace {

// The failing call and its witnesses, each with the errors that the remedy's model leaves.
using Residuals = std::vector<std::pair<Symptom, Values>>;

Residuals residuals_of(const Symptom& symptom, const Witnesses& witnesses, const Override& model) {
  Residuals residuals;
  const auto add = [&](const Symptom& each) {
    residuals.emplace_back(each, model ? map(std::minus(), each.got(),
                                             evaluate_with(each, each.invocation.inputs, model))
                                       : each.error());
  };
  add(symptom);
  for (const Invocation& call : witnesses.calls) add(symptom.on(call));
  return residuals;
}

// A term that is lost shows in each call, at about its full size.
bool holds_a_lost_term(const Symptom& symptom, const Residuals& residuals) {
  constexpr double kSignificant = 5;
  double left = symptom.affordable();
  for (const Hypothesis& hypothesis : missing_term_hypotheses(symptom)) {
    if (--left < 0) break;
    Regression all;
    const auto shows = [&](const auto& residual) {
      const auto& [call, error] = residual;
      const Values predicted = hypothesis.predict(call.invocation.inputs);
      Regression one;
      one.add(call, error, predicted);
      all.add(call, error, predicted);
      return std::abs(one.factor() - 1) < 0.6;
    };
    if (std::ranges::all_of(residuals, shows) && std::abs(all.factor() - 1) < 0.3 &&
        all.significance() > kSignificant)
      return true;
  }
  return false;
}

// As from a mistyped constant, or from n - 1 in place of n.
bool holds_a_scaled_step(const Symptom& symptom, const Residuals& residuals) {
  constexpr double kMostOfTheError = 0.85;
  constexpr int64_t kFewestElements = 4;
  double left = std::min(symptom.affordable(), 200.0);
  for (const int id : symptom.nodes()) {
    const Node& node = symptom.graph()[id];
    if (!node.rounds() && !node.fused) continue;
    if (--left < 0) break;
    const auto scaled = [&](int at, const Arrays& x) {
      return at == id ? map([](double v) { return v * (1 + 0x1p-24); }, value_of(node, x))
                      : Values();
    };
    Regression all;
    const auto shows = [&](const auto& residual) {
      const auto& [call, error] = residual;
      all.add(call, error, evaluate_with(call, call.invocation.inputs, scaled));
      return !(all.explained() < kMostOfTheError);
    };
    if (std::ranges::all_of(residuals, shows) && all.count() >= kFewestElements &&
        all.explained() >= kMostOfTheError)
      return true;
  }
  return false;
}

}  // namespace

double excess_share(const Symptom& symptom) {
  double squares = 0;
  for_each(
      [&](double e, double s) {
        squares += s > 0 ? std::pow(std::min(std::abs(e) / s, limits::kElement), 2) : 0;
      },
      symptom.error(), symptom.expected().rms_error);
  const double usual = kOneRounding * kOneRounding * static_cast<double>(symptom.got().size());
  return squares > usual ? 1 - (usual / squares) : 0;
}

Symptom on_plain_data(const Symptom& symptom, const Witnesses& witnesses) {
  return witnesses.own < witnesses.calls.size() ? symptom.on(witnesses.calls[witnesses.own])
                                                : symptom;
}

bool persists(const Symptom& symptom, const MovedCalls& moved, const Override& model) {
  // Some rounding does persist, as of a term too small to move its total.
  constexpr double kNaturalShare = 0.15;
  const double limit = kPersistenceAccuracy + (kNaturalShare * excess_share(symptom));
  return !(moved.persistence() <= limit || moved.persistence_beyond(model) <= limit);
}

bool hides_a_fault(const Symptom& symptom, const Witnesses& witnesses, const Remedy& remedy) {
  const Allowances& allowed = remedy.precision;
  if (!is_float(symptom.slot().dtype) || allowed.flush) return false;
  const Residuals residuals = residuals_of(symptom, witnesses, remedy.model);
  if (residuals.size() > 1 && holds_a_lost_term(symptom, residuals)) return true;
  // The error of an approximation persists by its nature, as does much of what tensor cores cut.
  const bool cuts = allowed.rounding == Rounding::kTruncateSums || allowed.promote_every;
  if (allowed.fast_functions || allowed.logsumexp || cuts)
    return holds_a_scaled_step(symptom, residuals);
  if (symptom.verification.assumes_data()) return false;
  const Symptom plain = on_plain_data(symptom, witnesses);
  const MovedCalls moved(plain, reach_for(plain, allowed), std::nullopt, kPersistenceAccuracy);
  return persists(plain, moved, remedy.model ? remedy.model : model_of(plain, remedy));
}

}  // namespace opcheck
