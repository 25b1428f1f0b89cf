// Finds the allowance whose roundings a kernel's errors look like. Those must have the size that it
// predicts on all data, be new when the inputs move, and hang on the same inputs as its roundings.
#include <ranges>

#include "checker/causes/allowance.h"
#include "checker/causes/evidence.h"
#include "checker/causes/persistence.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

// In RMS errors. A kernel that adds in many lanes errs less than the budget's sum does.
constexpr double kLeastError = kOneRounding / 6;
constexpr double kLargestError = 2.25 * kOneRounding;
constexpr double kMostMismatch = 0.35;
constexpr double kMismatchWeight = 2;
// In misfit on the failing call: a candidate further behind a confirmed one is not examined.
constexpr double kBehind = 0.3;
constexpr size_t kMostCompared = 5;
constexpr size_t kMostInputsMoved = 4;

struct Candidate {
  Remedy remedy;
  Coverage coverage;
  double handicap = 0;  // of an account that is less likely from the start
  double mismatch = 0;  // in persistence, with the input that differs most moved alone

  const Format& format() const {
    const Allowances& allowed = remedy.precision;
    return allowed.accumulate ? *allowed.accumulate
                              : (allowed.intermediate ? *allowed.intermediate : *allowed.multiply);
  }
  // Less is likelier: the errors' log likelihood for each element, if their scale is free, and then
  // how far that scale is from one rounding. A kernel may well err less than that, but hardly more.
  double misfit() const {
    const double size = coverage.root_mean_square();
    const double excess = std::log(size / kOneRounding);
    return (coverage.log_rms_errors / coverage.count) + std::log(size) +
           std::max(excess - 0.25, -excess / 4) + handicap + (kMismatchWeight * mismatch);
  }
};

bool has_the_size(const Coverage& coverage, double least) {
  const double size = coverage.root_mean_square();
  // A few elements say little about their size.
  const double chance = 1 + (2 / std::sqrt(coverage.count));
  return coverage.passes && size * chance >= least && size <= chance * kLargestError &&
         coverage.is_even();
}

Cause rounding_cause(const Candidate& candidate) {
  const Remedy& remedy = candidate.remedy;
  const std::string where = remedy.step.empty() ? "" : " in the step " + remedy.step;
  const std::string_view format = candidate.format().name;
  if (remedy.precision.accumulate) {
    return {"narrow_accumulator",
            cat("sums", where,
                " have about the error that they would have if they were accumulated in ", format,
                ".")};
  }
  if (remedy.precision.intermediate) {
    return {"narrow_intermediate", cat("the errors match those of intermediate values", where,
                                       " that are rounded to ", format, ".")};
  }
  return {"narrow_inputs", cat("the errors match those of products", where,
                               " whose operands are rounded to ", format, ".")};
}

class RoundingSearch {
 public:
  RoundingSearch(const Symptom& symptom, const Witnesses& witnesses)
      : symptom_(symptom), witnesses_(witnesses), plain_(on_plain_data(symptom, witnesses)) {}

  std::optional<Explanation> run() {
    // No format here has fewer bits, or less range.
    constexpr Format kCoarsest{"", kBF16.fraction_bits, kF16.min_exponent, kInfinity};
    const std::vector<Allowances> all = allowances();
    if (all.empty() || !coverage_of(symptom_, {{kCoarsest, kCoarsest, kCoarsest}}).passes)
      return std::nullopt;
    for (const Allowances& allowed : all) consider(allowed);
    const auto by_misfit = [](const Candidate& each) { return each.misfit(); };
    std::ranges::stable_sort(candidates_, {}, by_misfit);
    std::vector<Candidate> fitting;
    double bar = kInfinity;
    for (Candidate& candidate : candidates_) {
      const double first_misfit = candidate.misfit();
      if (first_misfit > bar || fitting.size() == kMostCompared) break;
      if (!confirm(candidate)) continue;
      fitting.push_back(candidate);
      bar = std::min(bar, first_misfit + kBehind + (kMismatchWeight * candidate.mismatch));
    }
    std::ranges::stable_sort(fitting, {}, by_misfit);
    if (fitting.empty() || is_ambiguous(fitting)) return std::nullopt;
    const Candidate& best = in_own_dtype(fitting);
    return Explanation{rounding_cause(best), best.remedy};
  }

 private:
  std::vector<Allowances> allowances() const {
    const Precision own = symptom_.verification.dataset().precision(symptom_.slot());
    const auto multiplies = [&](int id) { return symptom_.graph()[id].primitive->rounds_operands; };
    const bool has_products = std::ranges::any_of(symptom_.nodes(), multiplies);
    std::vector<Allowances> all;
    for (const Format& format : formats_below(kF64)) {
      const auto is_below = [&](const Format& allowed, bool has_step_dtypes) {
        return format.fraction_bits < (has_step_dtypes ? own.compute : allowed).fraction_bits;
      };
      const bool steps = is_below(own.intermediate, own.typed_intermediate);
      const bool operands = has_products && is_below(own.operand, own.typed_operand);
      if (is_below(own.accumulate, false) && longest_sum(symptom_) > 1)
        all.push_back({.accumulate = format});
      if (steps) all.push_back({.intermediate = format});
      if (operands) all.push_back({.multiply = format});
      if (steps && operands) all.push_back({.multiply = format, .intermediate = format});
    }
    // A few errors have a size, but no pattern to choose by.
    if (symptom_.got().size() * static_cast<int64_t>(1 + witnesses_.own) < limits::kEnoughElements)
      std::erase_if(all, [&](const Allowances& each) { return !is_usual(each); });
    return all;
  }

  // Steps in the case's own dtype, under a wider result.
  bool is_usual(const Allowances& allowed) const {
    return !allowed.multiply &&
           allowed.intermediate == format_of(symptom_.verification.spec().signature.dtype);
  }

  // Such a kernel turns to the wider type somewhere, and so lacks the later roundings.
  double least_error(const Allowances& allowed) const {
    return is_usual(allowed) ? kLeastError / 32 : kLeastError;
  }

  void consider(const Allowances& allowed) {
    const Coverage everywhere = coverage_of(symptom_, {allowed});
    if (!everywhere.passes) return;
    // A kernel whose errors are far smaller makes none of these roundings.
    const double size = everywhere.root_mean_square();
    if (!(size > least_error(allowed) / 16)) return;
    if (has_the_size(everywhere, least_error(allowed))) add({allowed}, everywhere);
    // One step allows less, and two keys are for a kernel that is narrow throughout.
    if (size > kLargestError || (allowed.multiply && allowed.intermediate)) return;
    for (const std::string& step : steps_for(symptom_, allowed)) {
      const Coverage alone = coverage_of(symptom_, {allowed, step});
      if (has_the_size(alone, least_error(allowed))) add({allowed, step}, alone);
    }
  }

  void add(const Remedy& remedy, const Coverage& coverage) {
    constexpr double kForAllSteps = 0.15;
    constexpr double kForOneRounding = 0.5;
    constexpr double kForTwoKeys = 0.15;
    const bool has_two_keys = remedy.precision.intermediate && remedy.precision.multiply;
    // A hypothesis would most likely have reproduced a single rounding, and may have a few.
    const auto is_rounded = [&](int id) {
      return symptom_.graph()[id].rounds() &&
             (remedy.step.empty() || step_of(symptom_, id) == remedy.step);
    };
    const double roundings =
        remedy.precision.intermediate && !has_two_keys
            ? std::max<double>(1, std::ranges::count_if(symptom_.nodes(), is_rounded))
            : kInfinity;
    candidates_.push_back({remedy, coverage,
                           (remedy.step.empty() ? kForAllSteps : 0) +
                               (kForOneRounding / roundings) + (has_two_keys ? kForTwoKeys : 0)});
  }

  const MovedCalls& moved(const Allowances& allowed, std::optional<size_t> only) {
    const double reach = reach_for(plain_, allowed);
    const double accuracy = only ? 2 * kPersistenceAccuracy : kPersistenceAccuracy;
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
    if (!has_the_size(own, least_error(remedy.precision)) ||
        (plain.count > 0 && !has_the_size(plain, least_error(remedy.precision))))
      return false;
    candidate.coverage = own;
    const auto hangs_alike = [&](const Override& each) {
      return hangs_on_the_same_inputs(candidate, each);
    };
    return std::ranges::any_of(models_within(remedy, model), hangs_alike) &&
           holds_on_few_bits(candidate);
  }

  // Where steps have no names, one narrow sum can only be allowed with all the others.
  std::vector<Override> models_within(const Remedy& remedy, const Override& whole) const {
    constexpr size_t kMostSums = 4;
    std::vector<int> sums = symptom_.nodes();
    std::erase_if(sums, [&](int id) { return !symptom_.graph()[id].adds_along_axes(); });
    std::vector<Override> models{whole};
    if (!remedy.step.empty() || !remedy.precision.accumulate || sums.size() < 2) return models;
    for (const int id : sums | std::views::reverse | std::views::take(kMostSums)) {
      models.emplace_back(
          [whole, id](int at, const Arrays& x) { return at == id ? whole(at, x) : Values(); });
    }
    return models;
  }

  bool hangs_on_the_same_inputs(Candidate& candidate, const Override& model) {
    const Verification& verification = plain_.verification;
    const std::vector<Slot>& slots =
        verification.program().at_order(plain_.invocation.order).inputs;
    std::vector<size_t> inputs = plain_.input_slots();
    std::erase_if(inputs, [&](size_t i) {
      return !is_movable(verification, slots[i], plain_.invocation.inputs[i]);
    });
    candidate.mismatch = 0;
    if (inputs.size() < 2) return true;
    // Of the roundings that are allowed everywhere, a kernel may make only some.
    const double gain = candidate.remedy.step.empty() ? 2 : 1;
    for (const size_t i : inputs | std::views::take(kMostInputsMoved)) {
      const MovedCalls& calls = moved(candidate.remedy.precision, i);
      const double own = calls.persistence();
      const double modelled = calls.persistence_of(model);
      if (is_finite(own) && !is_finite(modelled)) return false;
      const double predicted = std::max(0.0, excess_share(plain_) * modelled);
      if (own > kMostMismatch + (gain * predicted) ||
          1 - own > kMostMismatch + (gain * (1 - predicted)))
        return false;
      if (is_finite(own))
        candidate.mismatch = std::max(candidate.mismatch, std::abs(own - predicted));
    }
    return true;
  }

  // Inputs that fit the format already lose nothing as operands, but their sums and steps still do.
  bool holds_on_few_bits(const Candidate& candidate) {
    // A kernel may scale its operands before it rounds them. Each then brings its share of the
    // error.
    const bool shares_match = candidate.mismatch > 0 && candidate.mismatch < kMostMismatch / 2;
    if (candidate.remedy.precision.multiply && shares_match) return true;
    const Verification& verification = plain_.verification;
    Invocation call{.order = plain_.invocation.order,
                    .inputs = plain_.invocation.inputs,
                    .plan = plain_.invocation.plan};
    const Dataset dataset = dataset_for(verification, verification.spec(), call, 0);
    const std::vector<Slot>& slots = verification.program().at_order(call.order).inputs;
    for (const size_t i : plain_.input_slots()) {
      if (is_movable(verification, slots[i], call.inputs[i]))
        call.inputs[i] = dataset.fitted(slots[i], rounded(call.inputs[i], candidate.format()));
    }
    if (!call_again(verification, call)) return false;
    const Coverage coverage = coverage_of(plain_.on(call), candidate.remedy);
    const Allowances& allowed = candidate.remedy.precision;
    return coverage.passes &&
           (!(allowed.accumulate || allowed.intermediate) || coverage.count < 16 ||
            coverage.root_mean_square() > least_error(allowed) / 2);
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
  if (!symptom.has_budget() || !is_float(symptom.slot().dtype) || witnesses.own == 0)
    return std::nullopt;
  return RoundingSearch(symptom, witnesses).run();
} catch (const UnfitData&) {
  return std::nullopt;
}

}  // namespace opcheck
