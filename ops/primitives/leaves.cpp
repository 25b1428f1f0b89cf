// The primitives that have no arguments.
#include "ops/primitives/parts.h"

namespace opcheck {
namespace {

OwnError flushed_input(const Step& step) {
  const auto lost = [normal = format_of(step.node.dtype).smallest_normal()](double x) {
    return std::abs(x) < normal ? x : 0;
  };
  if (!step.precision.flush || largest_size(lost, step.y) == 0) return {};
  return {.systematic = map(lost, step.y)};
}

// The last bits of 1 - 0.9 show that it is no literal 0.1. A kernel may round the 0.9 first.
double error_as_complement(double c, const Format& compute) {
  const auto as_literal = [](double x) { return std::round(x * 1e9) / 1e9; };
  const double other = as_literal(1 - c);
  const bool is_complement = c > 0 && c < 0.5 && c != as_literal(c) && c == 1 - other;
  return is_complement ? std::abs(round_to(compute, other) - other) : 0;
}

// A kernel may hold a constant in the type that it computes in, or in that of its intermediates.
OwnError held_constant(const Step& step) {
  const double c = step.node.number;
  const double narrow = std::abs(round_to(step.precision.intermediate, c) - c);
  if (!is_finite(c) || (round_to(kF32, c) == c && (narrow == 0 || step.node.discrete))) return {};
  const double size = std::max({step.precision.compute.unit() * std::abs(c),
                                error_as_complement(c, step.precision.compute),
                                is_finite(narrow) ? limits::kNarrowConstant * narrow : 0});
  return {.systematic = Values::constant({}, size)};
}

OwnError held_table(const Step& step) {
  const Format& format = step.precision.intermediate;
  const auto changes = [format](double v) { return is_finite(v) && round_to(format, v) != v; };
  return count_if(changes, step.y) > 0 ? one_rounding(step) : OwnError{};
}

}  // namespace

Primitives leaf_primitives() {
  return {
      // `number` is its slot. Whoever runs the graph brings its value.
      {.name = "input",
       .example = "x",
       .family = Family::kLeaf,
       .along = kEachElement,
       .type = as_given,
       .value = nullptr,
       .derivative = Derivative{},
       .error = flushed_input,
       .cuda = CudaStep{}},
      {.name = "constant",
       .example = "x * 0.3",
       .family = Family::kLeaf,
       .along = kEachElement,
       .type = as_given,
       .value = [](const Node& node, const Arrays&) { return Values::constant({}, node.number); },
       .derivative = Derivative{},
       .error = held_constant,
       .cuda = CudaStep{.run =
                            [](cuda::Context& context, const Node& node, const DeviceArrays&) {
                              return cuda::constant(context, {}, node.number);
                            }}},
      {.name = "table",
       .example = "x * array([0.5, -1, 2, 0.3])",
       .family = Family::kLeaf,
       .along = kByPosition,
       .type = as_given,
       .value = [](const Node& node, const Arrays&) { return node.table(); },
       .derivative = Derivative{},
       .error = held_table,
       .cuda = CudaStep{.run =
                            [](cuda::Context& context, const Node& node, const DeviceArrays&) {
                              return cuda::uploaded(context, node.table());
                            }}},
      // 0, 1, 2, ...
      {.name = "iota",
       .example = "x * arange(4)",
       .family = Family::kLeaf,
       .along = kByPosition,
       .type = as_given,
       .value = [](const Node& node,
                   const Arrays&) { return generate(node.shape, [](int64_t i) { return i; }); },
       .derivative = Derivative{},
       .error = no_error,
       .cuda = CudaStep{.run =
                            [](cuda::Context& context, const Node& node, const DeviceArrays&) {
                              return cuda::computed({"T(index)"},
                                                    {cuda::constant(context, node.shape, 0)});
                            }}},
  };
}

}  // namespace opcheck
