#include "checker/checks/variations.h"

#include "checker/checks/comparison.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

Findings same_bits(const Verification& verification, const Invocation& invocation,
                   const Arrays& before) {
  const std::vector<Slot>& slots = verification.program().at_order(invocation.order).outputs;
  Findings found;
  for (size_t i = 0; i < invocation.seen.outputs.size(); ++i) {
    if (before[i])
      found.add("same_bits", invocation, slots[i].name,
                compare_bits(invocation.seen.outputs[i], before[i]));
  }
  return found;
}

// Each tensor alone, then all together if they can be.
std::vector<std::vector<std::string>> tensors_to_vary(const Verification& verification, int order,
                                                      Layout layout) {
  const DerivativeOrder& tensors = verification.program().at_order(order);
  std::vector<std::vector<std::string>> groups;
  std::vector<std::string> all;
  const auto consider = [&](const Slot& slot) {
    const bool differs = layout == Layout::kUnaligned || layout == Layout::kDense ||
                         !are_dense_strides(strides_for(slot, layout), slot.shape);
    if (!slot.present() || !differs || slot.in_place >= 0) return;
    if (layout != Layout::kDense) groups.push_back({slot.name});
    all.push_back(slot.name);
  };
  for (size_t i = 0; i < tensors.inputs.size(); ++i) {
    const char* group =
        i < verification.program().at_order(0).inputs.size() ? "inputs" : "cotangents";
    const bool is_written =
        std::ranges::count(tensors.outputs, static_cast<int>(i), &Slot::in_place) > 0 ||
        verification.spec().contract.may_overwrite(tensors.inputs[i], group);
    const bool is_kept = source_of(verification.spec(), tensors.inputs[i]).is_kept;
    if (layout != Layout::kBroadcast || !(is_written || is_kept)) consider(tensors.inputs[i]);
  }
  if (layout == Layout::kBroadcast) return groups;
  std::ranges::for_each(tensors.outputs, consider);
  if (layout != Layout::kHugeStride && (all.size() > groups.size() || all.size() > 1))
    groups.push_back(all);
  return groups;
}

Findings check_layout(const Verification& verification, int order,
                      const std::vector<std::string>& names, Layout layout) {
  const Case& c = verification.spec();
  const std::string run = cat("with ", names.size() == 1 ? names[0] : "every tensor", " ",
                              layout_names().at(static_cast<size_t>(layout)));
  Findings found;
  Invocation dense = verification.first[order];
  if (layout == Layout::kBroadcast) {
    if (verification.assumes_data())
      return {
          .gaps = {
              run +
              ": not tried, because the trace of the reference is valid only for the given data"}};
    Dataset dataset(c, verification.program(), verification.target.device, 0, {names[0]});
    Invocation forward = verification.prepare(dataset, 0, "with equal rows in " + names[0]);
    found += verification.call(forward);
    if (!forward.seen.done()) return found;
    dense = verification.prepare(dataset, order, forward.run);
    dense.saved = forward.seen.saved;
    if (contains(c.same_bits, SameBits::kLayout)) found += verification.call(dense);
    if (!dense.seen.done()) return found;
  }
  Invocation invocation = dense;
  invocation.run = run;
  for (const std::string& name : names) invocation.plan.layouts[name] = layout;
  found += verification.call_claimed(invocation);
  if (contains(c.same_bits, SameBits::kLayout))
    found += same_bits(verification, invocation, dense.seen.outputs);
  return found;
}

Findings check_layouts(const Verification& verification, int order) {
  const Case& c = verification.spec();
  std::vector<Layout> layouts = c.layouts;
  std::erase(layouts, Layout::kDense);
  const auto is_laid_out = [](const auto& entry) { return entry.second.layout != Layout::kDense; };
  const bool has_own = std::ranges::any_of(c.sources, is_laid_out);
  if (contains(c.same_bits, SameBits::kLayout) && layouts.empty() && !has_own)
    layouts = {Layout::kColumnMajor, Layout::kPadded};
  if (has_own && (contains(c.same_bits, SameBits::kLayout) || contains(c.layouts, Layout::kDense)))
    layouts.push_back(Layout::kDense);
  Findings found;
  for (const Layout layout : layouts) {
    for (const std::vector<std::string>& names : tensors_to_vary(verification, order, layout)) {
      if (!found.failed()) found += check_layout(verification, order, names, layout);
    }
  }
  return found;
}

Findings check_repeats(const Verification& verification, int order) {
  Findings found;
  for (int i = 0; i < limits::kRepeats && !found.failed(); ++i) {
    Invocation invocation = verification.prepare(verification.dataset(), order, "when repeated");
    invocation.plan.emulation.is_reversed = i % 2 == 0;
    found += verification.call_claimed(invocation);
    invocation.causes = std::vector{Cause{
        "unrepeatable",
        "the same call gives different bits each time, although each result is within budget."}};
    found += same_bits(verification, invocation, verification.first[order].seen.outputs);
  }
  return found;
}

// The same matrix stored the other way, with its flag flipped. Its gradients turn with it.
Findings check_transposed(const Verification& verification, const InputDeclaration& input) {
  Case turned = verification.spec();
  Signature& signature = turned.signature = verification.program().signature();
  Shape& shape = std::ranges::find(signature.inputs, input.name, &InputSignature::input)->shape;
  const Shape axes = turning_order(signature, input, shape.size());
  shape = Values::constant(shape, 0).permuted(axes).shape();
  signature.attributes[input.transposed_by] =
      attribute_number(signature.attributes[input.transposed_by]) == 0;
  for (auto& [name, source] : turned.sources) source.layout = Layout::kDense;
  const Program program(signature);
  const auto turn = [&](std::vector<Values> tensors, const std::vector<Slot>& slots,
                        const Shape& order) {
    for (size_t i = 0; i < std::min(slots.size(), tensors.size()); ++i) {
      if (tensors[i] && slots[i].origin == input.name) tensors[i] = tensors[i].permuted(order);
    }
    return tensors;
  };
  verification.harness.open(turned, program, verification.target);
  Findings found = for_each_order(verification, [&](int order) {
    const Invocation& before = verification.first[order];
    Invocation invocation{order, cat("with ", input.name, " stored transposed"),
                          turn(before.inputs, program.at_order(order).inputs, axes), before.saved};
    Findings own = verification.call_claimed(invocation);
    invocation.seen.outputs =
        turn(invocation.seen.outputs, program.at_order(order).outputs, inverse_order(axes));
    return own += same_bits(verification, invocation, before.seen.outputs);
  });
  verification.harness.open(verification.spec(), verification.program(), verification.target);
  return found;
}

Findings check_layouts_and_bits(const Verification& verification) {
  const std::vector<SameBits>& wanted = verification.spec().same_bits;
  Findings found = for_each_order(verification, [&](int order) {
    Findings own = check_layouts(verification, order);
    if (contains(wanted, SameBits::kRepeat) && !own.failed())
      own += check_repeats(verification, order);
    return own;
  });
  for (const InputDeclaration& input : verification.program().op().inputs) {
    if (contains(wanted, SameBits::kTranspose) && !input.transposed_by.empty() && !found.failed())
      found += check_transposed(verification, input);
  }
  return found;
}

}  // namespace

Findings check_later_calls(const Verification& verification) {
  Findings found = check_grad_modes(verification, verification.first[0]);
  for (const auto check :
       {check_emulated_choices, check_accumulation, check_interleaved, check_new_data,
        check_layouts_and_bits, check_few_elements, check_autograd_layouts, check_tails,
        check_kinks, check_nan_rows, check_nan_unread, check_special_values, check_batches,
        check_guard_pages, check_every_value}) {
    if (!found.failed()) found += check(verification);
  }
  return found;
}

}  // namespace opcheck
