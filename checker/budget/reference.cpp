#include "checker/budget/reference.h"

#include "checker/budget/limits.h"
#include "checker/budget/rules.h"
#include "ops/graph/evaluate.h"

namespace opcheck {
namespace {

using enum Primitive;

void input_rule(const Step& step, Estimate& result) {
  result.varied = varied_axes(result.value);
  const Format& format = format_of(step.node.dtype);
  result.unit = step.node.discrete ? 1 : format.unit();
  if (!step.precision.flush || step.node.discrete) return;
  const auto lost = [normal = format.smallest_normal()](double x) {
    return std::abs(x) < normal ? x : 0;
  };
  // Even an error of zero would count as one that a product shares out.
  if (count_if([lost](double x) { return lost(x) != 0; }, result.value) > 0)
    result.add({}, lost, result.value);
}

// A kernel may hold a constant in the type that it computes in, or in that of its intermediates.
void constant_rule(const Step& step, Estimate& result) {
  const double c = step.node.number;
  const Precision& precision = step.precision;
  result.unit = 1;
  const double narrow = std::abs(round_to(precision.intermediate, c) - c);
  const bool is_exact = round_to(kF32, c) == c && narrow == 0;
  if (!is_finite(c) || is_exact || (step.node.discrete && std::abs(c) <= 0x1p24)) return;
  const double error =
      std::max(precision.compute.unit() * std::abs(c), is_finite(narrow) ? 0.6 * narrow : 0);
  result.add({}, Values::constant({}, error));
}

// A kernel that subtracts logsumexp(x), not the maximum, rounds a number of this size. Every
// exponential of the row then carries that error, and the division does not take it out again.
void add_logsumexp(const Step& step, const Values& x, Estimate& result) {
  const double u = step.precision.compute.unit();
  const bool is_log = step.node.primitive == kLogSoftmax;
  const double length =
      std::log(std::max(1.0, static_cast<double>(extent(x.shape(), step.node.axes))));
  result.add(
      {step.node.axes},
      [=](double top, double y) { return times(is_log ? 1 : y, 2 * u * (std::abs(top) + length)); },
      max_over(x, step.node.axes).expanded(x.shape()), result.value);
}

void apply_rule(const Step& step, Estimate& result) {
  const Primitive primitive = step.node.primitive;
  if (is_function(primitive)) return function_rule(step, result);
  if (is_decision(primitive)) return decision_rule(step, result);
  if (is_move(primitive)) return move_rule(step, result);
  if (is_alias(primitive)) {
    result = step.arguments[0];
    if (step.precision.logsumexp && primitive != kStopGradient)
      add_logsumexp(step, step.arguments[1].value, result);
    return;
  }
  switch (primitive) {
    case kInput: return input_rule(step, result);
    case kConstant: return constant_rule(step, result);
    case kIota: result.unit = 1; return;
    case kShift:
      result.unit = step.arguments[0].unit;
      // The shift stands for logsumexp, rounded. Softmax itself is dealt with above.
      if (step.precision.logsumexp) result.round(step.precision.compute, step.precision);
      return;
    case kWhere: return where_rule(step, result);
    case kMax: return max_rule(step, result);
    case kSum: return sum_rule(step, result);
    case kContract: return contraction_rule(step, result);
    default: break;
  }
  const auto is_exact = [](const Estimate& x) { return x.parts.empty(); };
  if (step.node.discrete && std::ranges::all_of(step.arguments, is_exact)) {
    result.unit = 1;
    return;
  }
  arithmetic_rule(step, result);
}

// Sees a node, its arguments' values and its estimate.
using Watcher = std::function<void(int, const std::vector<Values>&, const Estimate&)>;

std::vector<Estimate> estimates(const Program& program, int order, const std::vector<int>& roots,
                                const std::vector<Values>& inputs, const Precision& precision,
                                Products& products, const Watcher& watch = {}) {
  const Graph& graph = program.graph();
  Precision unstored = precision;
  if (precision.compute.holds(precision.intermediate)) unstored.intermediate = precision.compute;
  return traverse<Estimate>(graph, roots, [&](int id, const std::vector<Estimate>& arguments) {
    std::vector<Values> values;
    Estimate result;
    for (const Estimate& argument : arguments) {
      values.push_back(argument.value);
      result.varied |= argument.varied;
      result.sources = std::min(result.sources, argument.sources);
    }
    result.value = products.value_of(graph, id, values, inputs);
    result.varied &= long_axes(result.shape());
    apply_rule({graph, graph[id], arguments, graph[id].fused ? unstored : precision}, result);
    // Derivatives may read what order 0 stored.
    for (const Slot& saved : program.level(0).outputs) {
      if (order > 0 && saved.node == id && !is_fp8(saved.dtype))
        result.store(format_of(saved.dtype), precision);
    }
    if (watch) watch(id, values, result);
    return result;
  });
}

Expected stored(Estimate estimate, DType dtype, const Precision& precision) {
  const Format& format = format_of(dtype);
  if (is_fp8(dtype)) {
    // Six whole roundings of two or three bits would admit nearly anything.
    const double share = precision.rounding == Rounding::kTruncate ? 2 : 0.5;
    estimate.add(
        estimate.where_alike(), [u = share * format.unit()](double v) { return u * v; },
        estimate.value);
  } else if (byte_size(dtype) == 2) {
    estimate.store(format, precision);
  } else if (is_float(dtype)) {
    estimate.round(format, precision);
  }
  const double tiny = precision.flush ? format.smallest_normal() : format.smallest();
  Expected expected{
      .value = estimate.value,
      .spread = map([tiny](double s) { return s < tiny ? tiny : s; }, estimate.spread()),
      .dtype = dtype,
      .fp64_share = kF64.unit() / precision.compute.unit()};
  const auto size = static_cast<double>(estimate.value.size());
  if (estimate.sources < size) expected.shared.push_back({std::sqrt(0.5), estimate.sources});
  for (const Part& part : estimate.parts) {
    if (part.sharing.marker) expected.near_kink = part.spread;
    if (part.sharing.axes == 0 || part.sharing.latent || size == 0) continue;
    const auto share = [](double s, double all) {
      return is_finite(all) ? s / all * (s / all) : 0;
    };
    const Values squares = map(share, part.spread, expected.spread);
    expected.shared.push_back(
        {std::sqrt(sum_over(squares, all_axes(squares.shape()))[0] / size),
         size / static_cast<double>(extent(estimate.shape(), part.sharing.axes))});
  }
  return expected;
}

}  // namespace

Values Products::value_of(const Graph& graph, int id, const std::vector<Values>& arguments,
                          const std::vector<Values>& inputs) {
  constexpr int64_t kMostElements = int64_t{1} << 23;
  if (kept_.contains(id)) return kept_.at(id);
  Values value = opcheck::value_of(graph[id], arguments, inputs);
  if (graph[id].primitive != kContract || elements_ + value.size() > kMostElements) return value;
  elements_ += value.size();
  return kept_[id] = value;
}

std::vector<Expected> reference(const Program& program, int order,
                                const std::vector<Values>& inputs, const PrecisionOf& precision_of,
                                Products* products) {
  Products own;
  const std::vector<Slot>& slots = program.level(order).outputs;
  std::vector<Expected> results(slots.size());
  for (size_t first = 0; first < slots.size(); ++first) {
    if (!slots[first].present() || results[first].value) continue;
    // Results with the same allowances share one pass.
    const Precision precision = precision_of(slots[first]);
    std::vector<int> roots(slots.size(), -1);
    for (size_t i = first; i < slots.size(); ++i) {
      if (slots[i].present() && precision_of(slots[i]) == precision) roots[i] = slots[i].node;
    }
    std::vector<Estimate> found =
        estimates(program, order, roots, inputs, precision, products != nullptr ? *products : own);
    for (size_t i = first; i < slots.size(); ++i) {
      if (roots[i] < 0) continue;
      results[i] = stored(std::move(found[i]), slots[i].dtype, precision);
      // A function's own error is that of a polynomial, which is smooth. On a narrow range one of
      // its roundings does not average out.
      const auto is_approximate = [&](int id) {
        return is_function(program.graph()[id].primitive);
      };
      if (std::ranges::any_of(program.graph().needed_by(std::array{roots[i]}), is_approximate)) {
        results[i].shared.push_back(
            {std::min(1.0, precision.compute.unit() / precision.intermediate.unit()) /
                 limits::kFunctionRoundings,
             1});
      }
    }
  }
  return results;
}

bool may_overflow(const Program& program, int order, const std::vector<Values>& inputs,
                  const Precision& precision, const std::function<Format(int)>& format_at) {
  bool found = false;
  const auto watch = [&](int id, std::vector<Values> arguments, const Estimate& result) {
    const auto is_beyond = [largest = format_at(id).largest](double v, double s) {
      return is_finite(v) && std::abs(v) + (is_finite(s) ? limits::kLargest * s : 0) > largest;
    };
    found = found || count_if(is_beyond, result.value, result.spread()) > 0;
    const Node& node = program.graph()[id];
    if (found || (node.primitive != kSum && node.primitive != kContract)) return;
    // In some order of adding, a partial sum holds all the terms of one sign.
    for (Values& each : arguments) each = map([](double x) { return std::abs(x); }, each);
    const auto is_too_much = [largest = precision.accumulate.largest](double all, double total) {
      return is_finite(all) && (all / 2) + (std::abs(total) / 2) > largest;
    };
    found = count_if(is_too_much, value_of(node, arguments, inputs), result.value) > 0;
  };
  Products products;
  estimates(program, order, program.level(order).roots(), inputs, precision, products, watch);
  return found;
}

}  // namespace opcheck
