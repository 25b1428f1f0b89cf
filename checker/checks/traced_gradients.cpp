// The reference's own autodiff as a witness to the derivative of its trace.
//
// The two can differ for three reasons. The trace may lack a backward rule that the reference's
// author wrote, or spell an op in steps whose derivative is wrong at some point, such as zero: then
// there is no verdict. Or the framework's own rule is wrong, and the trace stands. Finite
// differences of the reference itself tell the last reason from the others.
#include "checker/checks/quotient.h"
#include "checker/checks/recorded.h"
#include "checker/checks/traced.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

struct Dispute {
  size_t slot = 0;
  int64_t position = 0;
  double ours = 0;
  double theirs = 0;
  double allowed = 0;
};

// A few elements of each gradient in which the two differ by more than its budget.
std::vector<Dispute> disputes_in(const Arrays& own, const std::vector<Expected>& expected) {
  std::vector<Dispute> disputes;
  for (size_t i = 0; i < own.size(); ++i) {
    if (!own[i]) continue;
    const Criterion criterion{.expected = &expected[i], .elements_only = true};
    std::vector<int64_t> positions;
    int64_t at = 0;
    for_each(
        [&](double ratio) {
          if (ratio > 1) positions.push_back(at);
          ++at;
        },
        error_ratios(own[i], criterion));
    const size_t count = std::min(limits::kDisputesPerGradient, positions.size());
    for (size_t k = 0; k < count; ++k) {
      const int64_t p = positions[k * positions.size() / count];
      disputes.push_back(
          {i, p, expected[i].value[p], own[i][p], limits::kElement * expected[i].rms_error[p]});
    }
  }
  return disputes;
}

// The central difference of the function's own results, weighted by the cotangents. NaN if it
// raises.
double quotient_at(const Program& program, const Arrays& inputs, const Dispute& dispute) {
  const Values& x = inputs[dispute.slot];
  const double size = std::abs(x[dispute.position]);
  const double step = limits::kRelativeStep * (size > 0 ? size : limits::kSizeOfZero);
  const auto results_at = [&](double change) {
    Arrays moved = inputs;
    moved[dispute.slot] = x.copy();
    moved[dispute.slot].data()[dispute.position] += change;
    return program.op().origin->results(program, moved, true);
  };
  const Arrays ahead = results_at(step);
  const Arrays behind = results_at(-step);
  if (ahead.size() != program.at_order(0).outputs.size() || behind.size() != ahead.size())
    return kNaN;
  double total = 0;
  bool are_finite = true;
  for (size_t i = 0; i < ahead.size(); ++i) {
    const Values& v = inputs[program.at_order(0).inputs.size() + i];
    if (!v) continue;
    if (ahead[i].shape() != v.shape() || behind[i].shape() != v.shape()) return kNaN;
    const auto change = [](double a, double b) { return differs(a, b) ? a - b : 0; };
    total += dot(v, map(change, ahead[i], behind[i]));
    are_finite = are_finite && count_if([](double y) { return !is_finite(y); }, ahead[i]) == 0;
  }
  // If nothing moves, the element may only reach results that are infinite anyway.
  return total == 0 && !are_finite ? kNaN : total / (2 * step);
}

bool decides_for_the_trace(double quotient, const Dispute& dispute) {
  const double gap = std::abs(quotient - dispute.ours);
  if (!is_finite(quotient)) return false;
  return is_finite(dispute.theirs)
             ? limits::kDisputeMargin * gap < std::abs(quotient - dispute.theirs)
             : gap <= (limits::kDisputeShare * std::abs(quotient)) + dispute.allowed;
}

std::string text_of(const Program& program, const Dispute& dispute) {
  const Slot& slot = program.at_order(1).outputs[dispute.slot];
  const auto [theirs, ours] = distinct_figures(dispute.theirs, dispute.ours);
  return cat("the reference's own autodiff gives ", theirs, " for ", slot.name,
             shape_text(coordinates(dispute.position, slot.shape)),
             ", where the derivative of its forward code is ", ours);
}

// Empty if the function's own gradients agree in fp64 or in its own precision, or it has none.
std::vector<Dispute> disputes_on(const Program& program, const Arrays& inputs,
                                 const Standard& standard) {
  const std::vector<Slot>& slots = program.at_order(1).outputs;
  std::vector<Dispute> disputes;
  for (const bool widened : {true, false}) {
    Arrays own = program.op().origin->gradients(program, inputs, widened);
    if (own.size() != slots.size()) continue;
    for (size_t i = 0; i < own.size(); ++i) {
      if (!slots[i].present() || own[i].shape() != slots[i].shape) own[i] = {};
    }
    const Comparison comparison = compare_recorded(standard, own);
    if (!comparison.failed()) return {};
    if (disputes.empty()) disputes = disputes_in(own, comparison.expected);
    // Rounding in a narrow dtype may hide a difference that fp64 has shown.
    if (program.op().has_own_backward) break;
  }
  return disputes;
}

}  // namespace

Findings check_traced_gradients(const Verification& verification, const Arrays& inputs,
                                Standard standard) {
  const Program& program = verification.program();
  if (!program.op().origin || program.signature().is_forward) return {};
  standard = for_the_reference(verification, std::move(standard), inputs);
  standard.elements_only = true;
  std::vector<Dispute> disputes = disputes_on(program, inputs, standard);
  if (disputes.empty()) return {};
  const auto no_verdict = [&](const Dispute& dispute, const char* why) {
    return Findings{.no_verdict = {{.reason = text_of(program, dispute) + why}}};
  };
  if (program.op().has_own_backward) {
    return no_verdict(
        disputes[0],
        ". It has a backward rule or a hook that opcheck could not trace. Write that as a "
        "torch.autograd.Function or a jax.custom_vjp of plain ops");
  }
  disputes.resize(std::min<size_t>(disputes.size(), limits::kMostDisputes));
  for (const Dispute& dispute : disputes) {
    if (decides_for_the_trace(quotient_at(program, inputs, dispute), dispute)) continue;
    return no_verdict(
        dispute,
        ". Finite differences do not confirm that derivative, so there is no verdict. If the "
        "function is not differentiable at that point, choose other data");
  }
  // A kernel that fails may well have followed the framework.
  return {.hints = {text_of(program, disputes[0]) + ". Finite differences confirm that derivative, "
                                                    "so opcheck used it as the expected value"}};
}

}  // namespace opcheck
