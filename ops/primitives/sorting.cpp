// Sorting along `slice.axis`: a decision on the order, and the values in it. `number` is 1 for a
// descending order. NaN counts as the largest.
#include <numeric>

#include "ops/primitives/parts.h"
#include "ops/tensor/indexing.h"

namespace opcheck {
namespace {

// Equal keys go by `ties`, and then by their places.
Values order_of(const Node& node, const Values& keys, const Values& ties) {
  const auto below = [](double a, double b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
  return along_lines({keys, ties}, node.slice().axis, [&](Lines lines, std::span<double> order) {
    std::iota(order.begin(), order.end(), 0.0);
    std::ranges::stable_sort(order, [&](double first, double second) {
      const auto i = static_cast<size_t>(first);
      const auto j = static_cast<size_t>(second);
      if (below(lines[0][i], lines[0][j])) return node.number == 0;
      return below(lines[0][j], lines[0][i]) ? node.number != 0 : lines[1][i] < lines[1][j];
    });
  });
}

Values sorting_order(const Node& node, const Arrays& x) { return order_of(node, x[0], x[0]); }

// Each run of neighbours that could change places is turned by one.
Values other_order(const Node& node, const Values& keys, const Values& reach,
                   const Values& answer) {
  const int64_t axis = node.slice().axis;
  return along_lines(
      {answer, gathered(keys, answer, axis), gathered(reach, answer, axis)}, axis,
      [ties = node.primitive->decision.free_ties](Lines lines, std::span<double> order) {
        std::ranges::copy(lines[0], order.begin());
        for (size_t i = 1; i < order.size(); ++i) {
          const bool is_near =
              std::abs(lines[1][i] - lines[1][i - 1]) < lines[2][i] + lines[2][i - 1];
          if (is_near || (ties && lines[1][i] == lines[1][i - 1]))
            std::swap(order[i - 1], order[i]);
        }
      });
}

Values mixed_order(const Node& node, const UncertainDecision& doubt) {
  const Values keys =
      map([](double key, double r, double n) { return is_finite(r) ? key + (r * n) : key; },
          doubt.margin, doubt.reach, doubt.noise);
  return order_of(node, keys, node.primitive->decision.free_ties ? doubt.noise : keys);
}

// Each element counts those that come before it.
cuda::DeviceArray order_on_device(cuda::Context& context, const Node& node, const DeviceArrays& x) {
  const Shape turn = order_with_last(node.shape.size(), node.slice().axis);
  const cuda::DeviceArray rows = x[0].permuted(turn);
  const int64_t length = rows.shape().back();
  const Shape pairs = joined(rows.shape(), {length});
  Shape across = pairs;
  across.end()[-2] = 1;
  const cuda::DeviceArray places =
      cuda::computed({"T(index)"}, {cuda::constant(context, {length, 1}, 0)});
  const cuda::DeviceArray ranks = cuda::folded(
      {"total + (a == b || (a != a && b != b) ? k < c : (b < a || a != a) == (number == 0))",
       node.number},
      {rows.reshaped(joined(rows.shape(), {1})).expanded(pairs),
       rows.reshaped(across).expanded(pairs), places.expanded(pairs)});
  const cuda::DeviceArray order(context, rows.shape(), context.working);
  cuda::walk_lines(order, std::ssize(node.shape) - 1, {"put(a, T(k))"}, {ranks});
  return order.permuted(inverse_order(turn));
}

Primitive ordering(PrimitiveName name, std::string_view example, bool free_ties) {
  return {.name = name,
          .example = example,
          .family = Family::kDecision,
          .along = kAlongItsLine,
          .type =
              [](const Graph& graph, Node& node) {
                node.shape = graph[node.arguments[0]].shape;
                node.dtype = DType::kI64;
                node.discrete = true;
              },
          .value = sorting_order,
          .derivative = Derivative{},
          .error = no_error,
          .cuda = CudaStep{.run = order_on_device},
          .decision = {first_value, other_order, free_ties, mixed_order}};
}

}  // namespace

Primitives sorting_primitives() {
  return {
      ordering("argsort", "y[argmax(x, 1)] * x[:, 0]", true),
      ordering("stable_argsort", "x * y[argsort(p, stable=True)]", false),
      // Of x, beside its order. It does not jump, but its gradient does.
      {.name = "sort",
       .example = "sort(x, 0) ** 3",
       .family = Family::kCopy,
       .along = kAlongItsLine,
       .type = like_first,
       .value =
           [](const Node& node, const Arrays& x) {
             return gathered(x[0], sorting_order(node, x), node.slice().axis);
           },
       .derivative = Derivative{.rule = gather_rule, .only = 0},
       .error = no_error,
       .cuda = CudaStep{.run = gather_on_device},
       .degree = Degree::kLinear,
       .as_decided = gather_value},
  };
}

}  // namespace opcheck
