#include "checker/causes/advice.h"
#include "checker/causes/diagnosis.h"
#include "checker/checks/comparison.h"
#include "checker/checks/recorded.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

using Outputs = std::vector<Values>;

class Prober {
 public:
  Prober(const Verification& verification, const Invocation& failure, const VerifyOptions& options)
      : verification_(verification),
        failure_(failure),
        options_(options),
        slots_(verification.program().at_order(failure.order).outputs) {}

  Diagnosis run() {
    const std::optional<Outputs> again = call(failure_.plan.poison);
    if (!again) return {};
    if (would_pass(failure_.standard, *again))
      return {{{"unrepeatable",
                "the same call passed when it was made again: look for a race, or for set-up that "
                "the first call lacks."}}};
    if (!differing(failure_.seen.outputs, *again).empty())
      return {{{"unrepeatable", "the same call gives a different result each time."}}};
    std::vector<Cause> causes = vary_poison(*again);
    if (causes.empty() && passes_in_new_process()) {
      return {{{"unrepeatable",
                "the same call passes in a new process: the kernel keeps something from an earlier "
                "call, such as data cached by its address."}}};
    }
    return {causes, causes.empty() ? remark_on_unread_inputs() : ""};
  }

 private:
  std::optional<Outputs> call(const Poison& poison, const std::vector<Values>* inputs = nullptr) {
    CallPlan plan = failure_.plan;
    plan.poison = poison;
    Observation seen = verification_.harness.call(
        failure_.order, inputs != nullptr ? *inputs : failure_.inputs, failure_.saved, plan);
    return seen.done() ? std::optional(std::move(seen.outputs)) : std::nullopt;
  }

  // 1 where two runs differ by more than two orders of adding could.
  Values apart(const Outputs& a, const Outputs& b, size_t i) const {
    const auto is_apart = [](double x, double y, double allowed) {
      return differs(x, y) && !(std::abs(x - y) <= allowed);
    };
    return map(is_apart, a[i], b[i], failure_.criterion(i).allowed());
  }

  std::vector<size_t> differing(const Outputs& a, const Outputs& b) const {
    std::vector<size_t> found;
    for (size_t i = 0; i < a.size(); ++i) {
      if (a[i] && count_if([](double x) { return x != 0; }, apart(a, b, i)) > 0) found.push_back(i);
    }
    return found;
  }

  std::vector<Cause> vary_poison(const Outputs& failing) {
    const std::optional<Outputs> clean = call({0, 0});
    if (!clean) return {};
    const auto finite = call({kFinitePoison, 0});
    const auto outputs_only = call({failure_.plan.poison.outputs, 0});
    const auto guards_only = call({0, failure_.plan.poison.guards});
    if (!finite || !outputs_only || !guards_only || differing(failing, *clean).empty()) return {};
    std::vector<Cause> causes;
    std::set<std::string> read;
    for (const size_t i : differing(*clean, *outputs_only)) {
      const Values kept = map(
          [zero = poison_in(slots_[i].dtype, 0), other = poison_in(slots_[i].dtype, kFinitePoison)](
              double a, double b) { return a == zero && b == other ? 2 : 0; },
          (*clean)[i], (*finite)[i]);
      const int64_t unwritten = count_if([](double k) { return k != 0; }, kept);
      const auto is_read = [](double moved, double also, double k) {
        return (moved != 0 || also != 0) && k == 0;
      };
      if (count_if(is_read, apart(*clean, *outputs_only, i), apart(*clean, *finite, i), kept) > 0) {
        read.insert(slots_[i].name);
        causes.push_back({"reads_output", cat(slots_[i].name,
                                              " depends on what its memory held before the call. "
                                              "Overwrite it; do not add to it.")});
      } else {
        const std::string pattern = error_pattern(kept);
        causes.push_back(
            {"unwritten", cat(grouped(unwritten), " of ", counted(kept.size(), "element"), " of ",
                              slots_[i].name, unwritten == 1 ? " is" : " are", " never written",
                              pattern.empty() ? "." : ": " + pattern + ".")});
      }
    }
    if (!differing(*clean, *guards_only).empty()) {
      causes.push_back({"out_of_bounds",
                        "the result depends on memory outside the tensors' elements: the kernel "
                        "reads past an end, or ignores a stride."});
    }
    if (read.size() == causes.size() && !read.empty())
      causes[0].allow = accumulates_line(verification_, read, options_);
    return causes;
  }

  // Starting Python again is slow, so that is kept for calls after the first.
  bool passes_in_new_process() {
    const ImplementationName& name = verification_.target.name;
    if (name.name == "caller" ||
        (name.kind == ImplementationName::Kind::kFramework && failure_.run.empty()))
      return false;
    verification_.harness.restart();
    const std::optional<Outputs> fresh = call(failure_.plan.poison);
    return fresh && would_pass(failure_.standard, *fresh);
  }

  std::string remark_on_unread_inputs() {
    const std::vector<Slot>& inputs = verification_.program().at_order(0).inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].present() || is_read(verification_.program(), 0, inputs[i])) continue;
      std::vector<Values> zeroed = failure_.inputs;
      zeroed[i] = Values::constant(inputs[i].shape, 0);
      const std::optional<Outputs> outputs = call(failure_.plan.poison, &zeroed);
      if (outputs && would_pass(failure_.standard, *outputs)) {
        return cat("the kernel reads ", inputs[i].name,
                   ", which this case does not use: it passes once that holds zeros.");
      }
    }
    return "";
  }

  const Verification& verification_;
  const Invocation& failure_;
  const VerifyOptions& options_;
  const std::vector<Slot>& slots_;
};

}  // namespace

Diagnosis probe(const Verification& verification, const Invocation& failure,
                const VerifyOptions& options) {
  return Prober(verification, failure, options).run();
}

}  // namespace opcheck
