#include "checker/checks/elements.h"

#include <numeric>

#include "checker/checks/recorded.h"
#include "ops/graph/evaluate.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

std::vector<int> steps_of(const Program& program) {
  return program.graph().needed_by(program.at_order(0).roots());
}

bool computes(const Node& node) {
  return !node.is_move() && !node.is(Family::kLeaf) && !node.is(Family::kAlias) && !node.is("cast");
}

Values flushed(const Values& x, const Format& format) {
  return map([least = format.smallest_normal()](double v) { return std::abs(v) < least ? 0 : v; },
             x);
}

Arrays with_flushed_inputs(const Program& program, Arrays inputs) {
  const std::vector<Slot>& slots = program.at_order(0).inputs;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i].present() && is_float(slots[i].dtype))
      inputs[i] = flushed(inputs[i], format_of(slots[i].dtype));
  }
  return evaluate(program.graph(), program.at_order(0).roots(), inputs);
}

// The results if NaN took the place of each number on the way that is not finite, or is near the
// end of its range.
Arrays without_overflow(const Verification& verification, const Arrays& inputs) {
  const Program& program = verification.program();
  const Graph& graph = program.graph();
  const Precision precision = verification.dataset().precision(program.at_order(0).outputs[0]);
  const bool stores_steps = graph.has_step_dtypes || verification.spec().mode == Mode::kEager;
  return traverse<Values>(graph, program.at_order(0).roots(), [&](int id, Arrays x) {
    const Node& node = graph[id];
    const Precision own = graph.has_step_dtypes ? precision.of_step(node.dtype) : precision;
    const double largest = (stores_steps ? own.intermediate : own.compute).largest / 4;
    for (size_t i = 0; i < x.size() && computes(node); ++i) {
      if (!graph.constant_at(node.arguments[i]))
        x[i] = map([largest](double v) { return std::abs(v) < largest ? v : kNaN; }, x[i]);
    }
    return value_of(node, x, inputs);
  });
}

// Whether flushing subnormal inputs or results to zero gives each element that is wrong.
bool looks_flushed(const Program& program, const Invocation& call) {
  const Arrays others = with_flushed_inputs(program, call.inputs);
  for (size_t i = 0; i < others.size(); ++i) {
    const Format& format = call.expected[i].format();
    const auto is_unexplained = [&format](double ratio, double got, double other) {
      const bool is_tiny = got == 0 && std::abs(other) < format.smallest_normal();
      const bool is_near = std::abs(got - other) < limits::kPlainShare * std::abs(other);
      return ratio > 1 && differs(got, other) && !is_tiny && !is_near;
    };
    const Values& got = call.seen.outputs[i];
    if (count_if(is_unexplained, error_ratios(got, call.criterion(i)), got, others[i]) > 0)
      return false;
  }
  return true;
}

// A reference's own ops may treat such values otherwise than their formulas do.
void leave_out_the_references_faults(const Verification& verification, Invocation& call) {
  const Program& program = verification.program();
  const Arrays own = program.op().origin->results(program, call.inputs, false);
  const std::vector<Expected> expected = call.standard.expectation->whole(Effort::kThorough);
  for (size_t i = 0; i < expected.size(); ++i) {
    Expected each = expected[i];
    if (call.standard.widen) call.standard.widen(i, each);
    Values& got = call.seen.outputs[i];
    got = own.empty() ? each.value
                      : map([](double g, double v, double ratio) { return ratio > 1 ? v : g; }, got,
                            each.value, error_ratios(own[i], call.standard.criterion(i, each)));
  }
}

}  // namespace

bool is_elementwise(const Program& program) {
  return std::ranges::all_of(steps_of(program), [&](int id) {
    const Node& node = program.graph()[id];
    if (node.is(Family::kLeaf) || node.is(Family::kView) || node.is_any({"concat", "pad"}))
      return true;
    if (node.is(Family::kCopy) || node.is(Family::kExtremum) || node.mixes()) return false;
    return node.primitive->along->links(program.graph(), node).size() == node.shape.size();
  });
}

bool is_single_function(const Program& program) {
  return is_elementwise(program) && std::ranges::count_if(steps_of(program), [&](int id) {
                                      return computes(program.graph()[id]);
                                    }) == 1;
}

Arrays without_open_elements(const Verification& verification, const Arrays& inputs,
                             Arrays results) {
  const Program& program = verification.program();
  const std::vector<Slot>& slots = program.at_order(0).outputs;
  const Arrays exact = evaluate(program.graph(), program.at_order(0).roots(), inputs);
  const auto keep_where_equal = [&](const Arrays& others, bool takes_nan) {
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = map(
          [takes_nan](double got, double v, double other) {
            return (takes_nan ? !differs(v, other) : v == other) ? got : v;
          },
          results[i], exact[i], others[i]);
    }
  };
  if (!is_single_function(program) || verification.spec().special_values == false)
    keep_where_equal(without_overflow(verification, inputs), false);
  if (verification.dataset().precision(slots[0]).flush)
    keep_where_equal(with_flushed_inputs(program, inputs), true);
  return results;
}

Findings examine_elements(const Verification& verification, Invocation& call, size_t input) {
  const Program& program = verification.program();
  call.standard.elements_only = true;
  call.causes.emplace();
  if (!call.seen.done()) return verification.examine(call);
  call.seen.outputs = without_open_elements(verification, call.inputs, call.seen.outputs);
  if (program.op().origin && !would_pass(call.standard, call.seen.outputs))
    leave_out_the_references_faults(verification, call);
  Findings found = verification.examine(call);
  if (!found.failure || found.broke) return found;
  const Values& x = call.inputs[input];
  for (Check& check : found.checks) {
    if (check.worst.empty() || check.shape != x.shape()) continue;
    const Shape& index = check.worst[0].index;
    const int64_t at = std::inner_product(index.begin(), index.end(),
                                          dense_strides(x.shape()).begin(), int64_t{0});
    check.message += cat(", the worst at ", program.at_order(0).inputs[input].name, " = ",
                         figure(x[at], program.signature().dtype == DType::kF64 ? 17 : 9));
  }
  if (looks_flushed(program, call))
    found.failure->causes =
        std::vector{Cause{"flushed_subnormals", "subnormal numbers are flushed to zero."}};
  return found;
}

double largest_ulps(const Values& got, const Values& exact, const Format& format) {
  return largest_size(
      [format](double g, double v) {
        return is_finite(g - v) && std::abs(v) <= format.largest ? (g - v) / format.ulp(v) : 0;
      },
      got, exact);
}

}  // namespace opcheck
