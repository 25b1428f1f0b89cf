// Calls a random kernel many times, and compares its results with samples of the reference.
#include "checker/checks/random_results.h"
#include "checker/checks/random_wording.h"
#include "ops/graph/choices.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

// One order on one set of data. At order 1, a gradient is tested together with the results of the
// forward pass that it belongs to.
class Series {
 public:
  Series(const Verification& verification, int order, int draw)
      : verification_(verification),
        order_(order),
        draw_(draw),
        dataset_(verification.dataset(draw)),
        inputs_(dataset_.inputs(order)) {
    const Program& program = verification.program();
    if (order == 1 && (fills_buffers() || verification.first[1].seen.has_forward_results)) {
      slots_ = program.at_order(0).outputs;
      for (Slot& slot : slots_) slot.node = slot.differentiable ? slot.node : -1;
    }
    first_own_ = slots_.size();
    std::ranges::copy(program.at_order(order).outputs, std::back_inserter(slots_));
  }

  Findings run(double false_alarms, bool is_brief) {
    const RandomSamples samples(verification_.program(), collect(slots_, &Slot::node), inputs_);
    const BudgetsGiven budgets = [this](const NodeValues& given) { return budgets_given(given); };
    Outcomes outcomes(samples, budgets);
    outcomes.leave_out_undecided(samples, inputs_, dataset_.precision(slots_[first_own_]));
    Experiment experiment(samples, outcomes, budgets, order_ == 0 ? slots_.size() : first_own_,
                          is_brief);
    const size_t first_gradient = order_ == 0 ? slots_.size() : first_own_;
    for (int64_t n = 0; n < experiment.calls(); ++n) {
      const std::optional<Arrays> results = next_call(n);
      if (!results) return std::move(found_);
      if (const std::optional<Impossible> outcome = experiment.add(*results))
        return failed(described(*outcome, slots_, first_gradient));
    }
    call_.run =
        cat("over ", grouped(experiment.calls()), " calls", draw_ > 0 ? " on new data" : "");
    const std::vector<TestResult> tests = experiment.finish(false_alarms);
    if (const std::optional<RandomFault> fault = described(tests, slots_, first_gradient))
      return failed(*fault);
    for (size_t k = first_own_; k < slots_.size(); ++k) {
      if (slots_[k].present())
        add_pass(k, tests, experiment.is_all_zero(k), outcomes.undecided()[k]);
    }
    return std::move(found_);
  }

 private:
  bool fills_buffers() const { return verification_.target.name.fills_buffers(); }

  std::vector<Expected> budgets_given(const NodeValues& given) const {
    std::vector<Expected> all;
    for (int order = first_own_ > 0 ? 0 : order_; order <= order_; ++order) {
      const std::vector<int> steps = verification_.program().graph().needed_by(
          verification_.program().at_order(order).roots());
      NodeValues used = given;
      std::erase_if(
          used, [&](const auto& each) { return !std::ranges::binary_search(steps, each.first); });
      std::vector<Expected> own =
          dataset_.standard_for(order, inputs_).expectation->given(used).whole(Effort::kSampled);
      own.resize(verification_.program().at_order(order).outputs.size());
      std::ranges::copy(own, std::back_inserter(all));
    }
    return all;
  }

  // False if the call gave no results, or did harm.
  bool made(Invocation& call) {
    Findings own = verification_.call_claimed(call);
    const bool goes_on = call.seen.done() && !own.failed();
    if (!goes_on) found_ += std::move(own);
    return goes_on;
  }

  std::optional<Arrays> next_call(int64_t n) {
    const Case& c = verification_.spec();
    call_ = {order_, cat("in call ", n + 1, draw_ > 0 ? " on new data" : ""), inputs_};
    // Each call has a seed of its own, but a generator is seeded only for the first.
    const std::string stream = cat("calls ", order_, " ", draw_, " ", n);
    const auto seed =
        static_cast<int64_t>(draw({Fill::Kind::kIntegers, 0, 0x1p31 - 1}, {}, c.seed, stream)[0]);
    call_.plan.draws = {n == 0 ? Draws::Kind::kStart : Draws::Kind::kNext, seed};
    const std::vector<Slot>& given = verification_.program().at_order(0).inputs;
    for (size_t i = 0; i < given.size(); ++i) {
      if (given[i].name == "seed" && given[i].present() && is_integer(given[i].dtype))
        call_.inputs[i] = draw({Fill::Kind::kIntegers, 0, range_of(given[i].dtype).second / 2},
                               given[i].shape, c.seed, stream);
    }
    Arrays results;
    if (order_ > 0) call_.saved = verification_.first[0].seen.saved;
    if (order_ > 0 && fills_buffers()) {
      Invocation forward = call_;
      forward.order = 0;
      if (!made(forward)) return std::nullopt;
      call_.saved = results = forward.seen.saved;
    }
    if (!made(call_)) return std::nullopt;
    if (call_.seen.has_forward_results) results = call_.seen.saved;
    results.resize(first_own_);
    std::ranges::copy(call_.seen.outputs, std::back_inserter(results));
    for (size_t k = 0; k < slots_.size(); ++k)
      results[k] = slots_[k].present() ? results[k] : Values();
    return results;
  }

  Findings failed(const RandomFault& fault) {
    call_.causes = std::vector{fault.cause};
    found_.add("distribution", call_, slots_[fault.result].name,
               {.status = Status::kFailed, .worst_ratio = fault.score, .message = fault.message});
    return std::move(found_);
  }

  void add_pass(size_t k, const std::vector<TestResult>& tests, bool is_all_zero,
                const Values& undecided) {
    Check check;
    double least = kInfinity;
    for (const TestResult& test : tests) {
      if (test.feature.result != k) continue;
      check.worst_ratio = std::max(check.worst_ratio, test.score);
      least = std::fmin(least, test.sensitivity);
    }
    const std::string& name = slots_[k].name;
    found_.expected_something = found_.expected_something || (order_ == 0 && !is_all_zero);
    if (!is_all_zero) check.smallest_fault = least;
    const double left_out = undecided ? mean_over(undecided, all_axes(undecided.shape()))[0] : 0;
    if (draw_ == 0 && left_out > 0)
      found_.notes.push_back(
          cat(figure(100 * left_out, 2), "% of ", name,
              " is not checked, since a tie or a rounding decides which values it can take"));
    if (draw_ == 0 && (left_out > limits::kMostUndecided || (!is_all_zero && !(least < 1)))) {
      check.status = Status::kInconclusive;
      check.message = left_out > 0
                          ? "ties leave too few elements to check. Choose data without them"
                          : "these calls could not distinguish even a large error from chance. "
                            "Make the case larger";
    } else if (draw_ == 0 && !is_all_zero && is_integer(slots_[k].dtype)) {
      found_.notes.push_back(
          cat(name, ": ", call_.run, ", a shift of ", figure(100 * least, 2),
              " percentage points in how often the likeliest values come would have failed"));
    } else if (draw_ == 0 && !is_all_zero) {
      found_.notes.push_back(cat(name, ": ", call_.run, ", a bias of ", figure(100 * least, 2),
                                 "% would have failed"));
    }
    found_.add("distribution", call_, name, check);
  }

  const Verification& verification_;
  int order_;
  int draw_;
  Dataset& dataset_;
  Arrays inputs_;
  std::vector<Slot> slots_;
  size_t first_own_ = 0;
  Invocation call_;
  Findings found_;
};

// What the case asks for, and is checked only for an op that is not random.
std::vector<std::string> unchecked_keys(const Case& c) {
  std::vector<std::string> keys;
  const auto is_other = [](Layout layout) { return layout != Layout::kDense; };
  if (std::ranges::any_of(c.layouts, is_other)) keys.emplace_back("layouts");
  if (!c.same_bits.empty()) keys.emplace_back("same_bits");
  if (!c.expect.empty()) keys.emplace_back("expect");
  if (!c.tolerance.empty()) keys.emplace_back("tolerance");
  if (!c.contract.accumulated.empty()) keys.emplace_back("accumulates");
  if (c.finite_difference.stated) keys.emplace_back("finite_difference");
  for (const auto& [key, flag] : kFurtherChecks) {
    if ((c.*flag).value_or(false)) keys.emplace_back(key);
  }
  if (c.exhaustive) keys.emplace_back("exhaustive");
  return keys;
}

bool assumptions_hold(const Verification& verification) {
  const Program& program = verification.program();
  const RandomSamples samples(program, program.graph().assumptions,
                              verification.dataset().inputs(0));
  for (int n = 0; n < limits::kMostBucketSamples && !samples.random_steps().empty(); ++n) {
    for (const Values& holds : samples.sample(n)) {
      if (count_if([](double x) { return x == 0; }, holds) > 0) return false;
    }
  }
  return true;
}

// Whether the op is defined on the new values, and the reference takes them.
bool has_new_data(const Verification& verification) try {
  if (verification.assumes_data()) return false;
  const auto lost = [&](int draw) {
    int64_t count = 0;
    verification.dataset(draw).standard(0).expectation->for_each_value(
        [&](size_t, const Values& x) {
          count += count_if([](double v) { return !is_finite(v); }, x);
        });
    return count;
  };
  return lost(1) <= lost(0);
} catch (const UnfitData&) {
  return false;
}

Findings check_distributions(const Verification& verification, bool is_brief) {
  const int draws = !is_brief && has_new_data(verification) ? 2 : 1;
  // Half of the false alarms are left to check_same_draws, and to a second trace.
  const double false_alarms = limits::kFalseAlarms / 2 /
                              (draws * std::max(verification.orders(), 1)) /
                              (verification.assumes_data() ? 2 : 1);
  Findings found;
  for (int draw = 0; draw < draws && !found.failed(); ++draw)
    found += for_each_order(verification, [&](int order) {
      return Series(verification, order, draw).run(false_alarms, is_brief);
    });
  for (const std::string& key : unchecked_keys(verification.spec()))
    found.gaps.push_back(cat("\"", key,
                             "\" cannot be checked for a random op. Leave it out, or pass the "
                             "random numbers in as an input"));
  return found;
}

}  // namespace

bool is_random(const Program& program) {
  const Graph& graph = program.graph();
  return is_random(graph, program.at_order(0).roots()) || is_random(graph, graph.assumptions);
}

Findings check_random_results(const Verification& verification, bool is_brief) {
  if (verification.spec().signature.is_forward)
    return {.no_verdict = {{.reason = "forward mode cannot be checked for a random op"}}};
  if (verification.assumes_data() && !assumptions_hold(verification)) {
    return {.no_verdict = {{.reason = "the reference's control flow depends on its random numbers. "
                                      "Use where() in place of the branch"}}};
  }
  Findings exact = check_same_draws(verification);
  // The statistics name a cause, so they come first.
  Findings found = exact.no_verdict ? Findings() : check_distributions(verification, is_brief);
  if (!found.failed()) found += std::move(exact);
  return found;
}

}  // namespace opcheck
