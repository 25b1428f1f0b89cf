// Calls on new random values at the same addresses, which show stale caches, and calls for only
// some of the gradients.
#include "checker/budget/cost.h"
#include "checker/checks/variations.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

// Random inputs, back to front, are new data. Unless an op looks at positions, its results turn
// with them.
bool can_reverse(const Verification& verification) {
  const Program& program = verification.program();
  const auto is_positional = [&](int id) {
    return !program.graph()[id].primitive->along->ignores_positions;
  };
  const auto is_fixed = [](const auto& entry) {
    return entry.second.given || entry.second.is_kept ||
           (entry.second.fill && entry.second.fill->kind == Fill::Kind::kConstant);
  };
  return std::ranges::none_of(program.graph().needed_by(program.at_order(0).roots()),
                              is_positional) &&
         std::ranges::none_of(verification.spec().sources, is_fixed);
}

// How many of the results of one order, on this data, pass a test.
template <class Test>
int64_t count_results(Dataset& dataset, int order, const Test& test) {
  int64_t count = 0;
  dataset.standard(order).expectation->for_each_value(
      [&](size_t, const Values& x) { count += count_if(test, x); });
  return count;
}

class NewData {
 public:
  explicit NewData(const Verification& verification)
      : verification_(verification), is_large_(is_large(verification.program())) {}

  Findings run() {
    found_ = for_each_order(verification_,
                            [&](int order) { return check_integers(verification_, order); });
    // Such an op gets its new data with a new trace.
    const Drawn drawn =
        verification_.assumes_data() || found_.failed() ? Drawn::kCutShort : call_on_new_values();
    // A large case has asked for its gradients one by one on the way.
    for (int order = 0; order < verification_.orders() && !(is_large_ && drawn == Drawn::kDone);
         ++order)
      call_for_subsets(verification_.prepare(verification_.dataset(), order));
    return std::move(found_);
  }

 private:
  enum class Drawn : uint8_t { kDone, kCutShort, kRefused };

  bool expected_something() const {
    return found_.expected_something || verification_.found.expected_something;
  }

  // Whether the op is defined on these values wherever it is on the case's own.
  bool is_defined_on(Dataset& other) const try {
    const auto is_lost = [](double v) { return !is_finite(v); };
    for (int order = 0; order < verification_.orders(); ++order) {
      const int64_t lost = count_results(other, order, is_lost);
      if (lost > 0 && lost > count_results(verification_.dataset(), order, is_lost)) return false;
    }
    return true;
  } catch (const UnfitData&) {
    return false;
  }

  // Values in the likeness of examples may leave the op's domain, or give it nothing to do.
  bool is_telling(Dataset& dataset) const {
    return !verification_.program().op().has_step_dtypes ||
           (is_defined_on(dataset) &&
            (expected_something() ||
             count_results(dataset, 0, [](double v) { return v != 0; }) > 0));
  }

  // Makes the call for each gradient alone, and unless the case is large, for all but each one.
  // With up to three, that is every subset. False if that leaves a gradient that no call gave.
  bool call_for_subsets(const Invocation& whole) {
    constexpr size_t kMostVaried = limits::kMostGradientsAlone;
    std::vector<std::string> names;
    for (const Slot& slot : verification_.program().at_order(whole.order).outputs) {
      if (slot.present()) names.push_back(slot.name);
    }
    if (whole.order == 0 || names.size() < 2) return false;
    std::set<std::set<std::string>> subsets;
    for (size_t i = 0; i < std::min(names.size(), kMostVaried); ++i) {
      std::set<std::string> others(names.begin(), names.end());
      others.erase(names[i]);
      subsets.insert(others);
      if (!is_large_) subsets.insert(std::set{names[i]});
    }
    bool gave_all = names.size() <= kMostVaried;
    for (const std::set<std::string>& unwanted : subsets) {
      if (found_.failed()) return true;
      Invocation invocation = whole;
      invocation.run +=
          cat(whole.run.empty() ? "" : ", ", "with ", join(unwanted, " and "), " not wanted");
      invocation.plan.unwanted = unwanted;
      found_ += verification_.call(invocation);
      gave_all = gave_all && invocation.seen.done();
    }
    return gave_all;
  }

  // The case's own dataset is taken back to front. A finite poison shows what NaN does not.
  Drawn call_on(Dataset& dataset, const std::string& run, bool with_subsets) {
    Arrays saved;
    for (int order = 0; order < verification_.orders() && !found_.failed(); ++order) {
      Invocation invocation =
          verification_.prepare(dataset, order, run, {{kFinitePoison, kFinitePoison}});
      invocation.saved = saved;
      if (&dataset == &verification_.dataset()) {
        for (Values& x : invocation.inputs)
          x = x.is_compact() ? x.reversed() : x.reversed().dense();
        invocation.standard.is_reversed = true;
      }
      if (with_subsets && call_for_subsets(invocation)) continue;
      found_ += verification_.call_claimed(invocation);
      if (!invocation.seen.done())
        return invocation.is_refused ? Drawn::kRefused : Drawn::kCutShort;
      if (order > 0) continue;
      saved = invocation.seen.saved;
      if (!is_large_ && !found_.failed()) found_ += check_grad_modes(verification_, invocation);
    }
    return Drawn::kDone;
  }

  // Where some inputs must fit each other, as in log(a - b), the others can still get new values.
  void redraw_each_input() {
    std::vector<std::string> kept;
    for (const Slot& slot : verification_.program().at_order(0).inputs) {
      if (!slot.present() || source_of(verification_.spec(), slot).is_kept || found_.failed())
        continue;
      Case c = verification_.spec();
      for (auto& [name, source] : c.sources) source.is_kept = name != slot.name;
      Dataset dataset(c, verification_.program(), verification_.target.device, 1);
      if (!is_telling(dataset) ||
          call_on(dataset, "on new values of " + slot.name, false) == Drawn::kRefused)
        kept.push_back(slot.name);
    }
    if (!kept.empty())
      found_.notes.push_back(
          cat("the op is not defined on new values of ", some_of(kept), ", so none were tried"));
  }

  Drawn call_on_new_values() {
    Drawn drawn = Drawn::kRefused;
    for (int draw = is_large_ && can_reverse(verification_) ? 0 : 1;
         draw <= limits::kMostDraws && drawn == Drawn::kRefused; ++draw) {
      Dataset& dataset = verification_.dataset(draw);
      if (draw == 0 || is_telling(dataset))
        drawn = call_on(dataset, "on new random inputs", is_large_);
    }
    if (drawn == Drawn::kRefused && expected_something()) redraw_each_input();
    const auto is_signed = [](const auto& entry) { return entry.second.is_signed; };
    if (std::ranges::any_of(verification_.spec().sources, is_signed) && !found_.failed()) {
      Dataset& dataset = verification_.dataset(Dataset::kSignedDraw);
      if (is_defined_on(dataset)) call_on(dataset, "on values of both signs", false);
    }
    return drawn;
  }

  const Verification& verification_;
  bool is_large_;
  Findings found_;
};

}  // namespace

Findings check_new_data(const Verification& verification) { return NewData(verification).run(); }

}  // namespace opcheck
