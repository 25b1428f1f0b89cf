#include "checker/checks/verdict.h"

#include "ops/support/text.h"

namespace opcheck {
namespace {

std::vector<Check> worst_checks(const Case& c, const std::vector<Check>& all) {
  // A drawn result can be lost in its rounding by chance. Zeros fail the case if they fail any
  // draw.
  const auto is_given = [](const auto& source) { return static_cast<bool>(source.second.given); };
  const bool is_drawn =
      c.signature.op->has_step_dtypes || std::ranges::none_of(c.sources, is_given);
  std::vector<Check> worst;
  std::map<std::tuple<std::string, int, std::string>, size_t> places;
  for (const Check& check : all) {
    const auto [place, is_new] =
        places.try_emplace({check.kind, check.order, check.tensor}, worst.size());
    Check& known = is_new ? worst.emplace_back(check) : worst[place->second];
    if (is_new || known.status == Status::kFailed) continue;
    known.worst_ulps = std::fmax(known.worst_ulps, check.worst_ulps);
    const bool settles = is_drawn && known.status == Status::kInconclusive &&
                         known.smallest_fault >= 1 && check.smallest_fault < 1;
    if (check.status == Status::kFailed || settles) {
      known = check;
    } else if (known.status == Status::kPassed && check.worst_ratio > known.worst_ratio) {
      known.worst_ratio = check.worst_ratio;
      known.run = check.run;
      known.is_rough = known.is_rough || check.is_rough;
    }
  }
  return worst;
}

std::pair<Status, std::string> verdict(const Case& c, const Support& support, const Findings& found,
                                       const std::vector<Check>& checks) {
  const std::string gap = found.gaps.empty() ? "" : found.gaps[0];
  if (found.failed() && !found.no_verdict) {
    if (c.known_failure && !found.broke) return {Status::kKnownFailure, *c.known_failure};
    if (!found.crash.empty()) return {Status::kFailed, found.crash};
    return {Status::kFailed, gap.empty() && !found.hints.empty() ? found.hints[0] : gap};
  }
  if (support.was_loaded_wrongly) {
    return {
        Status::kFailed,
        "some of the kernel's parameters equal the reference's, so they were loaded, but others "
        R"(differ. If they are meant to, name them in "fixed")"};
  }
  if (found.no_verdict) return {found.no_verdict->status, found.no_verdict->reason};
  if (!gap.empty() || std::ranges::count(checks, Status::kInconclusive, &Check::status) > 0)
    return {Status::kInconclusive, gap};
  if (!c.known_failure) return {Status::kPassed, ""};
  return {Status::kFailed, cat("it passes, but is marked as a known failure (", *c.known_failure,
                               "). Remove \"known_failure\".")};
}

}  // namespace

void decide(const Case& c, const Support& support, const Findings& found, CaseResult& result) {
  if (!found.no_verdict) result.checks = worst_checks(c, found.checks);
  std::tie(result.status, result.reason) = verdict(c, support, found, result.checks);
  for (const std::vector<std::string>* texts : {&found.notes, &found.hints}) {
    for (const std::string& text : *texts) {
      if (text != result.reason && !contains(result.notes, text)) result.notes.push_back(text);
    }
  }
}

}  // namespace opcheck
