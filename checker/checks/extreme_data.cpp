// Calls on values that the usual fills never reach.
#include "checker/checks/quotient.h"
#include "checker/checks/variations.h"
#include "ops/graph/evaluate.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

// The arguments of functions that level off or take off, but not those of a softmax.
std::vector<int> activation_arguments(const Program& program) {
  constexpr std::array kActivations{"sigmoid", "tanh", "erf", "erfc", "exp", "expm1"};
  const Graph& graph = program.graph();
  std::vector<bool> is_shifted(graph.size());
  std::vector<int> arguments;
  for (const int id : graph.needed_by(program.level(0).roots())) {
    const Node& node = graph[id];
    const bool follows =
        std::ranges::any_of(node.arguments, [&](int each) { return is_shifted[each]; });
    is_shifted[id] =
        node.is(Family::kExtremum) || (follows && !node.is(Family::kSum) && !node.is("exp"));
    if (!follows && contains(kActivations, node.primitive->name))
      arguments.push_back(node.arguments[0]);
  }
  return arguments;
}

std::vector<int> arguments_to_stretch(const Verification& verification) {
  return verification.is_pinned() || !verification.spec().tolerance.empty()
             ? std::vector<int>()
             : activation_arguments(verification.program());
}

// The case with one input scaled, so that those arguments reach as far as they may.
std::optional<Case> with_tails(const Verification& verification, const Arrays& own,
                               const std::vector<int>& arguments) {
  const Program& program = verification.program();
  const std::vector<Slot>& slots = program.level(0).inputs;
  const auto reach_on = [&](const Arrays& inputs) {
    double reach = 0;
    for_each_tile(program.graph(), arguments, inputs, [&](const Values& x) {
      reach = std::max(reach, largest_size([](double v) { return is_finite(v) ? v : 0; }, x));
    });
    return reach;
  };
  Case c = verification.spec();
  // A kernel in f16 may hold the exponential.
  const double limit = std::min(limits::kTailReach, std::log(format_of(c.signature.dtype).largest));
  const double reach = reach_on(own);
  const std::vector<int> behind = program.graph().needed_by(arguments);
  for (size_t i = 0; i < slots.size() && reach > 0; ++i) {
    if (!slots[i].present() || !is_float(slots[i].dtype) || !contains(behind, slots[i].node))
      continue;
    const Source& source = c.sources.at(slots[i].name);
    const bool is_stated = source.fill || (source.given && !program.op().typed);
    if (is_stated || source.is_kept) continue;
    Arrays inputs = own;
    const double first = std::min(limit / reach, limits::kMostTailFactor);
    for (int tries = 0; first * std::pow(0.75, tries) > 1.5; ++tries) {
      const double factor = first * std::pow(0.75, tries);
      inputs[i] = verification.dataset().fitted(
          slots[i], map([factor](double x) { return factor * x; }, own[i]));
      const double further = reach_on(inputs);
      if (further < 1.25 * reach) break;  // A norm lies between.
      if (further > limit) continue;
      for (size_t k = 0; k < slots.size(); ++k) {
        if (slots[k].present()) c.sources[slots[k].name].given = inputs[k];
      }
      return c;
    }
  }
  return std::nullopt;
}

// Right kernels differ in how well they keep a tiny result, so there errors count against the
// tensor's typical element. They also differ in how they form a large argument, such as by a
// difference of two running sums, and an exponential turns that into a relative error.
void count_against_typical(Expected& expected) {
  constexpr double kArgumentUnits = 128;
  if (!is_float(expected.dtype) || expected.value.size() == 0) return;
  const Values sizes = map([](double v) { return is_finite(v) ? std::abs(v) : 0; }, expected.value);
  const Values finite = map([](double v) { return is_finite(v); }, expected.value);
  const double typical = std::min(
      1.0, product_norm(expected.value, finite) / std::sqrt(static_cast<double>(finite.size())));
  const double least = format_of(expected.dtype).unit() * typical;
  const double share = kArgumentUnits * (expected.dtype == DType::kF64 ? kF64 : kF32).unit();
  const auto widened = [=](double s, double size) {
    return quadrature(quadrature(s, least), share * std::max(size, typical));
  };
  expected.spread = map(widened, expected.spread, sizes);
}

// 1 in the slab of a result that the NaN reaches, if it keeps to one along an axis of that size.
Values slab_of(const Values& with_nan, const Values& without, int64_t size, int64_t row) {
  const Shape& shape = without.shape();
  const Values changed =
      map([](double a, double b) { return a != b && (a == a || b == b); }, with_nan, without);
  if (largest_size(std::identity(), changed) == 0) return {};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != size) continue;
    const Values slab = generate(collapsed(shape, ~axis_bit(axis)), [row](int64_t i) {
                          return i == row;
                        }).expanded(shape);
    if (count_if(std::greater(), changed, slab) == 0) return slab;
  }
  return {};
}

void run_nan_row(Verification& verification, size_t input, size_t axis) {
  const Program& program = verification.program();
  const Slot& slot = program.level(0).inputs[input];
  // With rows on both sides, a result that runs along the axis cannot pass for an independent one.
  const int64_t row = slot.shape[axis] / 2;
  Invocation invocation =
      verification.prepare(verification.dataset(), 0,
                           cat("with NaN in ", slot.name, "[",
                               join(std::vector<std::string>(axis, ":, "), ""), row, "]"));
  const Values marks = generate(collapsed(slot.shape, ~axis_bit(axis)), [row](int64_t i) {
                         return i == row ? kNaN : 1;
                       }).expanded(slot.shape);
  invocation.inputs[input] = map(std::multiplies(), invocation.inputs[input], marks);
  const Arrays results = evaluate(program.graph(), program.level(0).roots(), invocation.inputs);
  Arrays slabs;
  for (size_t i = 0; i < results.size(); ++i) {
    slabs.push_back(slab_of(results[i], invocation.expected[i].value, slot.shape[axis], row));
    invocation.expected[i].samples = 0;
  }
  if (std::ranges::none_of(slabs, [](const Values& x) { return static_cast<bool>(x); })) return;
  Observation& seen = invocation.seen = verification.harness.call(0, invocation.inputs, {});
  if (seen.outcome.status == Outcome::Status::kError) return;  // It may refuse a NaN.
  bool leaks = false;
  for (size_t i = 0; i < seen.outputs.size(); ++i) {
    const Values& clean = verification.first[0].seen.outputs[i];
    const auto judged = [](double in, double got, double before) { return in != 0 ? before : got; };
    seen.outputs[i] = slabs[i] ? map(judged, slabs[i], seen.outputs[i], clean) : clean;
    leaks = leaks || count_if([](double a, double b) { return a != a && b == b; }, seen.outputs[i],
                              clean) > 0;
  }
  invocation.causes.emplace();
  if (leaks) {
    invocation.causes = std::vector<Cause>{Cause{
        "nan_leak", cat("a NaN in one row of ", slot.name,
                        " reaches the results of other rows. Look for a read past a row's end "
                        "that is multiplied by zero, or for a maximum over several rows.")}};
  }
  verification.take(invocation);
}

}  // namespace

Dataset* data_in_tails(Verification& verification, const Arrays& inputs) {
  if (!verification.tails) {
    const Program& program = verification.program();
    const std::vector<int> arguments = arguments_to_stretch(verification);
    std::optional<Case> c =
        arguments.empty() ? std::nullopt : with_tails(verification, inputs, arguments);
    verification.tails =
        c ? std::make_unique<Tails>(std::move(*c), program, verification.target.device) : nullptr;
  }
  return *verification.tails ? &(*verification.tails)->dataset : nullptr;
}

void run_tails(Verification& verification) try {
  if (verification.failed()) return;
  const Program& program = verification.program();
  const auto multiplies = [&](int id) { return program.graph()[id].primitive->rounds_operands; };
  if (is_large(program) &&
      std::ranges::any_of(program.graph().needed_by(arguments_to_stretch(verification)),
                          multiplies)) {
    verification.result.notes.emplace_back("at this size, the activations' tails are not tried");
    return;
  }
  Dataset* dataset = data_in_tails(verification, verification.first[0].inputs);
  if (dataset == nullptr) return;
  const auto freed_on_return = std::exchange(verification.tails, {});
  const std::vector<Check> before = verification.result.checks;
  std::vector<Values> saved;
  for (int order = 0; order < verification.orders() && !verification.failed(); ++order) {
    Invocation invocation = verification.prepare(*dataset, order, "in the activation's tails");
    invocation.saved = saved;
    invocation.coarsen = count_against_typical;
    if (!verification.make(invocation)) return;
    if (order == 0) saved = invocation.seen.saved;
    if (verification.failed() && !verification.broke &&
        verification.is_ill_posed(invocation.inputs, order)) {
      verification.failure.reset();
      verification.result.checks = before;
      return;
    }
  }
} catch (const UnfitData&) {
  verification.result.notes.emplace_back("the op has no value in its activations' tails");
}

void run_nan_rows(Verification& verification) {
  constexpr int kMostCalls = 16;
  const std::vector<Slot>& slots = verification.program().level(0).inputs;
  const std::vector<Slot>& results = verification.program().level(0).outputs;
  int calls = 0;
  for (size_t i = 0; i < slots.size() && verification.spec().nan_rows; ++i) {
    if (!slots[i].present() || !is_float(slots[i].dtype) || !format_of(slots[i].dtype).has_nan)
      continue;
    const Source& source = verification.spec().sources.at(slots[i].name);
    if (source.is_held || !source.range.is_open() || source.layout == Layout::kBroadcast) continue;
    for (size_t axis = 0; axis < slots[i].shape.size() && !verification.failed(); ++axis) {
      const int64_t size = slots[i].shape[axis];
      const auto has_axis_of_size = [size](const Slot& each) { return contains(each.shape, size); };
      // A kernel may rely on the form of each row, which a column of NaN would break.
      const bool breaks_form =
          source.likeness.form != Likeness::Form::kFree && axis + 1 == slots[i].shape.size();
      if (size < 3 || breaks_form || std::ranges::none_of(results, has_axis_of_size) ||
          ++calls > kMostCalls)
        continue;
      try {
        run_nan_row(verification, i, axis);
      } catch (const UnfitData&) {
        continue;  // The NaN decides an index.
      }
    }
  }
}

}  // namespace opcheck
