#include "checker/checks/first_calls.h"

#include "checker/budget/cost.h"
#include "checker/checks/comparison.h"
#include "checker/checks/differences.h"
#include "checker/checks/random_results.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

// A given result may itself come from a correct kernel, so the two errors add.
Check check_given(const Verification& verification, const Invocation& invocation, size_t output) {
  const Slot& slot = verification.program().at_order(invocation.order).outputs[output];
  const Source& source = verification.spec().expect.at(slot.name);
  const Expected& exact =
      (invocation.expected.empty() ? verification.dataset().expected(invocation.order)
                                   : invocation.expected)[output];
  Expected given = exact;
  given.value = source.given ? source.given : draw(source.fill.value_or(Fill{}), slot.shape, 0, "");
  given.lowest = given.highest = {};
  given.rms_error = map([](double s) { return std::sqrt(2.0) * s; }, given.rms_error);
  const Values& got = invocation.seen.outputs[output];
  Check check = compare(got, {&given, tolerance_of(verification.spec(), slot), true});
  if (check.status == Status::kFailed &&
      score(got, invocation.standard.criterion(output, exact)).passed())
    check.message += ", though the kernel agrees with the reference. Is the given result right?";
  return check;
}

// Only in f64 are a kernel's own results precise enough to be differenced, and only if it has no
// signs or pivots to choose anew. `found` gets what these
// calls show.
OwnResults own_results(const Verification& verification, int order, size_t slot, Findings& found) {
  const DerivativeOrder& below = verification.program().at_order(order - 1);
  const auto is_narrow = [](const Slot& each) {
    return each.present() && is_float(each.dtype) && each.dtype != DType::kF64;
  };
  const Source source = source_of(verification.spec(), below.inputs[slot]);
  if (is_narrow(below.inputs[slot]) || std::ranges::any_of(below.outputs, is_narrow) ||
      source.layout == Layout::kBroadcast || source.is_kept || found.failed() ||
      verification.found.failed() || !verification.spec().signature.choices.empty())
    return {};
  const auto at = [&, order, slot](const Arrays& inputs) -> std::optional<Arrays> {
    Invocation invocation{.run = "at a finite-difference step", .inputs = inputs};
    if (order > 1) {
      const bool moves_forward = slot < verification.program().at_order(0).inputs.size();
      if (moves_forward) found += verification.call(invocation);
      if (!invocation.seen.done()) return std::nullopt;
      invocation.saved = (moves_forward ? invocation : verification.first[0]).seen.saved;
      invocation.order = order - 1;
    }
    found += verification.call(invocation);
    return invocation.seen.done() ? std::optional(invocation.seen.outputs) : std::nullopt;
  };
  return {verification.first[order - 1].seen.outputs, at};
}

// Finite differences of a large case are taken only on request.
bool skips_differences(const Verification& verification, const Invocation& call) {
  return !verification.spec().finite_difference.stated &&
         (is_large(verification.program()) || call.is_tiled() ||
          std::ranges::any_of(verification.first, &Invocation::is_tiled));
}

}  // namespace

Findings check_first_call(const Verification& verification, Invocation& invocation) {
  const Case& c = verification.spec();
  const int order = invocation.order;
  const std::vector<Slot>& slots = verification.program().at_order(order).outputs;
  if (is_random(verification.program())) {
    invocation.standard = {};
    invocation.plan.draws = {Draws::Kind::kStart};
    return verification.call(invocation);
  }
  Findings found = verification.call(invocation);
  // A backward rule need not be the derivative of anything.
  const bool takes_differences = order > 0 && !c.signature.is_forward &&
                                 verification.program().graph().gradient_rules.empty() &&
                                 !skips_differences(verification, invocation);
  for (size_t i = 0; i < slots.size() && invocation.seen.done(); ++i) {
    if (!slots[i].present()) continue;
    if (c.expect.contains(slots[i].name))
      found.add("expect", invocation, slots[i].name, check_given(verification, invocation, i));
    if (!takes_differences || !is_float(slots[i].dtype)) continue;
    const Criterion criterion = invocation.expected.empty()
                                    ? verification.dataset().criterion(order, i)
                                    : invocation.criterion(i);
    const Check check =
        check_differences(c, verification.program(), verification.dataset(), order, i, criterion,
                          invocation.seen.outputs[i], own_results(verification, order, i, found));
    if (check.status == Status::kSkipped)
      found.notes.push_back(cat(slots[i].name, ": ", check.message));
    found.add("finite_difference", invocation, slots[i].name, check);
  }
  if (!found.contradicts_opcheck() || found.broke) return found;
  // A derivative of ours that is wrong can fail no kernel.
  Findings valid{.notes = found.notes};
  std::ranges::copy_if(found.checks, std::back_inserter(valid.checks),
                       [](const Check& check) { return check.status != Status::kFailed; });
  return valid;
}

std::vector<std::string> notes_on_first_calls(const Verification& verification) {
  std::vector<std::string> notes;
  for (const auto& [name, share] : zeroed_cotangents(verification))
    notes.push_back(cat(figure(100 * share, 2), "% of ", name,
                        " is zeroed, since those results lie next to a non-differentiable point"));
  if (verification.orders() > 1 && skips_differences(verification, verification.first[0])) {
    notes.emplace_back(
        "at this size, gradients are compared only with the exact derivative. Set "
        "\"finite_difference\" to check them with finite differences too");
  }
  if (std::ranges::any_of(verification.first, &Invocation::is_tiled)) {
    notes.emplace_back(
        "this large case is checked in tiles, and first against a cheaper, tighter error budget, "
        "so its share of the budget is an upper bound. It gets no call on small integers, no "
        "allowance for gradients at non-differentiable points, and no search for a cause. Use a "
        "smaller case for those");
  } else if (std::ranges::any_of(verification.found.checks, &Check::is_rough)) {
    notes.emplace_back(
        "this large case is first checked against a cheaper, tighter error budget, so its share of "
        "the budget is an upper bound");
  }
  return notes;
}

std::map<std::string, double> zeroed_cotangents(const Verification& verification) {
  std::map<std::string, double> zeroed = verification.dataset().zeroed();
  // Another implementation may have reached a higher order.
  const std::vector<Slot>& slots =
      verification.program().at_order(std::max(verification.orders() - 1, 0)).inputs;
  std::erase_if(zeroed, [&](const auto& each) {
    return std::ranges::count(slots, each.first, &Slot::name) == 0;
  });
  return zeroed;
}

}  // namespace opcheck
