#include "checker/checks/examination.h"

#include "checker/checks/comparison.h"
#include "ops/support/text.h"

namespace opcheck {

Attempt Examination::prepare(Sample& sample, int order, std::string run, CallPlan plan) const {
  Attempt attempt{.order = order,
                  .run = std::move(run),
                  .plan = std::move(plan),
                  .expected = sample.expected(order)};
  attempt.inputs = sample.inputs(order);
  if (order > 0) attempt.saved = first.at(0).seen.outputs;
  return attempt;
}

Yardstick Examination::yardstick(const Attempt& attempt, size_t output) const {
  if (attempt.exact) return {.expected = &attempt.expected[output], .elements_only = true};
  return {&attempt.expected[output],
          tolerance_of(spec(), program().level(attempt.order).outputs[output])};
}

bool Examination::repeats_first(const Attempt& attempt, size_t output) const {
  if (attempt.order >= std::ssize(first)) return false;
  const Attempt& before = first[attempt.order];
  return attempt.expected[output].value.data() == before.expected[output].value.data() &&
         count_if(std::not_equal_to(), attempt.seen.outputs[output], before.seen.outputs[output]) ==
             0;
}

bool Examination::make(Attempt& attempt) {
  attempt.seen = harness.call(attempt.order, attempt.inputs, attempt.saved, attempt.plan);
  const Observation& seen = attempt.seen;
  if (seen.outcome.status == Outcome::Status::kUnsupported) return false;
  if (seen.outcome.status == Outcome::Status::kOutOfBounds) {
    record("memory", attempt, "scratch",
           {.status = Status::kFailed,
            .worst_ratio = kInfinity,
            .message = "the kernel " + seen.outcome.message});
  }
  if (!seen.done()) {
    if (!broke)
      result.reason = cat("order ", attempt.order, attempt.run.empty() ? "" : ", ", attempt.run,
                          ": ", seen.outcome.message);
    if (!broke) result.output = seen.printed;
    if (!failure) failure = attempt;
    broke = true;
    return false;
  }
  if (!seen.outcome.message.empty() && attempt.run.empty())
    result.notes.push_back(cat("order ", attempt.order, ": ", seen.outcome.message));
  for (const MemoryFault& fault : seen.faults) {
    record("memory", attempt, fault.tensor,
           {.status = Status::kFailed, .worst_ratio = kInfinity, .message = fault.text});
    broke = true;
  }
  if (seen.faults.empty()) record("memory", attempt, "", {});
  const std::vector<Slot>& slots = program().level(attempt.order).outputs;
  for (size_t i = 0; i < attempt.expected.size(); ++i) {
    if (!seen.outputs[i] || repeats_first(attempt, i)) continue;
    Check check = compare(seen.outputs[i], yardstick(attempt, i));
    if (attempt.exact) check.smallest_fault = check.smallest_lone_fault = kNoFigure;
    // Only the case's own data has to be telling.
    if (check.status == Status::kInconclusive && !attempt.run.empty()) continue;
    record("reference", attempt, slots[i].name, std::move(check));
  }
  return true;
}

void Examination::record(const std::string& kind, const Attempt& attempt, const std::string& tensor,
                         Check check) {
  check.kind = kind;
  check.order = attempt.order;
  check.tensor = tensor;
  check.run = attempt.run;
  if (check.status == Status::kFailed && !failure) {
    failure = attempt;
    result.output = attempt.seen.printed;
  }
  const auto known = std::ranges::find_if(result.checks, [&](const Check& each) {
    return each.kind == kind && each.order == attempt.order && each.tensor == tensor;
  });
  if (known == result.checks.end()) return result.checks.push_back(std::move(check));
  if (known->status == Status::kFailed) return;
  // A drawn result can be lost in its rounding by chance. Zeros fail the case if they fail any
  // draw.
  const auto is_given = [](const auto& source) { return static_cast<bool>(source.second.given); };
  const bool settles = known->status == Status::kInconclusive && known->smallest_fault >= 1 &&
                       check.smallest_fault < 1 && std::ranges::none_of(spec().sources, is_given);
  if (check.status == Status::kFailed || settles) {
    *known = std::move(check);
  } else if (known->status == Status::kPassed && check.worst_ratio > known->worst_ratio) {
    known->worst_ratio = check.worst_ratio;
    known->run = check.run;
  }
}

void Examination::doubt(const std::string& reason) {
  has_doubt = true;
  if (result.reason.empty()) result.reason = reason;
}

bool Examination::is_inconclusive() const {
  // Every element is judged against the reference, so only a spec that asks for differences needs
  // them.
  return has_doubt || std::ranges::any_of(result.checks, [&](const Check& check) {
           return check.status == Status::kInconclusive &&
                  (check.kind != "finite_difference" || spec().finite_difference.stated);
         });
}

}  // namespace opcheck
