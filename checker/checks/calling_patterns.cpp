// Calls on the case's own data, made as a training loop makes them.
#include "checker/causes/diagnosis.h"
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
  const auto start = [&format](double value, double spread, double p) {
    const double size = std::max(std::abs(value), limits::kStartSpreads * spread);
    if (!(size < format.largest / 4)) return 0.0;
    return (size > format.smallest_normal() ? size : 1) * (p + std::copysign(1.0, p)) / 2;
  };
  return stored_as(map(start, expected.value, expected.spread, chance), slot.dtype);
}

void run_accumulation_at(Verification& verification, int order) {
  Invocation invocation =
      verification.prepare(verification.dataset(), order, "starting from other values than zero");
  const std::vector<Slot>& slots = verification.program().level(order).outputs;
  for (size_t i = 0; i < slots.size(); ++i) {
    Expected& expected = invocation.expected[i];
    expected.samples = 0;  // The first call has had all that were needed.
    if (!slots[i].present() || !verification.harness.adds_to(slots[i], order)) continue;
    const Values start = invocation.plan.starts[slots[i].name] =
        start_for(verification, slots[i], expected);
    for (Values* each : {&expected.value, &expected.lowest, &expected.highest}) {
      if (*each) *each = map(std::plus(), *each, start);
    }
    expected.ranking = nullptr;
    const double unit = is_float(slots[i].dtype) ? format_of(slots[i].dtype).unit() : 0;
    expected.spread = map([unit](double s, double a) { return quadrature(2 * s, 2 * unit * a); },
                          expected.spread, start);
  }
  if (invocation.plan.starts.empty()) return;
  invocation.coarsen = [](Expected&) {};
  invocation.causes.emplace();
  if (!verification.make(invocation) || !verification.failed()) return;
  const Invocation& plain = verification.first[order];
  for (size_t i = 0; i < slots.size(); ++i) {
    const Values& got = invocation.seen.outputs[i];
    if (!got || score(got, verification.criterion(invocation, i)).passed() ||
        !score(got, verification.criterion(plain, i)).passed())
      continue;
    verification.failure->causes = std::vector<Cause>{
        Cause{"overwritten", cat(slots[i].name,
                                 " is overwritten, not added to: look for = in place of "
                                 "+=, or for code that clears it first.")}};
    return;
  }
}

}  // namespace

void run_accumulation(Verification& verification) {
  if (verification.spec().contract.accumulated.empty()) return;
  if (!verification.target.name.fills_buffers()) {
    verification.result.notes.emplace_back(
        "\"accumulates\" does not apply, since this implementation makes its own results");
    return;
  }
  for (int order = 0; order < verification.orders() && !verification.failed(); ++order)
    run_accumulation_at(verification, order);
}

void run_interleaved(Verification& verification) {
  const ImplementationName& name = verification.target.name;
  const bool is_ours = name.kind == ImplementationName::Kind::kBuiltIn;
  if (verification.orders() < 2 || verification.failed() || is_ours) return;
  Invocation invocation =
      verification.prepare(verification.dataset(), 1, "after another forward pass");
  if (invocation.is_streamed) {
    // Back to front, the same memory holds other data.
    for (const Slot& slot : verification.program().level(0).inputs) {
      const Values& x = invocation.inputs[invocation.plan.between.size()];
      const bool varies = is_float(slot.dtype) && !source_of(verification.spec(), slot).is_kept;
      invocation.plan.between.push_back(varies ? x.reversed() : x);
    }
  } else {
    invocation.plan.between = verification.dataset(1).inputs(0);
  }
  if (!verification.make(invocation) || !verification.failed() || verification.broke) return;
  Harness& harness = verification.harness;
  const Observation forward = harness.call(0, invocation.inputs, {});
  const Observation alone =
      forward.done() ? harness.call(1, invocation.inputs, forward.saved) : forward;
  if (!alone.done() || !would_pass(verification, invocation, alone.outputs)) return;
  verification.failure->causes = std::vector<Cause>{
      Cause{"shared_state",
            "the backward pass uses what the latest forward pass left behind, such as a global "
            "workspace. Two layers that share this kernel get wrong gradients."}};
}

void run_fenced(Verification& verification) {
  if (!verification.target.name.fills_buffers() || verification.target.device != Device::kCpu)
    return;
  // A worker may crash on what it never claimed to take. The user's own process must not.
  const bool is_claimed = contains(verification.spec().layouts, Layout::kUnaligned);
  const bool must_last = verification.target.name.name == "caller" && !is_claimed;
  CallPlan plan{.fence = must_last ? Fence::kForked : Fence::kExact};
  for (const auto& [name, source] : verification.spec().sources) {
    if (source.layout == Layout::kHugeStride) plan.layouts[name] = Layout::kDense;
  }
  for (int order = 0; order < verification.orders() && !verification.failed(); ++order) {
    Invocation invocation = verification.prepare(verification.dataset(), order,
                                                 "with each tensor at the end of a page", plan);
    Observation& seen = invocation.seen;
    // A read counts only if the kernel did not lose its way.
    const auto is_sound = [&] {
      seen = verification.harness.call(order, invocation.inputs, invocation.saved, plan);
      return seen.done() && (!seen.overread || would_pass(verification, invocation, seen.outputs));
    };
    bool was_sound = is_sound();
    if (!was_sound && plan.fence == Fence::kExact && !is_claimed) {
      verification.harness.restart();
      plan.fence = Fence::kAligned;
      was_sound = is_sound();
    }
    const bool overread = was_sound && seen.overread;
    if (overread) seen.faults.push_back(*seen.overread);
    if (overread || seen.outcome.status == Outcome::Status::kCrashed) verification.take(invocation);
  }
}

void run_autograd_layouts(Verification& verification) {
  const Case& c = verification.spec();
  if (!verification.program().op().origin || verification.orders() < 2 ||
      verification.target.name.kind != ImplementationName::Kind::kFramework ||
      !verification.harness.support().sees_strides || c.layouts == std::vector{Layout::kDense})
    return;
  const std::vector<Slot>& slots = verification.program().level(1).inputs;
  const auto cotangents = std::span(slots).subspan(verification.program().level(0).inputs.size());
  for (const Layout layout : {Layout::kColumnMajor, Layout::kBroadcast}) {
    CallPlan plan;
    for (const Slot& slot : cotangents) {
      if (slot.present() && !are_dense_strides(strides_for(slot.shape, layout), slot.shape))
        plan.layouts[slot.name] = layout;
    }
    if (plan.layouts.empty() || verification.failed()) continue;
    const bool expands = layout == Layout::kBroadcast;
    std::optional<Dataset> other;
    if (expands) other.emplace(verification.dataset().with_broadcast_cotangents());
    Invocation invocation =
        verification.prepare(other ? *other : verification.dataset(), 1,
                             expands ? "with an expanded cotangent, as a sum or a mean sends it"
                                     : "with a transposed cotangent, as a transpose sends it",
                             plan);
    verification.make(invocation);
  }
}

}  // namespace opcheck
