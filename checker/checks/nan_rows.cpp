// Calls with NaN in one row of an input, which must not reach the results of other rows.
#include "checker/checks/variations.h"
#include "ops/graph/evaluate.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

// 1 in the slab of a result that the NaN reaches, if it keeps to one along an axis of that size.
Values slab_of(const Values& with_nan, const Values& without, int64_t size, int64_t row) {
  const Shape& shape = without.shape();
  const Values changed = map(differs, with_nan, without);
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

Findings check_nan_row(const Verification& verification, size_t input, size_t axis) {
  const Program& program = verification.program();
  const Slot& slot = program.at_order(0).inputs[input];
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
  const Arrays results = evaluate(program.graph(), program.at_order(0).roots(), invocation.inputs);
  Arrays slabs;
  slabs.reserve(results.size());
  for (size_t i = 0; i < results.size(); ++i)
    slabs.push_back(
        slab_of(results[i], verification.dataset().expected(0)[i].value, slot.shape[axis], row));
  if (std::ranges::none_of(slabs, [](const Values& x) { return static_cast<bool>(x); })) return {};
  Observation& seen = invocation.seen = verification.harness.call(0, invocation.inputs, {});
  if (seen.outcome.status == Outcome::Status::kError) return {};  // It may refuse a NaN.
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
  return verification.examine(invocation);
}

}  // namespace

Findings check_nan_rows(const Verification& verification) {
  Findings found;
  const std::vector<Slot>& slots = verification.program().at_order(0).inputs;
  const std::vector<Slot>& results = verification.program().at_order(0).outputs;
  int calls = 0;
  for (size_t i = 0; i < slots.size() && verification.spec().nan_rows.value_or(false); ++i) {
    if (!slots[i].present() || !is_float(slots[i].dtype) || !format_of(slots[i].dtype).has_nan)
      continue;
    const Source& source = verification.spec().sources.at(slots[i].name);
    if (source.is_held || !source.range.is_open() || source.layout == Layout::kBroadcast) continue;
    for (size_t axis = 0; axis < slots[i].shape.size() && !found.failed(); ++axis) {
      const int64_t size = slots[i].shape[axis];
      const auto has_axis_of_size = [size](const Slot& each) { return contains(each.shape, size); };
      // A kernel may rely on the form of each row, which a column of NaN would break.
      const bool breaks_form =
          source.likeness.form != Likeness::Form::kFree && axis + 1 == slots[i].shape.size();
      if (size < 3 || breaks_form || std::ranges::none_of(results, has_axis_of_size) ||
          ++calls > limits::kMostNanRowCalls)
        continue;
      try {
        found += check_nan_row(verification, i, axis);
      } catch (const UnfitData&) {
        continue;  // The NaN decides an index.
      }
    }
  }
  return found;
}

}  // namespace opcheck
