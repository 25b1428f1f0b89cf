#include "checker/checks/quotient.h"

#include "ops/graph/evaluate.h"

namespace opcheck {
namespace {

constexpr int kNoPolynomial = 3;

bool is_held(const Node& node) {
  return node.primitive->derivative->rule == nullptr && !node.arguments.empty();
}

int degree_of(const Node& node, const std::vector<int>& degrees) {
  int highest = 0;
  int total = 0;
  for (const int argument : node.arguments) {
    highest = std::max(highest, degrees[argument]);
    total += degrees[argument];
  }
  if (is_held(node) || highest == 0) return 0;
  switch (node.primitive->degree) {
    case Degree::kLinear: return highest;
    case Degree::kProduct: return std::min(kNoPolynomial, total);
    case Degree::kQuotient: return degrees[node.arguments[1]] > 0 ? kNoPolynomial : highest;
    case Degree::kCurved: break;
  }
  return kNoPolynomial;
}

Values difference(const Values& a, const Values& b) { return map(std::minus(), a, b); }

}  // namespace

double dot(const Values& a, const Values& b) {
  return sum_over(map([](double x, double y) { return times(x, y); }, a, b),
                  all_axes(a.shape()))[0];
}

double product_norm(const Values& a, const Values& b) {
  const double scale = largest_size([](double x, double y) { return times(x, y); }, a, b);
  if (scale == 0 || !is_finite(scale)) return scale;
  const auto square = [scale](double x, double y) {
    return times(x, y) / scale * (times(x, y) / scale);
  };
  return scale * std::sqrt(sum_over(map(square, a, b), all_axes(a.shape()))[0]);
}

Differencer::Differencer(const Program& program, Dataset& dataset, int order, size_t slot)
    : program_(program), dataset_(dataset), order_(order - 1), slot_(slot) {
  const DerivativeOrder& tensors = program.at_order(order_);
  const std::vector<Values>& inputs = dataset.inputs(order);
  const Graph& graph = program.graph();
  const std::vector<int> nodes = graph.needed_by(tensors.roots());
  degree_.resize(graph.size());
  for (const int id : nodes) {
    const auto moves = [&](int argument) { return degree_[argument] > 0; };
    degree_[id] = id == tensors.inputs[slot].node ? 1 : degree_of(graph[id], degree_);
    holds_decisions_ =
        holds_decisions_ || (is_held(graph[id]) && std::ranges::any_of(graph[id].arguments, moves));
  }
  for (size_t i = 0; i < tensors.outputs.size(); ++i) {
    const Values& v = inputs[tensors.inputs.size() + i];
    const Expected& expected = dataset.expected(order_)[i];
    cotangents_.push_back(
        v ? map([](double x, double f) { return is_finite(f) ? x : 0; }, v, expected.value) : v);
    roots_.push_back(v && degree_[tensors.outputs[i].node] > 0 ? tensors.outputs[i].node : -1);
    if (roots_.back() < 0) continue;
    is_quadratic_ = is_quadratic_ && degree_[roots_.back()] < kNoPolynomial;
    const Precision precision = dataset.precision(tensors.outputs[i]);
    const double share =
        kF64.unit() / (graph.has_step_dtypes ? precision.compute : precision.intermediate).unit();
    // A narrow intermediate hides what the accumulator adds, which in fp64 is not negligible.
    noise_ += limits::kElement *
              std::min(expected.fp64_share, limits::kHiddenAccumulation * share) *
              product_norm(cotangents_.back(), expected.rms_error);
  }
  // An infinity has no differences, yet its cotangent may reach finite elements, as in a
  // log_softmax. That part of the gradient has no witness, and is taken from the derivative.
  Arrays masked = inputs;
  bool is_masked = false;
  for (size_t i = 0; i < cotangents_.size(); ++i) {
    Values& v = masked[tensors.inputs.size() + i];
    is_masked = is_masked || (v && count_if(std::not_equal_to(), v, cotangents_[i]) > 0);
    v = cotangents_[i];
  }
  if (is_masked) {
    const std::array root{program.at_order(order).outputs[slot].node};
    unseen_ = difference(dataset.expected(order)[slot].value, evaluate(graph, root, masked)[0]);
  }
  // x + h d is rounded too.
  const Values finite = finite_or_zero(inputs[slot]);
  const Values slopes = finite_or_zero(dataset.expected(order)[slot].value);
  noise_ += limits::kElement * kF64.unit() * product_norm(finite, slopes);
}

std::vector<Values> Differencer::moved(const Values& direction, double step) const {
  std::vector<Values> inputs = dataset_.inputs(order_);
  inputs[slot_] =
      map([step](double x, double d) { return x + (step * d); }, inputs[slot_], direction);
  return inputs;
}

// All steps go through the graph together. Element 0 of each node is its value at x.
std::vector<std::vector<Values>> Differencer::results_at(const Values& direction,
                                                         const std::vector<double>& steps) const {
  using Variants = std::vector<Values>;
  const Graph& graph = program_.graph();
  const std::vector<Values>& inputs = dataset_.inputs(order_);
  return traverse<Variants>(graph, roots_, [&](int id, const std::vector<Variants>& arguments) {
    const Node& node = graph[id];
    Variants variants(degree_[id] > 0 ? 1 + steps.size() : 1);
    for (size_t i = 0; i < variants.size(); ++i) {
      const std::vector<Values> x = collect(arguments, [&](const Variants& argument) {
        return argument[argument.size() > 1 ? i : 0];
      });
      if (i > 0 && node.is("input")) {
        variants[i] = moved(direction, steps[i - 1])[slot_];
      } else if (i > 0 && node.primitive->as_decided != nullptr) {
        variants[i] = node.primitive->as_decided(node, x);
      } else {
        variants[i] = value_of(node, x, inputs);
      }
    }
    return variants;
  });
}

Quotient Differencer::along(const Values& direction, double step) const {
  std::vector<double> steps{step, -step};
  if (!is_quadratic_) steps.insert(steps.end(), {step / 2, -step / 2});
  const std::vector<std::vector<Values>> results = results_at(direction, steps);
  // Extrapolation weighs the roundings of its two quotients by 1 / 3 and 8 / 3.
  Quotient quotient{.step = step, .error = (is_quadratic_ ? 2 : 3) * noise_ / step};
  if (unseen_) quotient.central = quotient.value = dot(direction, unseen_);
  for (size_t i = 0; i < results.size(); ++i) {
    if (roots_[i] < 0) continue;
    const std::vector<Values>& f = results[i];
    const Values wide = difference(f[1], f[2]);
    const double central = dot(cotangents_[i], wide) / (2 * step);
    quotient.central += central;
    quotient.value += central;
    quotient.forward +=
        dot(cotangents_[i], difference(f[1], dataset_.expected(order_)[i].value)) / step;
    if (is_quadratic_) continue;
    const Values gain =
        map([step](double w, double a, double b) { return (a - b - (w / 2)) / step; }, wide, f[3],
            f[4]);
    const double total = dot(cotangents_[i], gain);
    quotient.value += total * 4 / 3;
    // The norm does not vanish when the terms of the total happen to cancel.
    quotient.error += (std::abs(total) + product_norm(cotangents_[i], gain)) / 3;
  }
  return quotient;
}

double Differencer::exact_slope(const Values& direction, double step) const {
  Arrays inputs = dataset_.inputs(order_ + 1);
  inputs[slot_] = moved(direction, step)[slot_];
  const std::array root{program_.at_order(order_ + 1).outputs[slot_].node};
  return dot(direction, evaluate(program_.graph(), root, inputs)[0]);
}

double Differencer::forward(const std::vector<Values>& ahead, const std::vector<Values>& here,
                            double step) const {
  double total = 0;
  for (size_t i = 0; i < roots_.size(); ++i) {
    if (roots_[i] >= 0) total += dot(cotangents_[i], difference(ahead[i], here[i]));
  }
  return total / step;
}

double Differencer::forward_across_kinks(const Values& direction, const Quotient& quotient) const {
  if (!holds_decisions_) return quotient.forward;
  const auto at = [&](double step) {
    return evaluate(program_.graph(), roots_, moved(direction, step));
  };
  return forward(at(quotient.step), at(0), quotient.step);
}

double Differencer::kernel_noise() const {
  double total = 0;
  for (size_t i = 0; i < roots_.size(); ++i) {
    if (roots_[i] < 0) continue;
    const Criterion criterion = dataset_.criterion(order_, i);
    total += (criterion.tolerance ? limits::kElement : limits::kOwnResults) * 2 *
             product_norm(cotangents_[i], criterion.allowed());
  }
  return total;
}

}  // namespace opcheck
