#include "checker/checks/variations.h"

#include "checker/checks/comparison.h"
#include "ops/graph/evaluate.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

void require_same_bits(Verification& verification, const Invocation& invocation,
                       const std::vector<Values>& before) {
  const std::vector<Slot>& slots = verification.program().level(invocation.order).outputs;
  for (size_t i = 0; i < invocation.seen.outputs.size(); ++i) {
    if (before[i])
      verification.record("same_bits", invocation, slots[i].name,
                          compare_bits(invocation.seen.outputs[i], before[i]));
  }
}

// Each tensor alone, then all together if they can be.
std::vector<std::vector<std::string>> tensors_to_vary(const Verification& verification, int order,
                                                      Layout layout) {
  const Level& level = verification.program().level(order);
  std::vector<std::vector<std::string>> groups;
  std::vector<std::string> all;
  const auto consider = [&](const Slot& slot) {
    const bool differs = layout == Layout::kUnaligned || layout == Layout::kDense ||
                         !are_dense_strides(strides_for(slot.shape, layout), slot.shape);
    if (!slot.present() || !differs || slot.in_place >= 0) return;
    if (layout != Layout::kDense) groups.push_back({slot.name});
    all.push_back(slot.name);
  };
  for (size_t i = 0; i < level.inputs.size(); ++i) {
    const char* group = i < verification.program().level(0).inputs.size() ? "inputs" : "cotangents";
    const bool is_written =
        std::ranges::count(level.outputs, static_cast<int>(i), &Slot::in_place) > 0 ||
        verification.spec().contract.may_overwrite(level.inputs[i], group);
    const bool is_kept = source_of(verification.spec(), level.inputs[i]).is_kept;
    if (layout != Layout::kBroadcast || !(is_written || is_kept)) consider(level.inputs[i]);
  }
  if (layout == Layout::kBroadcast) return groups;
  std::ranges::for_each(level.outputs, consider);
  if (layout != Layout::kHugeStride && (all.size() > groups.size() || all.size() > 1))
    groups.push_back(all);
  return groups;
}

void run_layout(Verification& verification, int order, Layout layout) {
  const Case& c = verification.spec();
  for (const std::vector<std::string>& names : tensors_to_vary(verification, order, layout)) {
    if (verification.failed()) return;
    CallPlan plan;
    for (const std::string& name : names) plan.layouts[name] = layout;
    const std::string run = cat("with ", names.size() == 1 ? names[0] : "every tensor", " ",
                                layout_names().at(static_cast<size_t>(layout)));
    Invocation before = verification.first[order];
    Invocation invocation;
    if (layout == Layout::kBroadcast) {
      if (verification.is_pinned())
        return verification.doubt(run + ": the op holds for no other data");
      Dataset dataset(c, verification.program(), verification.target.device, 0, {names[0]});
      const std::string dense = cat("with equal rows in ", names[0]);
      Invocation forward = verification.prepare(dataset, 0, dense);
      if (!verification.make(forward)) return;
      invocation = verification.prepare(dataset, order, dense);
      invocation.saved = forward.seen.saved;
      before = invocation;
      if (contains(c.same_bits, SameBits::kLayout) && !verification.make(before)) return;
    } else {
      invocation = before;
    }
    invocation.run = run;
    invocation.plan = plan;
    call_claimed(verification, invocation);
    if (contains(c.same_bits, SameBits::kLayout))
      require_same_bits(verification, invocation, before.seen.outputs);
  }
}

void run_layouts(Verification& verification, int order) {
  const Case& c = verification.spec();
  std::vector<Layout> layouts = c.layouts;
  std::erase(layouts, Layout::kDense);
  const auto is_laid_out = [](const auto& entry) { return entry.second.layout != Layout::kDense; };
  const bool has_own = std::ranges::any_of(c.sources, is_laid_out);
  if (contains(c.same_bits, SameBits::kLayout) && layouts.empty() && !has_own)
    layouts = {Layout::kColumnMajor, Layout::kPadded};
  if (has_own && (contains(c.same_bits, SameBits::kLayout) || contains(c.layouts, Layout::kDense)))
    layouts.push_back(Layout::kDense);
  for (const Layout layout : layouts) run_layout(verification, order, layout);
}

void run_repeats(Verification& verification, int order) {
  for (int i = 0; i < limits::kRepeats && !verification.failed(); ++i) {
    Invocation invocation = verification.prepare(verification.dataset(), order, "when repeated");
    call_claimed(verification, invocation);
    require_same_bits(verification, invocation, verification.first[order].seen.outputs);
  }
}

// The same matrix stored the other way, with its flag flipped. Its gradients turn with it.
void run_transposed(Verification& verification, const InputDeclaration& input) {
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
  for (int order = 0; order < verification.orders() && !verification.failed(); ++order) {
    const Invocation& before = verification.first[order];
    Invocation invocation{order, cat("with ", input.name, " stored transposed"),
                          turn(before.inputs, program.level(order).inputs, axes), before.saved};
    call_claimed(verification, invocation);
    invocation.seen.outputs =
        turn(invocation.seen.outputs, program.level(order).outputs, inverse_order(axes));
    require_same_bits(verification, invocation, before.seen.outputs);
  }
  verification.harness.open(verification.spec(), verification.program(), verification.target);
}

}  // namespace

void call_claimed(Verification& verification, Invocation& invocation) {
  if (!verification.make(invocation) && !verification.failed() && !invocation.is_refused) {
    verification.doubt(cat("order ", invocation.order, ", ", invocation.run, ": ",
                           invocation.seen.outcome.message));
  }
}

bool run_subsets(Verification& verification, const Invocation& whole) {
  constexpr size_t kMostVaried = limits::kMostGradientsAlone;
  std::vector<std::string> names;
  for (const Slot& slot : verification.program().level(whole.order).outputs) {
    if (slot.present()) names.push_back(slot.name);
  }
  if (whole.order == 0 || names.size() < 2) return false;
  std::set<std::set<std::string>> subsets;
  for (size_t i = 0; i < std::min(names.size(), kMostVaried); ++i) {
    std::set<std::string> others(names.begin(), names.end());
    others.erase(names[i]);
    subsets.insert(others);
    if (!is_large(verification.program())) subsets.insert(std::set{names[i]});
  }
  bool gave_all = names.size() <= kMostVaried;
  for (const std::set<std::string>& unwanted : subsets) {
    if (verification.failed()) return true;
    Invocation invocation = whole;
    invocation.run +=
        cat(whole.run.empty() ? "" : ", ", "with ", join(unwanted, " and "), " not wanted");
    invocation.plan.unwanted = unwanted;
    gave_all = verification.make(invocation) && gave_all;
  }
  return gave_all;
}

bool is_large(const Program& program) {
  return work_of(program.graph(), program.level(0).roots()) > limits::kLargeCase;
}

void run_variations(Verification& verification) {
  const Case& c = verification.spec();
  run_grad_modes(verification, verification.first[0]);
  run_accumulation(verification);
  run_interleaved(verification);
  const bool had_subsets = run_new_data(verification);
  for (int order = 0; order < verification.orders(); ++order) {
    if (!had_subsets)
      run_subsets(verification, verification.prepare(verification.dataset(), order));
    run_layouts(verification, order);
    if (contains(c.same_bits, SameBits::kRepeat)) run_repeats(verification, order);
  }
  for (const InputDeclaration& input : verification.program().op().inputs) {
    if (contains(c.same_bits, SameBits::kTranspose) && !input.transposed_by.empty() &&
        !verification.failed())
      run_transposed(verification, input);
  }
  run_few_elements(verification);
  run_autograd_layouts(verification);
  run_tails(verification);
  run_nan_rows(verification);
  run_fenced(verification);
}

}  // namespace opcheck
