#include "checker/checks/first_calls.h"

#include "checker/checks/comparison.h"
#include "checker/checks/differences.h"
#include "checker/checks/variations.h"
#include "checker/run/plan.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

// A given result may itself come from a correct kernel, so the two errors add.
void check_given(Verification& verification, const Invocation& invocation, size_t output) {
  const Slot& slot = verification.program().level(invocation.order).outputs[output];
  const Source& source = verification.spec().expect.at(slot.name);
  Expected given = invocation.expected[output];
  given.value = source.given ? source.given : draw(source.fill.value_or(Fill{}), slot.shape, 0, "");
  given.lowest = given.highest = {};
  given.spread = map([](double s) { return std::sqrt(2.0) * s; }, given.spread);
  Check check = compare(invocation.seen.outputs[output],
                        {&given, tolerance_of(verification.spec(), slot), true});
  if (check.status == Status::kFailed &&
      score(invocation.seen.outputs[output], verification.criterion(invocation, output)).passed()) {
    check.message += ", though the kernel agrees with the reference. Is the given result right?";
  }
  verification.record("expect", invocation, slot.name, std::move(check));
}

// Only in f64 are a kernel's own results precise enough to be differenced.
OwnResults own_results(Verification& verification, int order, size_t slot) {
  const Level& below = verification.program().level(order - 1);
  const auto is_narrow = [](const Slot& each) {
    return each.present() && is_float(each.dtype) && each.dtype != DType::kF64;
  };
  const Source source = source_of(verification.spec(), below.inputs[slot]);
  if (is_narrow(below.inputs[slot]) || std::ranges::any_of(below.outputs, is_narrow) ||
      source.layout == Layout::kBroadcast || source.is_kept || verification.failed())
    return {};
  const auto at = [&verification, order,
                   slot](const std::vector<Values>& inputs) -> std::optional<std::vector<Values>> {
    Invocation invocation{.run = "at a finite-difference step", .inputs = inputs};
    if (order > 1) {
      const bool moves_forward = slot < verification.program().level(0).inputs.size();
      if (moves_forward && !verification.make(invocation)) return std::nullopt;
      invocation.saved = (moves_forward ? invocation : verification.first[0]).seen.saved;
      invocation.order = order - 1;
    }
    return verification.make(invocation) ? std::optional(invocation.seen.outputs) : std::nullopt;
  };
  return {verification.first[order - 1].seen.outputs, at};
}

void check_first_call(Verification& verification, const Invocation& invocation) {
  const Case& c = verification.spec();
  const std::vector<Slot>& slots = verification.program().level(invocation.order).outputs;
  bool is_contradicted = false;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (!slots[i].present()) continue;
    if (c.expect.contains(slots[i].name)) check_given(verification, invocation, i);
    if (invocation.order == 0 || !is_float(slots[i].dtype) || c.signature.is_forward) continue;
    // A backward rule need not be the derivative of anything.
    if (skips_differences(verification) || !verification.program().graph().gradient_rules.empty())
      continue;
    Check check =
        check_differences(c, verification.program(), verification.dataset(), invocation.order, i,
                          verification.criterion(invocation, i), invocation.seen.outputs[i],
                          own_results(verification, invocation.order, i));
    is_contradicted = is_contradicted || contradicts_our_derivative(check);
    if (check.status == Status::kSkipped)
      verification.result.notes.push_back(cat(slots[i].name, ": ", check.message));
    verification.record("finite_difference", invocation, slots[i].name, std::move(check));
  }
  if (is_contradicted) verification.distrust(invocation.order);
}

}  // namespace

bool has_tiles(const Invocation& call) {
  return call.is_streamed || std::ranges::any_of(call.expected, &Expected::is_tiled);
}

bool skips_differences(const Verification& verification) {
  return !verification.spec().finite_difference.stated &&
         (is_large(verification.program()) || std::ranges::any_of(verification.first, has_tiles));
}

std::string call_each_order(Verification& verification, const Support& support, double memory) {
  const int wanted = verification.spec().order.value_or(verification.program().highest_order());
  for (int order = 0; order <= wanted; ++order) {
    if (order > support.highest_order) return support.reason;
    if (const double bytes = order > 0 ? memory_needed(verification.program(), order) : 0;
        bytes > memory) {
      const std::string reason = cat("it needs about ", figure(bytes / 1e9),
                                     " GB, past the memory limit of ", figure(memory / 1e9), " GB");
      if (!verification.failed()) {
        verification.doubt(cat("order ", order, " was not tried: ", reason,
                               ". State a lower \"order\", or raise the limit with --memory"));
      }
      return reason;
    }
    Invocation invocation = verification.prepare(verification.dataset(), order);
    if (!verification.make(invocation)) return invocation.seen.outcome.message;
    verification.first.push_back(invocation);
    verification.result.order = order;
    check_first_call(verification, invocation);
    if (verification.is_distrusted) break;
  }
  return "";
}

}  // namespace opcheck
