// The calls after the first. They stop at the first failure, which diagnosis then takes up.
#include "checker/checks/comparison.h"
#include "checker/checks/examination.h"
#include "checker/data/integers.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

// The multiplications that the integer run may spend on one order, beyond its first call.
constexpr double kIntegerWork = 4e9;
constexpr int64_t kMostPhases = 512;

int orders_of(const Examination& exam) { return static_cast<int>(exam.first.size()); }

void call_claimed(Examination& exam, Attempt& attempt) {
  if (!exam.make(attempt) && !exam.failed()) {
    exam.doubt(cat("order ", attempt.order, ", ", attempt.run, ": ", attempt.seen.outcome.message));
  }
}

// False if this order has no integer run.
bool run_integers(Examination& exam, int order) {
  const std::optional<IntegerData> data =
      exam.spec().tolerance.empty()
          ? IntegerData::plan(exam.spec(), exam.program(), order, exam.sample())
          : std::nullopt;
  if (!data) return false;
  const int64_t period = data->period();
  const int64_t phases = std::min(
      {period, kMostPhases, 1 + static_cast<int64_t>(kIntegerWork / std::max(data->work(), 1.0))});
  std::vector<Values> saved;
  int64_t made = 0;
  for (int64_t i = 0; i < phases && !exam.failed(); ++i) {
    const double poison = (i + order) % 2 == 0 ? kFinitePoison : -kFinitePoison;
    Attempt attempt{.order = order,
                    .run = "on small integers",
                    .inputs = data->inputs(i * period / phases),
                    .plan = {{poison, poison}},
                    .exact = true};
    std::optional<std::vector<Expected>> expected = data->expected(attempt.inputs);
    if (!expected) continue;
    if (order > 0 && saved.empty()) {
      Attempt forward{.run = attempt.run, .inputs = attempt.inputs};
      if (!exam.make(forward)) return false;
      saved = forward.seen.outputs;
    }
    attempt.saved = saved;
    attempt.expected = std::move(*expected);
    if (!exam.make(attempt)) return false;
    ++made;
  }
  if (made < period && !exam.failed()) {
    exam.result.notes.push_back(
        cat("order ", order, ": the integer run used ", made, " of every ", period, " terms"));
  }
  return made > 0;
}

// Such a case gets fewer calls, and no second reference where it can do without.
bool is_large(const Program& program) {
  return work_of(program.graph(), program.level(0).roots()) > kIntegerWork / 16;
}

// Random inputs, back to front, are new data. Unless an op looks at positions, its results turn
// with them.
bool can_reverse(const Examination& exam) {
  using enum Primitive;
  const Program& program = exam.program();
  const auto is_positional = [&](int id) {
    return contains(std::array{kIota, kSlice, kScatter, kConcat}, program.graph()[id].primitive);
  };
  const auto is_fixed = [](const auto& entry) {
    return entry.second.given ||
           (entry.second.fill && entry.second.fill->kind == Fill::Kind::kConstant);
  };
  return std::ranges::none_of(program.graph().needed_by(program.level(0).roots()), is_positional) &&
         std::ranges::none_of(exam.spec().sources, is_fixed);
}

void reverse(Attempt& attempt) {
  for (Values& x : attempt.inputs) x = x.reversed().dense();
  for (Expected& each : attempt.expected) {
    each.value = each.value.reversed();
    each.spread = each.spread.reversed();
  }
}

// Makes the call for each gradient alone, and unless the case is large, for all but each one. With
// up to three, that is every subset. False if that leaves a gradient that no call gave.
bool run_subsets(Examination& exam, const Attempt& whole) {
  constexpr size_t kMostVaried = 8;
  std::vector<std::string> names;
  for (const Slot& slot : exam.program().level(whole.order).outputs) {
    if (slot.present()) names.push_back(slot.name);
  }
  if (whole.order == 0 || names.size() < 2) return false;
  std::set<std::set<std::string>> subsets;
  for (size_t i = 0; i < std::min(names.size(), kMostVaried); ++i) {
    std::set<std::string> others(names.begin(), names.end());
    others.erase(names[i]);
    subsets.insert(others);
    if (!is_large(exam.program())) subsets.insert(std::set{names[i]});
  }
  bool gave_all = names.size() <= kMostVaried;
  for (const std::set<std::string>& unwanted : subsets) {
    if (exam.failed()) return true;
    Attempt attempt = whole;
    attempt.run +=
        cat(whole.run.empty() ? "" : ", ", "with ", join(unwanted, " and "), " not wanted");
    attempt.plan.unwanted = unwanted;
    gave_all = exam.make(attempt) && gave_all;
  }
  return gave_all;
}

// New data at the same addresses shows stale caches. A finite poison shows what NaN does not.
// True if these calls tried the subsets of gradients too.
bool run_new_data(Examination& exam) {
  bool all_exact = true;
  for (int order = 0; order < orders_of(exam) && !exam.failed(); ++order)
    all_exact = run_integers(exam, order) && all_exact;
  const bool large = is_large(exam.program());
  if (all_exact && large) return false;
  const bool reverses = large && can_reverse(exam);
  std::vector<Values> saved;
  for (int order = 0; order < orders_of(exam) && !exam.failed(); ++order) {
    Attempt attempt =
        exam.prepare(exam.sample(reverses ? 0 : 1), order, "on new data at the same addresses",
                     {{kFinitePoison, kFinitePoison}});
    if (reverses) reverse(attempt);
    attempt.saved = saved;
    if (large && run_subsets(exam, attempt)) continue;
    call_claimed(exam, attempt);
    if (!attempt.seen.done()) return false;
    if (order == 0) saved = attempt.seen.outputs;
  }
  return large;
}

void require_same_bits(Examination& exam, const Attempt& attempt,
                       const std::vector<Values>& before) {
  const std::vector<Slot>& slots = exam.program().level(attempt.order).outputs;
  for (size_t i = 0; i < attempt.seen.outputs.size(); ++i) {
    if (before[i])
      exam.record("same_bits", attempt, slots[i].name,
                  compare_bits(attempt.seen.outputs[i], before[i]));
  }
}

// Each tensor alone, then all together if they can be.
std::vector<std::vector<std::string>> tensors_to_vary(const Level& level, Layout layout) {
  std::vector<std::vector<std::string>> groups;
  std::vector<std::string> all;
  const auto consider = [&](const Slot& slot) {
    const bool differs = layout == Layout::kUnaligned || layout == Layout::kDense ||
                         strides_for(slot.shape, layout) != dense_strides(slot.shape);
    if (!slot.present() || !differs || slot.in_place >= 0) return;
    if (layout != Layout::kDense) groups.push_back({slot.name});
    all.push_back(slot.name);
  };
  for (size_t i = 0; i < level.inputs.size(); ++i) {
    const bool is_written =
        std::ranges::count(level.outputs, static_cast<int>(i), &Slot::in_place) > 0;
    if (layout != Layout::kBroadcast || !is_written) consider(level.inputs[i]);
  }
  if (layout == Layout::kBroadcast) return groups;
  std::ranges::for_each(level.outputs, consider);
  if (layout != Layout::kHugeStride && (all.size() > groups.size() || all.size() > 1))
    groups.push_back(all);
  return groups;
}

void run_layout(Examination& exam, int order, Layout layout) {
  const Case& c = exam.spec();
  for (const std::vector<std::string>& names :
       tensors_to_vary(exam.program().level(order), layout)) {
    if (exam.failed()) return;
    CallPlan plan;
    for (const std::string& name : names) plan.layouts[name] = layout;
    const std::string run = cat("with ", names.size() == 1 ? names[0] : "every tensor", " ",
                                layout_names().at(static_cast<size_t>(layout)));
    Attempt before = exam.first[order];
    Attempt attempt;
    if (layout == Layout::kBroadcast) {
      Sample sample(c, exam.program(), exam.target.device, 0, {names[0]});
      const std::string dense = cat("with equal rows in ", names[0]);
      Attempt forward = exam.prepare(sample, 0, dense);
      if (!exam.make(forward)) return;
      attempt = exam.prepare(sample, order, dense);
      attempt.saved = forward.seen.outputs;
      before = attempt;
      if (contains(c.same_bits, SameBits::kLayout) && !exam.make(before)) return;
    } else {
      attempt = before;
    }
    attempt.run = run;
    attempt.plan = plan;
    call_claimed(exam, attempt);
    if (contains(c.same_bits, SameBits::kLayout))
      require_same_bits(exam, attempt, before.seen.outputs);
  }
}

void run_layouts(Examination& exam, int order) {
  const Case& c = exam.spec();
  std::vector<Layout> layouts = c.layouts;
  std::erase(layouts, Layout::kDense);
  const auto is_laid_out = [](const auto& entry) { return entry.second.layout != Layout::kDense; };
  const bool has_own = std::ranges::any_of(c.sources, is_laid_out);
  if (contains(c.same_bits, SameBits::kLayout) && layouts.empty() && !has_own)
    layouts = {Layout::kColumnMajor, Layout::kPadded};
  if (has_own && (contains(c.same_bits, SameBits::kLayout) || contains(c.layouts, Layout::kDense)))
    layouts.push_back(Layout::kDense);
  for (const Layout layout : layouts) run_layout(exam, order, layout);
}

void run_repeats(Examination& exam, int order) {
  constexpr int kRepeats = 3;
  for (int i = 0; i < kRepeats && !exam.failed(); ++i) {
    Attempt attempt = exam.prepare(exam.sample(), order, "when repeated");
    call_claimed(exam, attempt);
    require_same_bits(exam, attempt, exam.first[order].seen.outputs);
  }
}

// The same matrix stored the other way, with its flag flipped. Its gradients turn with it.
void run_transposed(Examination& exam, const InputDeclaration& input) {
  Case turned = exam.spec();
  Signature& signature = turned.signature = exam.program().signature();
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
  exam.harness.open(turned, program, exam.target);
  for (int order = 0; order < orders_of(exam) && !exam.failed(); ++order) {
    const Attempt& before = exam.first[order];
    Attempt attempt{order, cat("with ", input.name, " stored transposed"),
                    turn(before.inputs, program.level(order).inputs, axes), before.saved};
    call_claimed(exam, attempt);
    attempt.seen.outputs =
        turn(attempt.seen.outputs, program.level(order).outputs, inverse_order(axes));
    require_same_bits(exam, attempt, before.seen.outputs);
  }
  exam.harness.open(exam.spec(), exam.program(), exam.target);
}

}  // namespace

void run_variations(Examination& exam) {
  const Case& c = exam.spec();
  const bool had_subsets = run_new_data(exam);
  for (int order = 0; order < orders_of(exam); ++order) {
    if (!had_subsets) run_subsets(exam, exam.prepare(exam.sample(), order));
    run_layouts(exam, order);
    if (contains(c.same_bits, SameBits::kRepeat)) run_repeats(exam, order);
  }
  for (const InputDeclaration& input : exam.program().op().inputs) {
    if (contains(c.same_bits, SameBits::kTranspose) && !input.transposed_by.empty() &&
        !exam.failed())
      run_transposed(exam, input);
  }
}

}  // namespace opcheck
