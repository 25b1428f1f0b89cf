#include "checker/hunt/hunt.h"

#include "checker/checks/failure_data.h"
#include "checker/checks/own_values.h"
#include "checker/hunt/explorer.h"
#include "checker/hunt/faults.h"
#include "checker/support/deadline.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

constexpr int64_t kUsualTrials = 300;
constexpr double kShrinkingSeconds = 30;
constexpr size_t kMostFaults = 5;
constexpr int64_t kTrialsAfterAFault = 60;  // unless a time is given
constexpr int64_t kCostOfARepeat = 8;       // of those trials
constexpr int kMostUnmade = 200;            // in a row
constexpr size_t kLongestShownCase = 2000;  // bytes
constexpr double kSlowBreak = 5;            // seconds

// Reasons that differ only in their numbers are one.
void count_reason(const std::string& reason, std::map<std::string, int64_t>& counts) {
  constexpr size_t kMostReasons = 12;
  constexpr size_t kLongestReason = 160;
  const auto pattern = [](const std::string& text) {
    std::string letters;
    std::ranges::copy_if(text, std::back_inserter(letters),
                         [](unsigned char c) { return std::isalpha(c) != 0; });
    return letters;
  };
  const std::string line = reason.substr(0, std::min(reason.find('\n'), kLongestReason));
  const auto known = std::ranges::find_if(
      counts, [&](const auto& each) { return pattern(each.first) == pattern(line); });
  if (known != counts.end()) {
    ++known->second;
  } else {
    ++counts[counts.size() < kMostReasons ? line : "other reasons"];
  }
}

class Hunter {
 public:
  Hunter(const Case& c, const Target& target, Harness& harness, const HuntOptions& options,
         const VerifyOptions& verifying)
      : target_(target),
        harness_(harness),
        options_(options),
        space_(c, harness.support(), harness.met_own_jvp()),
        trials_(space_, target, harness, verifying.memory),
        explorer_(space_, c.seed),
        faults_(trials_, verifying,
                std::clamp(options.seconds.value_or(kInfinity) / 4, 2.0, kShrinkingSeconds)),
        limit_(options.trials.value_or(options.seconds ? INT64_MAX : kUsualTrials)) {}

  // `written` is the verdict on the case itself.
  CaseResult run(const CaseResult& written, const Stopwatch& watch) {
    if (!is_alarm(written)) {
      search(watch);
    } else if (written.status == Status::kFailed) {
      const std::optional<CaseResult> again = trials_.run(space_.as_written());
      if (again && is_alarm(*again)) faults_.add({space_.as_written(), *again});
    }
    explorer_.summarise(summary_);
    CaseResult result = faults_.found().empty() ? written : report_faults();
    if (const std::string lack = what_lacks(); result.status == Status::kPassed && !lack.empty()) {
      result.status = Status::kInconclusive;
      result.reason = "the hunt covered too little: " + lack;
    }
    result.hunt = summary_;
    return result;
  }

 private:
  void search(const Stopwatch& watch) {
    note_time(space_.as_written());
    int64_t last = limit_;
    for (int unmade = 0; summary_.trials < last && unmade < kMostUnmade;) {
      if (interrupted()) throw Interrupted();
      ran_out_of_time_ = watch.seconds() >= options_.seconds.value_or(kInfinity);
      if (ran_out_of_time_) return;
      const std::optional<Variant> variant = explorer_.next();
      const std::optional<CaseResult> result =
          variant ? run_in_time(*variant, watch) : std::nullopt;
      unmade = result ? 0 : unmade + 1;
      if (variant && !result) explorer_.discarded(*variant);
      if (!variant || !result) continue;
      count(*variant, *result);
      if (!is_alarm(*result)) continue;
      const Failure failure{*variant, *result};
      if (!faults_.add(failure)) {
        if (!options_.seconds) last -= kCostOfARepeat;
        continue;
      }
      // Each further timeout would take as long.
      const bool is_slow = failure.check() == nullptr && result->seconds > kSlowBreak;
      if (is_slow || result->status != Status::kFailed || faults_.found().size() >= kMostFaults)
        return;
      if (!options_.seconds) last = std::min(limit_, summary_.trials + kTrialsAfterAFault);
    }
  }

  int64_t verdicts() const { return summary_.trials - 1 - summary_.discarded; }

  // One trial may not take the time that the fewest that make a hunt still need.
  std::optional<CaseResult> run_in_time(const Variant& variant, const Stopwatch& watch) try {
    const double left = options_.seconds.value_or(kInfinity) - watch.seconds();
    const Deadline deadline(verdicts() + 1 < limits::kLeastVerdicts ? left / 3 : left);
    return trials_.run(variant);
  } catch (const OutOfTime&) {
    explorer_.note_too_slow(variant);
    return std::nullopt;
  }

  // Python and the emulator can be a thousand times slower than the reference.
  void note_time(const Variant& variant) {
    const bool may_be_slow = target_.name.kind == ImplementationName::Kind::kFramework ||
                             target_.device == Device::kEmulated;
    if (may_be_slow && is_finite(harness_.quickest_seconds()))
      explorer_.note_time(variant, harness_.quickest_seconds());
  }

  void count(const Variant& variant, const CaseResult& result) {
    const bool is_reshaped = variant.sizes != space_.as_written().sizes;
    ++summary_.trials;
    reshaped_ += is_reshaped ? 1 : 0;
    if (result.status == Status::kSkipped) {
      ++summary_.discarded;
      count_reason(result.reason, summary_.discarded_for);
      return explorer_.discarded(variant);
    }
    has_reshaped_verdict_ = has_reshaped_verdict_ || is_reshaped;
    explorer_.cover(variant, result.status == Status::kPassed);
    if (result.status == Status::kPassed) note_time(variant);
  }

  std::string what_lacks() const {
    const int64_t needed =
        std::max(std::min(limits::kLeastVerdicts, limit_ / 3),
                 std::min(summary_.trials / limits::kTrialsPerVerdict, limits::kEnoughVerdicts));
    if (verdicts() < needed) {
      return cat(counted(verdicts(), "trial"), " besides the original case gave a verdict. ",
                 ran_out_of_time_ && summary_.discarded <= verdicts()
                     ? "Give it more time, or a smaller case"
                     : R"(Say what the kernel takes, with "constraints" or "vary")");
    }
    return reshaped_ >= 2 * limits::kLeastVerdicts && !has_reshaped_verdict_
               ? R"(no other shape gave a verdict. State "constraints", or leave shapes out of "vary")"
               : "";
  }

  std::filesystem::path save(const std::string& id, size_t index, const std::string& spec) const {
    if (target_.name.name == "caller") return {};
    std::error_code ignored;  // write_file says what is wrong
    std::filesystem::create_directories(options_.folder, ignored);
    std::string name = index == 0 ? file_name_for(id) : cat(file_name_for(id), "-", index + 1);
    const auto is_taken = [&](const std::filesystem::path& input) {
      return std::filesystem::equivalent(options_.folder / (name + ".json"), input, ignored);
    };
    while (std::ranges::any_of(options_.inputs, is_taken)) name += "-again";
    write_file(options_.folder / (name + ".json"), spec);
    return options_.folder / (name + ".json");
  }

  // The first is the case's result, and the others go into the summary.
  CaseResult report_faults() {
    const std::vector<Failure>& found = faults_.found();
    CaseResult first = found[0].result;
    for (size_t i = 0; i < found.size(); ++i) {
      const CaseResult& result = found[i].result;
      const std::optional<Trial> trial = space_.build(found[i].variant);
      const std::string spec = trial ? spec_with_values(trial->spec, target_.name) : result.spec;
      const Finding finding{space_.describe(found[i].variant), explanation(result), result.causes,
                            spec, save(result.id, i, spec)};
      if (i > 0) {
        summary_.further.push_back(finding);
        continue;
      }
      first.spec = spec;
      summary_.found = finding.found;
      summary_.spec_file = finding.spec_file;
      const std::string shrunk = finding.spec_file.empty() ? only_case_in(spec) : "";
      if (shrunk.size() <= kLongestShownCase) summary_.shrunk_case = shrunk;
    }
    return first;
  }

  const Target& target_;
  Harness& harness_;
  const HuntOptions& options_;
  Space space_;
  Trials trials_;
  Explorer explorer_;
  Faults faults_;
  int64_t limit_;
  HuntSummary summary_{.trials = 1};
  int64_t reshaped_ = 0;
  bool has_reshaped_verdict_ = false;
  bool ran_out_of_time_ = false;
};

}  // namespace

CaseResult hunt(Problem& problem, const Target& target, Harness& harness,
                const HuntOptions& options, const VerifyOptions& verifying) {
  const Stopwatch whole;
  CaseResult result = verify(problem, target, harness, verifying);
  if (result.status == Status::kSkipped || problem.spec().known_failure) return result;
  // Loading a framework, and compiling for the first call, take none of the hunt's time.
  const Stopwatch search;
  const Case c = with_baked_inputs(problem.spec(), harness.support());
  result = Hunter(c, target, harness, options, verifying).run(result, search);
  result.seconds = whole.seconds();
  return result;
}

}  // namespace opcheck
