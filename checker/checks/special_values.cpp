// Calls on numbers of every size, and with a NaN or an infinity among the usual ones.
#include <numeric>

#include "checker/checks/comparison.h"
#include "checker/checks/elements.h"
#include "checker/checks/odd_values.h"
#include "checker/checks/variations.h"
#include "ops/graph/evaluate.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

// The likeliest to show a fault come first: the ends of the format, the arguments at which an
// exponential reaches them, and then two numbers of each binade.
std::vector<double> numbers_of_every_size(const Format& format, uint64_t seed) {
  std::vector<double> sizes{0, kInfinity, format.largest, format.smallest(), 1};
  sizes.insert(sizes.end(), {format.smallest_normal(), format.smallest_normal() / 100});
  for (const double end : {format.largest, format.smallest_normal(), format.smallest()}) {
    for (const double edge : {std::log(end), std::log2(end), std::log(end) / 2})
      sizes.insert(sizes.end(), {std::abs(edge) * 0.998, std::abs(edge) * 1.002});
  }
  const int lowest = std::ilogb(format.smallest());
  const int count = std::ilogb(format.largest) - lowest + 1;
  const Values shares = draw({Fill::Kind::kUniform, 1, 2}, {count}, seed, "binades");
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int i) { return shares[i]; });
  for (const int i : order) sizes.push_back(std::ldexp(shares[i], lowest + i));
  for (const int i : order) sizes.push_back(std::ldexp(1.0, lowest + i));
  std::vector<double> numbers;
  for (const double size : sizes)
    numbers.insert(numbers.end(), {round_to(format, size), -round_to(format, size)});
  return numbers;
}

Findings sweep(const Verification& verification, size_t input, bool is_alone) {
  const Program& program = verification.program();
  const Slot& slot = program.at_order(0).inputs[input];
  const Range range = source_of(verification.spec(), slot).range;
  const bool is_single = is_single_function(program);
  std::vector<double> numbers =
      numbers_of_every_size(format_of(slot.dtype), verification.spec().seed);
  // A right kernel may multiply several inputs in another order, which overflows sooner.
  const double reach = is_alone || is_single ? kInfinity : limits::kLargestFactor;
  std::erase_if(numbers, [&](double x) { return !range.allows(x) || std::abs(x) > reach; });
  const int64_t size = element_count(slot.shape);
  const int64_t count = std::min(std::ssize(numbers), size * limits::kMostSpecialCalls);
  Findings found;
  for (int64_t start = 0; start < count && !found.failed(); start += size) {
    Invocation call{.run = cat("on special values of ", slot.name),
                    .inputs = verification.dataset().inputs(0)};
    call.inputs[input] =
        generate(slot.shape, [&](int64_t i) { return numbers[(start + i) % numbers.size()]; });
    call.standard = for_gross_errors(verification.dataset().standard_for(0, call.inputs),
                                     is_single ? nullptr : &verification.dataset());
    call.seen = verification.harness.call(0, call.inputs, {});
    if (call.seen.outcome.status == Outcome::Status::kError) continue;  // It may refuse them.
    found += examine_elements(verification, call, input);
  }
  if (found.failure && !found.broke && found.failure->causes == std::vector<Cause>{}) {
    found.failure->causes = std::vector{
        Cause{"special_values",
              "the kernel is right on ordinary numbers, but not on very large or very small ones, "
              "zeros or infinities."}};
  }
  return found;
}

// One element of an input, which gets other values.
class Spot {
 public:
  Spot(const Verification& verification, size_t input, int64_t position)
      : verification_(verification), input_(input), position_(position) {}

  Findings run(const Range& range) const {
    const Values usual = verification_.dataset().inputs(0)[input_];
    const double large = 4 * (largest_size(std::identity(), usual) + 1);
    const std::array<Arrays, 2> moved{results_at(large), results_at(-large)};
    Findings found;
    for (const double value : {kNaN, kInfinity, -kInfinity}) {
      if (!found.failed() && (std::isnan(value) ? range.is_open() : range.allows(value)))
        found += call_with(value, moved);
    }
    return found;
  }

 private:
  Arrays inputs_at(double value) const {
    Arrays inputs = verification_.dataset().inputs(0);
    inputs[input_] = generate(inputs[input_].shape(), [&, x = inputs[input_].dense()](int64_t i) {
      return i == position_ ? value : x.data()[i];
    });
    return inputs;
  }
  Arrays results_at(double value) const {
    const Program& program = verification_.program();
    return evaluate(program.graph(), program.at_order(0).roots(), inputs_at(value));
  }

  Findings call_with(double value, const std::array<Arrays, 2>& moved) const {
    const Program& program = verification_.program();
    const Slot& slot = program.at_order(0).inputs[input_];
    Invocation call{.run = cat("with ", figure(value), " in ", slot.name,
                               shape_text(coordinates(position_, slot.shape))),
                    .inputs = inputs_at(value)};
    call.seen = verification_.harness.call(0, call.inputs, {});
    if (call.seen.outcome.status == Outcome::Status::kError) return {};  // It may refuse it.
    Findings found = verification_.examine(call);
    if (!call.seen.done() || found.failed()) return found;
    const Arrays exact = results_at(value);
    for (size_t i = 0; i < exact.size() && !found.failed(); ++i) {
      const Slot& result = program.at_order(0).outputs[i];
      if (!is_float(result.dtype) || is_minifloat(result.dtype)) continue;
      // An infinity that the formula turns into NaN, as in inf - inf, may have a finite limit.
      const auto must_show = [value](double v, double above, double below) {
        return differs(above, below) && (std::isnan(value) ? std::isnan(v) : std::isinf(v));
      };
      const Values lost = vanished(call, i, map(must_show, exact[i], moved[0][i], moved[1][i]));
      call.causes = std::vector{
          Cause{"special_values",
                cat(std::isnan(value) ? "a NaN" : "an infinity", " in ", slot.name,
                    " vanishes. Look for a maximum, a clamp or a comparison that drops it.")}};
      const Values& got = call.seen.outputs[i];
      found.add("special_values", call, result.name,
                failure_where(lost, got, exact[i], "finite, but should not be"));
    }
    return found;
  }

  // A reference's own ops may drop what their formulas keep.
  Values vanished(const Invocation& call, size_t result, const Values& owed) const {
    const Program& program = verification_.program();
    Values lost = map([](double must, double got) { return must != 0 && is_finite(got); }, owed,
                      call.seen.outputs[result]);
    if (!program.op().origin || largest_size(std::identity(), lost) == 0) return lost;
    const Arrays own = program.op().origin->results(program, call.inputs, false);
    return map([](double is_lost, double v) { return is_lost != 0 && !is_finite(v); }, lost,
               own.empty() ? lost : own[result]);
  }

  const Verification& verification_;
  size_t input_;
  int64_t position_;
};

// Conversions to integers and to narrow formats have no one rule for such values.
bool quantises(const Program& program) {
  return program.op().settle ||
         std::ranges::any_of(program.graph().needed_by(program.at_order(0).roots()), [&](int id) {
           return program.graph()[id].is_any({"round_to", "to_integer", "bitcast"});
         });
}

}  // namespace

Findings check_special_values(const Verification& verification) {
  const Case& c = verification.spec();
  const Program& program = verification.program();
  if (!c.special_values.value_or(c.exhaustive) || quantises(program)) return {};
  const std::vector<size_t> inputs = free_float_inputs(verification);
  Findings found;
  for (const size_t input : inputs) {
    if (is_elementwise(program) && !found.failed())
      found += sweep(verification, input, inputs.size() == 1);
  }
  for (const size_t input : inputs) {
    const Slot& slot = program.at_order(0).inputs[input];
    const int64_t size = element_count(slot.shape);
    const double share = draw({Fill::Kind::kUniform, 0, 1}, {}, c.seed, slot.name + "#spot")[0];
    for (const int64_t position :
         std::set<int64_t>{0, static_cast<int64_t>(share * static_cast<double>(size)), size - 1}) {
      try {
        if (!found.failed())
          found += Spot(verification, input, position).run(source_of(c, slot).range);
      } catch (const UnfitData&) {
        break;  // The op does not take such a value.
      }
    }
  }
  return found;
}

}  // namespace opcheck
