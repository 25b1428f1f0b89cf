#include "checker/checks/variations.h"

#include "checker/budget/tiled.h"
#include "checker/checks/comparison.h"
#include "checker/checks/traced.h"
#include "checker/data/integers.h"
#include "ops/graph/evaluate.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

void call_claimed(Verification& verification, Invocation& invocation) {
  if (!verification.make(invocation) && !verification.failed() && !invocation.is_refused) {
    verification.doubt(cat("order ", invocation.order, ", ", invocation.run, ": ",
                           invocation.seen.outcome.message));
  }
}

void run_integers(Verification& verification, int order) {
  const std::optional<IntegerData> data =
      verification.spec().tolerance.empty() && !is_tiled(verification.program(), order)
          ? IntegerData::plan(verification.spec(), verification.program(), order,
                              verification.dataset())
          : std::nullopt;
  if (!data) return;
  const int64_t period = data->period();
  const int64_t phases =
      std::min({period, limits::kMostIntegerCalls,
                1 + static_cast<int64_t>(limits::kIntegerWork / std::max(data->work(), 1.0))});
  std::vector<Values> saved;
  bool is_broken = false;
  // False if these terms could not be tried.
  const auto run_phase = [&](int64_t i, int64_t phase, int64_t splits) {
    const double poison = (i + order) % 2 == 0 ? kFinitePoison : -kFinitePoison;
    Invocation invocation{.order = order,
                          .run = "on small integers",
                          .inputs = data->inputs(phase, splits),
                          .plan = {{poison, poison}},
                          .exact = true};
    if (!meets_assumptions(verification, invocation.inputs)) return false;
    std::optional<std::vector<Expected>> expected = data->expected(invocation.inputs);
    if (!expected) return false;
    if (order > 0 && saved.empty()) {
      Invocation forward{.run = invocation.run, .inputs = invocation.inputs};
      is_broken = !verification.make(forward);
      saved = forward.seen.saved;
    }
    invocation.saved = saved;
    invocation.expected = std::move(*expected);
    is_broken = is_broken || !verification.make(invocation);
    return !is_broken;
  };
  int64_t made = 0;
  for (int64_t i = 0; i < phases && !verification.failed(); ++i) {
    const int64_t phase = i * period / phases;
    // Terms that happen to add up to too much are tried in two halves.
    if (run_phase(i, phase, 1) ||
        (!is_broken && run_phase(i, phase, 2) && run_phase(i, phase + period, 2)))
      ++made;
    if (is_broken) return;
  }
  if (made < period && !verification.failed()) {
    verification.result.notes.push_back(
        cat("order ", order, ": the integer run used ", made, " of every ", period, " terms"));
  }
}

// Random inputs, back to front, are new data. Unless an op looks at positions, its results turn
// with them.
bool can_reverse(const Verification& verification) {
  const Program& program = verification.program();
  const auto is_positional = [&](int id) {
    const Node& node = program.graph()[id];
    return node.is("iota") || node.is("table") || node.is("slice") || node.is("bitcast") || node.is("scatter_max") ||
           node.is(Family::kCopy) || (node.is(Family::kSum) && !node.adds_along_axes()) ||
           is_ordering(node);
  };
  const auto is_fixed = [](const auto& entry) {
    return entry.second.given || entry.second.is_kept ||
           (entry.second.fill && entry.second.fill->kind == Fill::Kind::kConstant);
  };
  return std::ranges::none_of(program.graph().needed_by(program.level(0).roots()), is_positional) &&
         std::ranges::none_of(verification.spec().sources, is_fixed);
}

void reverse(Invocation& invocation) {
  for (Values& x : invocation.inputs) x = x.is_compact() ? x.reversed() : x.reversed().dense();
  for (Expected& each : invocation.expected) {
    for (Values* x : {&each.value, &each.spread, &each.lowest, &each.highest}) *x = x->reversed();
  }
}

// Makes the call for each gradient alone, and unless the case is large, for all but each one. With
// up to three, that is every subset. False if that leaves a gradient that no call gave.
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

// Whether the op is defined on these values wherever it is on the case's own.
bool is_defined_on(Verification& verification, int draw) try {
  const auto lost = [&](int which, int order) {
    int64_t count = 0;
    const auto add = [&](size_t, const Values& x) {
      count += x ? count_if([](double v) { return !is_finite(v); }, x) : 0;
    };
    const Program& program = verification.program();
    Dataset& dataset = verification.dataset(which);
    if (verification.streams(order)) {
      for_each_tile(program.graph(), program.level(order).roots(), dataset.inputs(order), add);
    } else {
      for (const Expected& each : dataset.roughly_expected(order)) add(0, each.value);
    }
    return count;
  };
  for (int order = 0; order < verification.orders(); ++order) {
    if (lost(draw, order) > lost(0, order)) return false;
  }
  return true;
} catch (const UnfitData&) {
  return false;
}

// Values in the likeness of examples may leave the op's domain, or give it nothing to do.
bool is_telling(Verification& verification, int draw) {
  return !verification.program().op().typed ||
         (is_defined_on(verification, draw) &&
          (verification.expected_something ||
           !are_all_zero(verification.dataset(draw).roughly_expected(0))));
}

enum class Drawn : uint8_t { kDone, kCutShort, kRefused };

// Draw 0 is taken back to front.
Drawn run_draw(Verification& verification, int draw, const char* run, bool with_subsets) {
  std::vector<Values> saved;
  for (int order = 0; order < verification.orders() && !verification.failed(); ++order) {
    Invocation invocation = verification.prepare(verification.dataset(draw), order, run,
                                                 {{kFinitePoison, kFinitePoison}});
    if (draw == 0) reverse(invocation);
    invocation.saved = saved;
    if (with_subsets && run_subsets(verification, invocation)) continue;
    call_claimed(verification, invocation);
    if (!invocation.seen.done()) return invocation.is_refused ? Drawn::kRefused : Drawn::kCutShort;
    if (order > 0) continue;
    saved = invocation.seen.saved;
    if (!is_large(verification.program())) run_grad_modes(verification, invocation);
  }
  return Drawn::kDone;
}

// New data at the same addresses shows stale caches. A finite poison shows what NaN does not.
// True if these calls tried the subsets of gradients too.
bool run_new_data(Verification& verification) {
  for (int order = 0; order < verification.orders() && !verification.failed(); ++order)
    run_integers(verification, order);
  // Such an op gets its new data with a new trace.
  if (verification.is_pinned() || verification.failed()) return false;
  const bool large = is_large(verification.program());
  const auto is_signed = [](const auto& entry) { return entry.second.is_signed; };
  const bool wants_signs = std::ranges::any_of(verification.spec().sources, is_signed);
  Drawn drawn = Drawn::kRefused;
  for (int draw = large && can_reverse(verification) ? 0 : 1;
       draw <= limits::kMostDraws && drawn == Drawn::kRefused; ++draw) {
    if (draw == 0 || is_telling(verification, draw))
      drawn = run_draw(verification, draw, "on new data at the same addresses", large);
  }
  if (drawn == Drawn::kRefused && verification.expected_something)
    verification.result.notes.emplace_back(
        "the op is not defined on new values like these, so none were tried");
  if (wants_signs && !verification.failed() && is_defined_on(verification, Dataset::kSignedDraw))
    run_draw(verification, Dataset::kSignedDraw, "on values of both signs", false);
  return large && drawn == Drawn::kDone;
}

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
