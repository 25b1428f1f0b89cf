// The Fourier transform and chunked scans, which spread their errors along an axis.
//
// Each stage of an FFT rounds the partial transforms that it combines. Those that lead to bin k
// hold the energy of the bins that equal k modulo some divisor of the length. So the error is the
// same at every bin of a flat spectrum, but beside a peak it is largest at the peak's aliases.
#include <set>

#include "ops/graph/indexing.h"
#include "ops/numerics/fourier.h"
#include "ops/primitives/parts.h"
#include "ops/tensor/indexing.h"

namespace opcheck {
namespace {

// The squared roundings of a stage. A large prime's may be a plain sum.
double stage_weight(int64_t radix) { return std::log2(static_cast<double>(radix)); }

// The sum over the stages of the mean energy of each bin's aliases, if the factors come in this
// order.
std::vector<double> energy_of_stages(std::span<const double> energy, const Shape& factors) {
  std::vector<double> total(energy.size());
  std::vector<double> classes(energy.begin(), energy.end());
  for (const int64_t radix : factors) {
    std::vector<double> fewer(classes.size() / radix);
    for (size_t k = 0; k < classes.size(); ++k)
      fewer[k % fewer.size()] += classes[k] / static_cast<double>(radix);
    classes = std::move(fewer);
    for (size_t k = 0; k < total.size(); ++k)
      total[k] += stage_weight(radix) * classes[k % classes.size()];
  }
  return total;
}

// The same along an axis, for whichever prime a library takes first.
Values energy_along(const Values& energy, int64_t axis) {
  const auto length = static_cast<size_t>(energy.shape()[axis]);
  const Shape factors = prime_factors(energy.shape()[axis]);
  const double bluestein =
      factors.back() > limits::kLargestPlainRadix
          ? limits::kBluesteinTransforms * stage_weight(4 * energy.shape()[axis])
          : 0;
  return along_lines({energy}, axis, [&](Lines lines, std::span<double> total) {
    std::ranges::fill(total, 0);
    for (const int64_t first : std::set(factors.begin(), factors.end())) {
      Shape order = factors;
      std::ranges::stable_partition(order, [first](int64_t p) { return p == first; });
      std::ranges::transform(total, energy_of_stages(lines[0], order), total.begin(),
                             std::ranges::max);
    }
    const double mean = std::reduce(lines[0].begin(), lines[0].end()) / static_cast<double>(length);
    // A real transform packs two neighbours into one complex number.
    for (size_t k = 0; k < length; ++k)
      total[k] += (bluestein * mean) + (lines[0][(k ^ 1) % length] / 2);
  });
}

OwnError fourier_error(const Step& step) {
  const Shape& shape = step.y.shape();
  const Axes axes = step.node.axes() & long_axes(shape);
  if (step.y.size() == 0 || axes == 0) return one_rounding(step);
  const Axes parts = axis_bit(shape.size() - 1);
  const Values scale = largest_finite_over(step.y, axes | parts).expanded(shape);
  const Values energy =
      mean_over(map([](double y, double s) { return is_finite(y) && s > 0 ? y / s * (y / s) : 0; },
                    step.y, scale),
                parts);
  Values total = Values::constant(energy.shape(), 0);
  for (int64_t axis = 0; axis + 1 < std::ssize(shape); ++axis) {
    if (!has_axis(axes, axis)) continue;
    // This axis may come last, or the others may then spread its errors.
    const Values spread = mean_over(energy, axes & ~axis_bit(axis)).expanded(energy.shape());
    const Values either = map([](double a, double b) { return (a + b) / 2; }, energy, spread);
    total = map(std::plus(), total, energy_along(either, axis));
  }
  const Precision& precision = step.precision;
  const double u =
      limits::kFourierRoundings * std::max(precision.accumulate.unit(), precision.operand.unit());
  return rounding_and(step, map(
                                [u](double e, double s) {
                                  return u * s *
                                         quadrature(std::sqrt(e), limits::kFourierSpurs /
                                                                      limits::kFourierRoundings);
                                },
                                total.expanded(shape), scale));
}

// A chunked scan takes the decay between two steps as exp(b[i] - b[j]), for running totals b of its
// logarithms.
OwnError log_decay_error(const Step& step) {
  const Shape& shape = step.y.shape();
  const double steps =
      std::min(static_cast<double>(extent(shape, step.node.axes())), limits::kScanChunk);
  const Values sizes = mean_over(absolute(finite_or_zero(step.y)), step.node.axes());
  return {.random =
              map([u = steps * step.precision.accumulate.unit()](double size) { return u * size; },
                  sizes)
                  .expanded(shape)};
}

// It takes their gradient as a running total of differences, whose terms lack the decay's own
// factor.
OwnError log_decay_gradient_error(const Step& step) {
  const Shape& shape = step.y.shape();
  const Values terms =
      map([](double g, double log_decay) { return times(g, std::exp(-std::min(log_decay, 0.0))); },
          step.y, step.x[1]);
  const double u = limits::kScanRoundings * step.precision.accumulate.unit() *
                   std::sqrt(static_cast<double>(extent(shape, step.node.axes())));
  return {.systematic =
              map([u](double size) { return u * size; }, rms_over(terms, step.node.axes()))
                  .expanded(shape)};
}

Primitive along_a_scan(PrimitiveName name, Expr (*rule)(Expr, Expr, size_t),
                       OwnError (*error)(const Step&)) {
  return {.name = name,
          .example = "((exp(y[0]) * x + 1) * exp(y[1]) + x) * exp(y[2]) * exp(y[3])",
          .family = Family::kAlias,
          .along = kAcrossItsAxes,
          .type = like_first,
          .value = first_value,
          .derivative = Derivative{.rule = rule, .only = 0},
          .error = error,
          .cuda = CudaStep{.run = first_on_device},
          .degree = Degree::kLinear};
}

}  // namespace

Primitives transform_primitives() {
  return {
      // The logarithms of the decays of a recurrence that runs along `axes`.
      along_a_scan(
          "log_decay",
          [](Expr y, Expr g, size_t) {
            return make(*y.graph, {.primitive = &primitive_named("log_decay_gradient"),
                                   .arguments = {g.id, y.argument(0).id},
                                   .parameter = y.node().axes()});
          },
          log_decay_error),
      // Their gradient, beside them.
      along_a_scan("log_decay_gradient", same_gradient, log_decay_gradient_error),
      // Along `axes`, of the complex numbers in the last axis. `number` is 1 for the inverse.
      {.name = "fourier",
       .example = "abs(fft(x * y, 7))",
       .family = Family::kTransform,
       .along = AlongAxes{[](const Graph& graph, const Node& node) {
                            return links_except(graph, node,
                                                node.axes() | axis_bit(node.shape.size() - 1));
                          },
                          false},
       .type = promoted_to_float,
       .value =
           [](const Node& node, const Arrays& x) {
             return fourier_transform(x[0], node.axes(), node.number != 0);
           },
       .derivative = Derivative{[](Expr y, Expr g, size_t) {
         Node adjoint = y.node();
         adjoint.arguments = {g.id};
         adjoint.number = 1 - adjoint.number;
         return make(*y.graph, adjoint);
       }},
       .error = fourier_error,
       .cuda = kNotOnDevice,
       .degree = Degree::kLinear},
  };
}

}  // namespace opcheck
