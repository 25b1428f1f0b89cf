#include "checker/hunt/trials.h"

#include "checker/budget/cost.h"

namespace opcheck {
namespace {

// So many budgets, or in a narrow dtype as many as make about a tenth of a result.
double many_budgets(double count, const CaseResult& result) {
  const DType dtype = parse_real_dtype(result.dtype).value_or(DType::kF32);
  return std::min(count, limits::kPlainShare / format_of(dtype).unit() / 4);
}

bool counts_at(Distance distance, const CaseResult& result) {
  if (distance == Distance::kFar) return is_plainly_wrong(result);
  return distance == Distance::kNear ||
         grossness(result) >= many_budgets(limits::kUnlikeBudgets, result);
}

}  // namespace

const Check* Failure::check() const {
  const auto found = std::ranges::find(result.checks, Status::kFailed, &Check::status);
  return found == result.checks.end() ? nullptr : &*found;
}

bool is_alarm(const CaseResult& result) {
  return result.status == Status::kFailed ||
         std::ranges::any_of(result.checks, &Check::contradicts_opcheck);
}

double grossness(const CaseResult& result) {
  double most = 0;
  for (const Check& check : result.checks) {
    if (check.status == Status::kFailed)
      most = std::max(most, std::isnan(check.worst_ratio) ? kInfinity : check.worst_ratio);
  }
  return most > 0 ? most : kInfinity;
}

bool is_plainly_wrong(const CaseResult& result) {
  const auto is_plain = [&](const Check& check) {
    if (check.status != Status::kFailed || check.worst.empty()) return false;
    const Element& worst = check.worst[0];
    return !(check.worst_ratio < many_budgets(limits::kFarBudgets, result)) &&
           !(std::abs(worst.got - worst.expected) < limits::kPlainShare * std::abs(worst.expected));
  };
  return std::ranges::any_of(result.checks, is_plain);
}

std::optional<CaseResult> Trials::run(const Variant& variant, VerifyOptions options) const {
  const std::optional<Trial> trial = space_.build(variant);
  if (!trial) return std::nullopt;
  options.memory = memory_;
  options.is_trial = true;
  options.may_raise = trial->may_raise;
  options.has_unusual_values = trial->distance != Distance::kNear;
  Failure seen;
  try {
    Problem problem(trial->spec);
    if (memory_needed(problem.program(), 0) > memory_) return std::nullopt;
    seen.result = verify(problem, target_, harness_, options);
  } catch (const UnfitData&) {
    return std::nullopt;
  } catch (const Error&) {
    // A reference is traced anew on some data, and may refuse that.
    if (!trial->spec.signature.op->origin) throw;
    return std::nullopt;
  }
  CaseResult& result = seen.result;
  if (seen.is_about_values() && !counts_at(trial->distance, result))
    return CaseResult{
        .status = Status::kSkipped,
        .reason = "the error is small, and the kernel may not be meant for such values"};
  if (result.status != Status::kInconclusive || is_alarm(result)) return result;
  return CaseResult{
      .status = Status::kSkipped,
      .reason = result.reason.empty() ? "the data could not have shown a fault" : result.reason};
}

}  // namespace opcheck
