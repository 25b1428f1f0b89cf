#include "checker/causes/persistence.h"

#include "checker/causes/allowance.h"
#include "checker/causes/witnesses.h"
#include "checker/checks/quotient.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

constexpr int kFewestCalls = 4;
constexpr int kMostCalls = 24;

Values finite_difference_of(const Values& a, const Values& b) {
  return map([](double x, double y) { return is_finite(x - y) ? x - y : 0; }, a, b);
}

// Scales for the errors of each element, so that no few elements decide and the exact ones do not
// count.
Values error_scales(const Arrays& errors) {
  Values own = Values::constant(errors[0].shape(), 0);
  for (const Values& each : errors)
    own = map([](double s, double e) { return quadrature(s, e); }, own, each);
  const double typical = product_norm(own, Values::constant(own.shape(), 1)) /
                         std::sqrt(static_cast<double>(own.size()));
  return map([typical](double s) { return quadrature(s, typical); }, own);
}

Arrays divided(Arrays errors, const Values& scales) {
  for (Values& each : errors) each = map(std::divides(), each, scales);
  return errors;
}

// Of the errors of two computations, over the same calls.
struct Moments {
  Moments(const Arrays& a, const Arrays& b) {
    const auto calls = static_cast<double>(a.size());
    const double pairs = calls * (calls - 1);
    double squares = 0;
    for (size_t i = 0; i < a.size(); ++i) {
      for (size_t k = 0; k < b.size(); ++k) {
        const double product = dot(a[i], b[k]);
        (i == k ? whole : lasting) += product / (i == k ? calls : pairs);
        squares += i == k ? 0 : product * product / pairs;
      }
    }
    deviation = std::sqrt(std::max(squares - (lasting * lasting), 0.0) / (pairs / 2));
  }

  double whole = 0;      // the mean product within a call
  double lasting = 0;    // between two calls
  double deviation = 0;  // of that mean
};

Moments moments_of(const Arrays& errors) {
  const Arrays scaled = divided(errors, error_scales(errors));
  return {scaled, scaled};
}

}  // namespace

MovedCalls::MovedCalls(const Symptom& symptom, double reach, std::optional<size_t> only,
                       double accuracy)
    : symptom_(symptom) {
  // A few errors can look alike by chance, and hide how much they vary.
  const int fewest = symptom.got().size() < 16 ? 3 * kFewestCalls : kFewestCalls;
  for (int calls = 1; calls <= kMostCalls; ++calls) {
    if (!add_call(reach, only, calls)) {
      errors_.clear();
      return;
    }
    if (calls < fewest || calls % kFewestCalls != 0) continue;
    const Moments moments = moments_of(errors_);
    if (!(moments.deviation > accuracy * moments.whole)) return;
  }
}

bool MovedCalls::add_call(double reach, std::optional<size_t> only, int number) try {
  const Verification& verification = symptom_.verification;
  const Invocation& first = symptom_.invocation;
  const Dataset dataset = dataset_for(verification, verification.spec(), first, 0);
  const std::vector<Slot>& slots = verification.program().at_order(first.order).inputs;
  Invocation call{.order = first.order, .inputs = first.inputs, .plan = first.plan};
  for (const size_t i : symptom_.input_slots()) {
    Values& x = call.inputs[i];
    if (i != only.value_or(i) || !is_movable(verification, slots[i], x)) continue;
    const Values factors = draw({Fill::Kind::kUniform, 1 - reach, 1 + reach}, x.shape(),
                                verification.spec().seed, cat(slots[i].name, "#moved", number));
    x = dataset.fitted(slots[i], map(std::multiplies(), x, factors));
  }
  exact_.push_back(evaluate_with(symptom_, call.inputs));
  if (!call_again(verification, call)) return false;
  errors_.push_back(finite_difference_of(call.seen.outputs[symptom_.output], exact_.back()));
  inputs_.push_back(std::move(call.inputs));
  return true;
} catch (const UnfitData&) {
  return false;
}

Arrays MovedCalls::errors_of(const Override& model) const {
  Arrays errors;
  errors.reserve(errors_.size());
  for (size_t i = 0; i < errors_.size(); ++i)
    errors.push_back(finite_difference_of(evaluate_with(symptom_, inputs_[i], model), exact_[i]));
  return errors;
}

double MovedCalls::persistence() const {
  if (errors_.empty()) return kNaN;
  const Moments moments = moments_of(errors_);
  return moments.lasting / moments.whole;
}

double MovedCalls::persistence_of(const Override& model) const {
  if (errors_.empty()) return kNaN;
  const Moments moments = moments_of(errors_of(model));
  return moments.lasting / moments.whole;
}

double MovedCalls::persistence_beyond(const Override& model) const {
  if (errors_.empty()) return kNaN;
  const Values scales = error_scales(errors_);
  const Arrays kernel = divided(errors_, scales);
  const Arrays modelled = divided(errors_of(model), scales);
  const Moments own(kernel, kernel);
  const Moments shared(kernel, modelled);
  const Moments other(modelled, modelled);
  if (!(other.lasting > 0)) return own.lasting / own.whole;
  // The model's bias comes with roundings that are new in each call, and so must the kernel's.
  constexpr double kMargin = 1.2;
  const double renewed = own.whole - own.lasting;
  const double most = kMargin * std::sqrt(renewed / (other.whole - other.lasting));
  const double share = std::max(0.0, std::min({2.0, most, shared.lasting / other.lasting}));
  const double left = own.lasting - (2 * share * shared.lasting) + (share * share * other.lasting);
  return left / (renewed + std::max(left, 0.0));
}

double reach_for(const Symptom& symptom, const Allowances& allowed) {
  constexpr double kRoundings = 32;
  double unit = 0;
  for (const std::optional<Format>& format : {allowed.multiply, allowed.intermediate})
    unit = std::max(unit, format.value_or(kF64).unit());
  // A term is rounded at the size of the total that it joins.
  if (allowed.accumulate)
    unit = std::max(unit, allowed.accumulate->unit() * static_cast<double>(longest_sum(symptom)));

  for (const size_t i : symptom.input_slots())
    unit = std::max(unit, format_of(symptom.order().inputs[i].dtype).unit());
  return std::min(kRoundings * unit, kMostReach);
}

}  // namespace opcheck
