#include "checker/hunt/faults.h"

#include "ops/support/text.h"

namespace opcheck {
namespace {

std::string first_cause(const Failure& failure) {
  return failure.result.causes.empty() ? "" : failure.result.causes[0].cause;
}

}  // namespace

Faults::Symptom Faults::symptom_of(const Failure& failure) {
  return {failure.check() != nullptr ? failure.check()->order : -1, failure.is_about_values(),
          contains(failure.variant.sizes, 0)};
}

// The factors that differ from the case. The floats' values count together, since one overflow can
// be reached through any input.
std::vector<size_t> Faults::triggers_of(const Variant& variant) const {
  const Space& space = trials_.space();
  const Shape written = space.as_written().sizes;
  const auto is_of_floats = [&](size_t i) {
    const Factor& factor = space.factors()[i];
    return factor.kind == Factor::Kind::kValues &&
           is_float(space.geometry().tensors[factor.subject].dtype);
  };
  bool needs_floats = false;
  for (size_t i = 0; i < variant.choices.size(); ++i)
    needs_floats = needs_floats || (is_of_floats(i) && variant.choices[i] > 0);
  std::vector<size_t> triggers;
  for (size_t i = 0; i < variant.choices.size(); ++i) {
    const bool differs =
        i < written.size() ? variant.sizes[i] != written[i] : variant.choices[i] > 0;
    if (differs || (needs_floats && is_of_floats(i))) triggers.push_back(i);
  }
  return triggers;
}

// Whether it differs from the case in nothing but sizes, ranks and broadcasting.
bool Faults::is_of_form(const Variant& variant) const {
  return std::ranges::all_of(triggers_of(variant), [&](size_t i) {
    return trials_.space().factors()[i].kind <= Factor::Kind::kBroadcast;
  });
}

// Takes away what triggers each known fault of the same look. What still fails then is another.
bool Faults::is_cured_as_known(Failure& failure) const {
  const Shape written = trials_.space().as_written().sizes;
  for (const Known& known : known_) {
    if (known.symptom != symptom_of(failure)) continue;
    Variant without = failure.variant;
    for (const size_t i : known.triggers) {
      without.choices[i] = 0;
      if (i < written.size()) without.sizes[i] = written[i];
    }
    if (triggers_of(without) == triggers_of(failure.variant)) continue;
    const std::optional<CaseResult> result = trials_.run(without);
    if (!result || result->status != Status::kFailed) return true;
    failure = {without, *result};
  }
  return false;
}

Failure Faults::explained(const Failure& failing, const Failure& small) const {
  VerifyOptions options = verifying_;
  if (!found_.empty()) options.dump.clear();
  Failure failure{small.variant, trials_.run(small.variant, options).value_or(CaseResult{})};
  // A kernel that fails only now and then has failed all the same.
  if (failure.result.status != Status::kFailed) return failing;
  if (small.variant.sizes == failing.variant.sizes) return failure;
  // A tensor of one element says little about a cause: there every fault is a factor, or a zero.
  const Failure before{
      .result = trials_
                    .run(failing.variant,
                         {.diagnose = verifying_.diagnose, .check_layers = verifying_.check_layers})
                    .value_or(CaseResult{})};
  std::vector<Cause>& causes = failure.result.causes;
  if (first_cause(failure) != first_cause(before) &&
      (!before.result.causes.empty() || failure.is_about_values())) {
    causes = before.result.causes;
    // A setting was verified on that trial alone, and its cause stands or falls with it.
    std::erase_if(causes, [](const Cause& cause) { return !cause.allow.empty(); });
    for (Cause& cause : causes) cause.text += " (This was found before the case was shrunk.)";
  }
  return failure;
}

bool Faults::add(Failure failure) {
  if (failure.result.status != Status::kFailed) {
    if (found_.empty()) found_.push_back(failure);
    return true;
  }
  if (is_cured_as_known(failure)) return false;
  const Failure essence = essence_of(trials_, failure, seconds_ / 2);
  const Known known{symptom_of(essence), triggers_of(essence.variant)};
  const auto is_like = [&](const Known& other) {
    return other.symptom == known.symptom &&
           (std::ranges::includes(known.triggers, other.triggers) ||
            std::ranges::includes(other.triggers, known.triggers));
  };
  if (std::ranges::any_of(known_, is_like)) return false;
  known_.push_back(known);
  const Failure small = shrunk(trials_, essence, seconds_);
  const auto is_same = [&](const Failure& other) {
    return trials_.space().describe(other.variant) == trials_.space().describe(small.variant);
  };
  if (std::ranges::any_of(found_, is_same)) return false;
  const Failure fresh = explained(essence, small);
  // One slip in an index shows along many axes, and one wild pointer in many ways.
  const auto looks_the_same = [&](const Failure& other) {
    const bool has_same_cause = first_cause(other) == first_cause(fresh);
    if (!other.is_about_values() && !fresh.is_about_values()) return has_same_cause;
    return is_of_form(other.variant) && is_of_form(fresh.variant) &&
           symptom_of(other) == symptom_of(fresh) &&
           (has_same_cause || first_cause(other).empty() || first_cause(fresh).empty());
  };
  if (std::ranges::any_of(found_, looks_the_same)) return false;
  found_.push_back(fresh);
  return true;
}

}  // namespace opcheck
