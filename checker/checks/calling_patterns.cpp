// Calls on the case's own data, made as a training loop makes them.
#include "checker/checks/recorded.h"
#include "checker/checks/variations.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

// As large as each element itself, so that adding to it costs a sum no more than its own rounding
// does, and well above that rounding.
Values start_for(const Verification& verification, const Slot& slot, const Expected& expected) {
  const Values chance = draw({Fill::Kind::kUniform, -1, 1}, slot.shape, verification.spec().seed,
                             slot.name + "#start");
  if (!is_float(slot.dtype)) return map([](double p) { return p < 0 ? 1 : 2; }, chance);
  const Format& format = format_of(slot.dtype);
  const auto start = [&format](double value, double rms_error, double p) {
    const double size = std::max(std::abs(value), limits::kStartRmsErrors * rms_error);
    if (!(size < format.largest / 4)) return 0.0;
    return (size > format.smallest_normal() ? size : 1) * (p + std::copysign(1.0, p)) / 2;
  };
  return stored_as(map(start, expected.value, expected.rms_error, chance), slot.dtype);
}

Findings check_accumulation_at(const Verification& verification, int order) {
  const Invocation& plain = verification.first[order];
  Invocation invocation =
      verification.prepare(verification.dataset(), order, "with nonzero initial values");
  const std::vector<Slot>& slots = verification.program().at_order(order).outputs;
  std::vector<Expected> results =
      plain.expected.empty() ? verification.dataset().expected(order) : plain.expected;
  for (size_t i = 0; i < slots.size(); ++i) {
    Expected& expected = results[i];
    if (!slots[i].present() || !verification.harness.adds_to(slots[i], order)) continue;
    const Values start = invocation.plan.starts[slots[i].name] =
        start_for(verification, slots[i], expected);
    for (Values* each : {&expected.value, &expected.lowest, &expected.highest}) {
      if (*each) *each = map(std::plus(), *each, start);
    }
    expected.ranking = nullptr;
    const double unit = is_float(slots[i].dtype) ? format_of(slots[i].dtype).unit() : 0;
    expected.rms_error = map([unit](double s, double a) { return quadrature(2 * s, 2 * unit * a); },
                             expected.rms_error, start);
  }
  if (invocation.plan.starts.empty()) return {};
  invocation.standard.expectation =
      std::make_shared<Expectation>(verification.program(), order, results);
  invocation.standard.elements_only = true;
  invocation.causes.emplace();
  Findings found = verification.call(invocation);
  for (size_t i = 0; i < invocation.seen.outputs.size() && found.failure; ++i) {
    Arrays alone(slots.size());
    alone[i] = invocation.seen.outputs[i];
    if (would_pass(invocation.standard, alone) || !would_pass(plain.standard, alone)) continue;
    found.failure->causes = std::vector<Cause>{
        Cause{"overwritten", cat(slots[i].name,
                                 " is overwritten, not added to: look for = in place of "
                                 "+=, or for code that clears it first.")}};
    break;
  }
  return found;
}

}  // namespace

Findings check_accumulation(const Verification& verification) {
  if (verification.spec().contract.accumulated.empty()) return {};
  if (!verification.target.name.fills_buffers())
    return {.notes = {
                "\"accumulates\" does not apply, since this implementation makes its own results"}};
  return for_each_order(verification,
                        [&](int order) { return check_accumulation_at(verification, order); });
}

Findings check_interleaved(const Verification& verification) {
  const ImplementationName& name = verification.target.name;
  const bool is_ours = name.kind == ImplementationName::Kind::kBuiltIn;
  if (verification.orders() < 2 || is_ours) return {};
  Invocation invocation =
      verification.prepare(verification.dataset(), 1, "after another forward pass");
  if (!invocation.standard.expectation->keeps_tiles()) {
    // Back to front, the same memory holds other data.
    for (const Slot& slot : verification.program().at_order(0).inputs) {
      const Values& x = invocation.inputs[invocation.plan.between.size()];
      const bool varies = is_float(slot.dtype) && !source_of(verification.spec(), slot).is_kept;
      invocation.plan.between.push_back(varies ? x.reversed() : x);
    }
  } else {
    invocation.plan.between = verification.dataset(1).inputs(0);
  }
  Findings found = verification.call(invocation);
  if (!found.failure || found.broke) return found;
  Harness& harness = verification.harness;
  const Observation forward = harness.call(0, invocation.inputs, {});
  const Observation alone =
      forward.done() ? harness.call(1, invocation.inputs, forward.saved) : forward;
  if (!alone.done() || !would_pass(invocation.standard, alone.outputs)) return found;
  found.failure->causes = std::vector<Cause>{
      Cause{"shared_state",
            "the backward pass uses what the latest forward pass left behind, such as a global "
            "workspace. Two layers that share this kernel get wrong gradients."}};
  return found;
}

Findings check_guard_pages(const Verification& verification) {
  if (!verification.target.name.fills_buffers() || verification.target.device != Device::kCpu)
    return {};
  // A worker may crash on what it never claimed to take. The user's own process must not.
  const bool is_claimed = contains(verification.spec().layouts, Layout::kUnaligned);
  const bool must_last = verification.target.name.name == "caller" && !is_claimed;
  CallPlan plan{.guard_page = must_last ? GuardPage::kForked : GuardPage::kExact};
  for (const auto& [name, source] : verification.spec().sources) {
    if (source.layout == Layout::kHugeStride) plan.layouts[name] = Layout::kDense;
  }
  return for_each_order(verification, [&](int order) {
    Invocation invocation = verification.prepare(verification.dataset(), order,
                                                 "with each tensor at the end of a page", plan);
    Observation& seen = invocation.seen;
    // A read counts only if the kernel did not lose its way.
    const auto is_sound = [&] {
      seen = verification.harness.call(order, invocation.inputs, invocation.saved, plan);
      return seen.done() && (!seen.overread || would_pass(invocation.standard, seen.outputs));
    };
    bool was_sound = is_sound();
    if (!was_sound && plan.guard_page == GuardPage::kExact && !is_claimed) {
      verification.harness.restart();
      plan.guard_page = GuardPage::kAligned;
      was_sound = is_sound();
    }
    const bool overread = was_sound && seen.overread;
    if (overread) seen.faults.push_back(*seen.overread);
    return overread || seen.outcome.status == Outcome::Status::kCrashed
               ? verification.examine(invocation)
               : Findings{};
  });
}

Findings check_autograd_layouts(const Verification& verification) {
  const Case& c = verification.spec();
  if (!verification.program().op().origin || verification.orders() < 2 ||
      verification.target.name.kind != ImplementationName::Kind::kFramework ||
      !verification.harness.support().sees_strides || c.layouts == std::vector{Layout::kDense})
    return {};
  Findings found;
  const std::vector<Slot>& slots = verification.program().at_order(1).inputs;
  const auto cotangents =
      std::span(slots).subspan(verification.program().at_order(0).inputs.size());
  for (const Layout layout : {Layout::kColumnMajor, Layout::kBroadcast}) {
    CallPlan plan;
    for (const Slot& slot : cotangents) {
      if (slot.present() && !are_dense_strides(strides_for(slot, layout), slot.shape))
        plan.layouts[slot.name] = layout;
    }
    if (plan.layouts.empty() || found.failed()) continue;
    const bool expands = layout == Layout::kBroadcast;
    std::optional<Dataset> other;
    if (expands) other.emplace(verification.dataset().with_broadcast_cotangents());
    Invocation invocation = verification.prepare(
        other ? *other : verification.dataset(), 1,
        expands ? "with an expanded (stride 0) output gradient, as autograd passes after a sum or "
                  "a mean"
                : "with a transposed output gradient, as autograd passes after a transpose",
        plan);
    found += verification.call(invocation);
  }
  return found;
}

}  // namespace opcheck
