// Finds the allowance whose roundings a kernel's errors look like. Those must have the size that it
// predicts on all data, be new when the inputs move, and hang on the same inputs as its roundings.
#include <ranges>

#include "checker/causes/allowance.h"
#include "checker/causes/evidence.h"
#include "checker/causes/persistence.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

// In spreads. A kernel that adds in many lanes errs less than the budget's sum does.
constexpr double kLeastError = kOneRounding / 6;
constexpr double kLargestError = 2.25 * kOneRounding;
// The mean |z| over its root mean square is 0.8 for noise, and less if few elements hold the errors.
constexpr double kLeastEvenness = 0.4;
constexpr size_t kMostCompared = 5;
constexpr size_t kMostInputsMoved = 4;

struct Candidate {
  Remedy remedy;
  Coverage coverage;
  double mismatch = 0;  // in persistence, with the input that differs most moved alone

  const Format& format() const {
    const Allowances& allowed = remedy.precision;
    return allowed.accumulate ? *allowed.accumulate
                              : (allowed.intermediate ? *allowed.intermediate : *allowed.multiply);
  }
  // Less is likelier: the errors' log likelihood for each element, if their scale is free, and then
  // how far that scale is from one rounding. One step is a plainer account than all.
  double misfit() const {
    const double size = coverage.root_mean_square();
    return (coverage.log_spreads / coverage.count) + std::log(size) +
           (0.25 * std::abs(std::log(size / kOneRounding))) + mismatch +
           (remedy.step.empty() ? 0.15 : 0);
  }
};

bool has_the_size(const Coverage& coverage) {
  const double size = coverage.root_mean_square();
  // A few elements say little about their size.
  const double chance = 1 + (2 / std::sqrt(coverage.count));
  return coverage.passes && size * chance >= kLeastError && size <= chance * kLargestError &&
         coverage.sizes / coverage.count >= kLeastEvenness * size;
}

Cause rounding_cause(const Candidate& candidate) {
  const Remedy& remedy = candidate.remedy;
  const std::string where = remedy.step.empty() ? "" : " in the step " + remedy.step;
  const std::string_view format = candidate.format().name;
  if (remedy.precision.accumulate) {
    return {"narrow_accumulator", cat("sums", where, " are rounded on the way, about as if accumulated in ", format, ".")};
  }
  if (remedy.precision.intermediate) {
    return {"narrow_intermediate", cat("the errors are those of values", where, " that are rounded to ", format, " on the way.")};
  }
  return {"narrow_inputs", cat("the errors are those of products", where, " whose operands are rounded to ", format, ".")};
}

class RoundingSearch {
 public:
  RoundingSearch(const Symptom& symptom, const Witnesses& witnesses)
      : symptom_(symptom), witnesses_(witnesses), plain_(on_plain_data(symptom, witnesses)) {}

  std::optional<Explanation> run() {
    // No format here has fewer bits, or less range.
    constexpr Format kCoarsest{"", kBF16.fraction_bits, kF16.min_exponent, kInfinity};
    if (!coverage_of(symptom_, {{kCoarsest, kCoarsest, kCoarsest}}).passes) return std::nullopt;
    for (const Allowances& allowed : allowances()) consider(allowed);
    const auto by_misfit = [](const Candidate& each) { return each.misfit(); };
    std::ranges::stable_sort(candidates_, {}, by_misfit);
    std::vector<Candidate> fitting;
    for (Candidate& candidate : candidates_) {
      // A mismatch only adds to the misfit.
      const bool is_beaten = !fitting.empty() && candidate.misfit() > fitting[0].misfit() + kBehind;
      if (!is_beaten && fitting.size() < kMostCompared && confirm(candidate))
        fitting.push_back(candidate);
      std::ranges::stable_sort(fitting, {}, by_misfit);
    }
    if (fitting.empty() || is_ambiguous(fitting)) return std::nullopt;
    const Candidate& best = in_own_dtype(fitting);
    return Explanation{rounding_cause(best), best.remedy};
  }

 private:
  static constexpr double kBehind = 0.4;

  std::vector<Allowances> allowances() const {
    const Precision own = symptom_.verification.dataset().precision(symptom_.slot());
    const auto multiplies = [&](int id) { return symptom_.graph()[id].primitive->rounds_operands; };
    const bool has_products = std::ranges::any_of(symptom_.nodes(), multiplies);
    std::vector<Allowances> all;
    for (const Format& format : formats_below(kF64)) {
      const auto is_below = [&](const Format& allowed, bool is_typed) {
        return format.fraction_bits < (is_typed ? own.compute : allowed).fraction_bits;
      };
      const bool steps = is_below(own.intermediate, own.typed_intermediate);
      const bool operands = has_products && is_below(own.operand, own.typed_operand);
      if (is_below(own.accumulate, false) && longest_sum(symptom_) > 1)
        all.push_back({.accumulate = format});
      if (steps) all.push_back({.intermediate = format});
      if (operands) all.push_back({.multiply = format});
      if (steps && operands) all.push_back({.multiply = format, .intermediate = format});
    }
    return all;
  }

  void consider(const Allowances& allowed) {
    const Coverage everywhere = coverage_of(symptom_, {allowed});
    if (!everywhere.passes) return;
    // A kernel whose errors are far smaller makes none of these roundings.
    const double size = everywhere.root_mean_square();
    if (!(size > kLeastError / 16)) return;
    if (has_the_size(everywhere)) candidates_.push_back({{allowed}, everywhere});
    for (const std::string& step : steps_for(symptom_, allowed)) {
      const Coverage alone = coverage_of(symptom_, {allowed, step});
      if (has_the_size(alone)) candidates_.push_back({{allowed, step}, alone});
    }
  }

  const MovedCalls& moved(const Allowances& allowed, std::optional<size_t> only) {
    const double reach = reach_for(plain_, allowed);
    const double accuracy = only ? 3 * kPersistenceAccuracy : kPersistenceAccuracy;
    return moved_.try_emplace({reach, only}, plain_, reach, only, accuracy).first->second;
  }

  bool confirm(Candidate& candidate) {
    const Remedy& remedy = candidate.remedy;
    const Override model = model_of(plain_, remedy);
    if (persists(plain_, moved(remedy.precision, std::nullopt), model)) return false;
    Coverage own = candidate.coverage;
    Coverage plain;
    for (size_t i = 0; i < witnesses_.calls.size(); ++i)
      (i < witnesses_.own ? own : plain) += coverage_of(symptom_.on(witnesses_.calls[i]), remedy);
    if (!has_the_size(own) || (plain.count > 0 && !has_the_size(plain))) return false;
    candidate.coverage = own;
    candidate.mismatch = mismatch(remedy, model);
    // A kernel may make only some of the roundings that are allowed everywhere.
    return candidate.mismatch < (remedy.step.empty() ? 0.6 : 0.35) && holds_on_few_bits(candidate);
  }

  double mismatch(const Remedy& remedy, const Override& model) {
    const Verification& verification = plain_.verification;
    const std::vector<Slot>& slots = verification.program().level(plain_.invocation.order).inputs;
    std::vector<size_t> inputs = plain_.input_slots();
    std::erase_if(inputs, [&](size_t i) {
      return !is_movable(verification, slots[i], plain_.invocation.inputs[i]);
    });
  
    double worst = 0;
    if (inputs.size() < 2) return worst;
    for (const size_t i : inputs | std::views::take(kMostInputsMoved)) {
      const MovedCalls& calls = moved(remedy.precision, i);
      const double predicted = excess_share(plain_) * calls.persistence_of(model);
      worst = std::max(worst, std::abs(calls.persistence() - predicted));
    }
    return worst;
  }

  // Inputs that fit the format already lose nothing as operands, but their sums and steps still do.
  bool holds_on_few_bits(const Candidate& candidate) {
    Verification& verification = plain_.verification;
    Invocation call{.order = plain_.invocation.order,
                    .inputs = plain_.invocation.inputs,
                    .plan = plain_.invocation.plan};
    const Dataset dataset = dataset_for(verification, verification.spec(), call, 0);
    const std::vector<Slot>& slots = verification.program().level(call.order).inputs;
    for (const size_t i : plain_.input_slots()) {
      if (is_movable(verification, slots[i], call.inputs[i]))
        call.inputs[i] = dataset.fitted(slots[i], rounded(call.inputs[i], candidate.format()));
    }
    if (!call_again(verification, call)) return false;
    const Coverage coverage = coverage_of(plain_.on(call), candidate.remedy);
    const Allowances& allowed = candidate.remedy.precision;
    return coverage.passes && (!(allowed.accumulate || allowed.intermediate) || coverage.count < 16 ||
                               coverage.root_mean_square() > kLeastError / 2);
  }

  static bool is_ambiguous(const std::vector<Candidate>& fitting) {
    constexpr double kLeastLead = 2;  // in log likelihood
    const Candidate& best = fitting[0];
    return std::ranges::any_of(fitting, [&](const Candidate& other) {
      return rounding_cause(other).cause != rounding_cause(best).cause &&
             (other.misfit() - best.misfit()) * best.coverage.count < kLeastLead;
    });
  }

  // Size alone cannot tell f16 in one chain from bf16 in many lanes.
  const Candidate& in_own_dtype(const std::vector<Candidate>& fitting) const {
    const Candidate& best = fitting[0];
    const auto own = std::ranges::find_if(fitting, [&](const Candidate& each) {
      return each.remedy.step == best.remedy.step && best.remedy.precision.accumulate &&
             each.remedy.precision.accumulate == format_of(symptom_.slot().dtype);
    });
    return own != fitting.end() ? *own : best;
  }

  const Symptom& symptom_;
  const Witnesses& witnesses_;
  Symptom plain_;
  std::vector<Candidate> candidates_;
  std::map<std::pair<double, std::optional<size_t>>, MovedCalls> moved_;
};

}  // namespace

std::optional<Explanation> narrow_rounding(const Symptom& symptom, const Witnesses& witnesses) try {
  if (!symptom.has_budget() || !is_float(symptom.slot().dtype) || witnesses.calls.empty())
    return std::nullopt;
  return RoundingSearch(symptom, witnesses).run();
} catch (const UnfitData&) {
  return std::nullopt;
}

}  // namespace opcheck
