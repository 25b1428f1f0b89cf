#include "checker/hunt/hunt.h"

#include <chrono>

#include "checker/checks/differences.h"
#include "checker/hunt/explorer.h"
#include "checker/run/plan.h"
#include "ops/graph/evaluate.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

using Clock = std::chrono::steady_clock;
using Kind = Factor::Kind;

constexpr int64_t kUsualTrials = 300;
constexpr int kShrinkingTrials = 400;
constexpr double kShrinkingSeconds = 30;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

const Check* failed_check(const CaseResult& result) {
  const auto found = std::ranges::find(result.checks, Status::kFailed, &Check::status);
  return found == result.checks.end() ? nullptr : &*found;
}

bool is_about_values(const CaseResult& result) {
  const Check* check = failed_check(result);
  return check != nullptr && check->kind != "memory";
}

// The kernel is wrong, or opcheck is.
bool is_alarm(const CaseResult& result) {
  return result.status == Status::kFailed ||
         std::ranges::any_of(result.checks, contradicts_our_derivative);
}

class Hunter {
 public:
  Hunter(const Case& c, const Target& target, Harness& harness, double memory)
      : space_(c), target_(target), harness_(harness), memory_(memory) {}

  const Space& space() const { return space_; }

  // Skipped stands for every trial that is set aside.
  CaseResult run_trial(const Variant& variant, VerifyOptions options = {.diagnose = false}) {
    const std::optional<Trial> trial = space_.build(variant);
    if (!trial) return {.status = Status::kSkipped};
    Problem problem(trial->spec);
    if (memory_needed(problem.program(), 0) > memory_) return {.status = Status::kSkipped};
    options.memory = memory_;
    options.is_trial = true;
    CaseResult result;
    try {
      result = verify(problem, target_, harness_, options);
    } catch (const UnfitData&) {
      return {.status = Status::kSkipped};
    }
    if (result.status == Status::kInconclusive && !is_alarm(result))
      result.status = Status::kSkipped;
    return result;
  }

  Variant shrink(Variant variant, CaseResult result) {
    best_ = std::move(variant);
    result_ = std::move(result);
    start_ = Clock::now();
    for (bool shrunk = true; shrunk;) {
      shrunk = focus();
      shrunk = simplify_choices() || shrunk;
      for (size_t i = 0; i < best_.sizes.size(); ++i) shrunk = shrink_size(i) || shrunk;
    }
    return best_;
  }

 private:
  bool improve(const Variant& variant) {
    if (++shrinking_trials_ > kShrinkingTrials || seconds_since(start_) > kShrinkingSeconds)
      return false;
    CaseResult result = run_trial(variant);
    if (result.status != Status::kFailed) return false;
    // A failure that first shows at a higher order is another fault.
    const Check* before = failed_check(result_);
    const Check* after = failed_check(result);
    if (before != nullptr && after != nullptr && after->order > before->order) return false;
    best_ = variant;
    result_ = std::move(result);
    return true;
  }

  // In a sweep, the worst element alone may be enough.
  bool focus() {
    const Check* check = failed_check(result_);
    if (check == nullptr || check->worst.empty()) return false;
    Variant variant = best_;
    const Shape strides = dense_strides(check->shape);
    for (size_t i = 0; i < strides.size(); ++i)
      variant.window += strides[i] * check->worst[0].index[i];
    for (size_t i = 0; i < variant.sizes.size(); ++i)
      variant.sizes[i] = std::min(variant.sizes[i], space_.geometry().dimensions[i].nearest(1));
    return variant.sizes != best_.sizes && improve(variant);
  }

  // Earlier choices are plainer: the written one, then for values, normal ones and ones.
  bool simplify_choices() {
    bool shrunk = false;
    for (size_t i = 0; i < best_.choices.size(); ++i) {
      const Kind kind = space_.factors()[i].kind;
      const size_t plainest = kind == Kind::kValues ? 3 : 1;
      for (size_t choice = 0; kind != Kind::kSize && choice < std::min(plainest, best_.choices[i]);
           ++choice) {
        Variant variant = best_;
        variant.choices[i] = choice;
        shrunk = improve(variant) || shrunk;
      }
    }
    return shrunk;
  }

  // Small sizes and the edges of tiles first, then bisection. Equal sizes may have to stay equal.
  bool shrink_size(size_t i) {
    const int64_t before = best_.sizes[i];
    std::set<int64_t> tried;
    const auto try_size = [&](int64_t wanted) {
      const int64_t size = space_.geometry().dimensions[i].nearest(wanted);
      if (size >= best_.sizes[i] || !tried.insert(size).second) return false;
      Variant alone = best_;
      Variant together = best_;
      alone.sizes[i] = size;
      for (size_t k = 0; k < best_.sizes.size(); ++k) {
        if (best_.sizes[k] == best_.sizes[i])
          together.sizes[k] = space_.geometry().dimensions[k].nearest(size);
      }
      return improve(alone) || (together.sizes != alone.sizes && improve(together));
    };
    int64_t passes = 0;
    for (int64_t tile = 1; tile < best_.sizes[i] && !try_size(tile) && !try_size(tile + 1);
         tile *= 2)
      passes = tile + 1;
    while (best_.sizes[i] - passes > std::max<int64_t>(1, passes / 16)) {
      const int64_t middle = (passes + best_.sizes[i]) / 2;
      if (!try_size(middle)) passes = middle;
    }
    return best_.sizes[i] < before;
  }

  Space space_;
  const Target& target_;
  Harness& harness_;
  double memory_;
  Variant best_;
  CaseResult result_;
  Clock::time_point start_;
  int shrinking_trials_ = 0;
};

// Shrinks the failure, explains it and writes its spec.
CaseResult conclude(Hunter& hunter, const Variant& failing, const CaseResult& failure,
                    const Target& target, const HuntOptions& options,
                    const VerifyOptions& verifying) {
  Variant variant = failure.status == Status::kFailed ? hunter.shrink(failing, failure) : failing;
  CaseResult result = hunter.run_trial(variant, verifying);
  // A kernel that fails only now and then has failed all the same.
  if (result.status != Status::kFailed) {
    variant = failing;
    result = failure;
  }
  // A tensor of one element says little about a cause: there every fault is a factor, or a zero.
  const std::vector<Cause> before =
      variant.sizes != failing.sizes ? hunter.run_trial(failing, {}).causes : result.causes;
  const auto first = [](const std::vector<Cause>& causes) {
    return causes.empty() ? "" : causes[0].cause;
  };
  if (first(result.causes) != first(before) && (!before.empty() || is_about_values(result))) {
    result.causes = before;
    for (Cause& cause : result.causes) cause.text += " (Seen before shrinking.)";
  }
  result.spec =
      hunter.space().spec_text(hunter.space().build(variant).value_or(Trial{}), target.name);
  result.hunt = {.found = hunter.space().describe(variant)};
  if (target.name.name == "caller") return result;
  std::error_code ignored;  // write_file says what is wrong
  std::filesystem::create_directories(options.folder, ignored);
  std::string name = file_name_for(result.id);
  const auto is_taken = [&](const std::filesystem::path& input) {
    return std::filesystem::equivalent(options.folder / (name + ".json"), input, ignored);
  };
  while (std::ranges::any_of(options.inputs, is_taken)) name += "-again";
  result.hunt->spec_file = options.folder / (name + ".json");
  write_file(result.hunt->spec_file, result.spec);
  return result;
}

}  // namespace

CaseResult hunt(Problem& problem, const Target& target, Harness& harness,
                const HuntOptions& options, const VerifyOptions& verifying) {
  const Clock::time_point start = Clock::now();
  CaseResult result = verify(problem, target, harness, verifying);
  if (result.status == Status::kSkipped || problem.spec().known_failure) return result;
  Hunter hunter(problem.spec(), target, harness, verifying.memory);
  Explorer explorer(hunter.space(), problem.spec().seed);
  HuntSummary summary{.trials = 1};
  std::optional<Variant> variant = hunter.space().as_written();
  CaseResult latest = result.status == Status::kFailed ? hunter.run_trial(*variant) : result;
  const int64_t limit = options.trials.value_or(options.seconds ? INT64_MAX : kUsualTrials);
  while (!is_alarm(result) && !is_alarm(latest) && summary.trials < limit &&
         seconds_since(start) < options.seconds.value_or(kInfinity)) {
    if (interrupted()) throw Interrupted();
    ++summary.trials;
    variant = explorer.next();
    latest = variant ? hunter.run_trial(*variant) : CaseResult{.status = Status::kSkipped};
    if (!variant || latest.status == Status::kSkipped) {
      ++summary.set_aside;
      if (variant) explorer.set_aside(*variant);
    } else {
      explorer.cover(*variant);
    }
  }
  if (variant && is_alarm(latest))
    result = conclude(hunter, *variant, latest, target, options, verifying);
  explorer.summarise(summary);
  summary.found = result.hunt.value_or(summary).found;
  summary.spec_file = result.hunt.value_or(summary).spec_file;
  result.hunt = summary;
  result.seconds = seconds_since(start);
  return result;
}

}  // namespace opcheck
