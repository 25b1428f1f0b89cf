// Reading and writing at places that the data gives, along `slice.axis`. See ops/tensor/indexing.h.
#include "ops/tensor/indexing.h"

#include "ops/graph/indexing.h"
#include "ops/primitives/parts.h"
#include "ops/primitives/summation.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

// A sample may stray out of the axis. The exact value may not.
Values place_in_axis(const Node& node, const Arrays& x) {
  return map(
      [size = node.number](double i) {
        return i >= size ? size - 1 : (i >= -size ? i + (i < 0 ? size : 0) : 0);
      },
      x[0]);
}

void require_in_axis(const Node& node, const Arrays& x) {
  for_each(
      [size = node.number](double i) {
        if (i >= -size && i < size) return;
        throw UnfitData(cat("the index ", number_text(i), " is out of range for ",
                            number_text(size), " elements."));
      },
      x[0].front(x[0].repeated_axes()));
}

void scatter_type(const Graph& graph, Node& node) {
  Node terms{.arguments = {node.arguments[0], node.arguments[2]}};
  promoted(graph, terms);
  node.shape = terms.shape;
  node.dtype = terms.dtype;
  node.discrete = terms.discrete;
}

// One thread takes the values of a line in turn, so the order of adding is fixed.
cuda::DeviceArray scattered_on_device(const Node& node, const DeviceArrays& x, const char* text) {
  cuda::DeviceArray whole = x[0].copy(x[0].context().working);
  cuda::walk_lines(whole, node.slice().axis, {text}, {x[1], x[2]});
  return whole;
}

}  // namespace

Values gather_value(const Node& node, const Arrays& x) {
  return gathered(x[0], x[1], node.slice().axis);
}

Expr gather_rule(Expr y, Expr g, size_t /*which*/) {
  const Expr zeros = expand(constant(*y.graph, 0), y.argument(0).shape());
  return scatter_add(zeros, y.argument(1), g, y.node().slice().axis);
}

cuda::DeviceArray gather_on_device(cuda::Context& /*context*/, const Node& node,
                                   const DeviceArrays& x) {
  return cuda::gathered(x[0], x[1], node.slice().axis);
}

Primitives indexing_primitives() {
  return {
      // A place in an axis of `number` elements. A negative one counts from the end.
      {.name = "index",
       .example = "x * y[p - 2]",
       .family = Family::kArithmetic,
       .along = kEachElement,
       .type =
           [](const Graph& graph, Node& node) {
             like_first(graph, node);
             node.dtype = DType::kI64;
           },
       .value = place_in_axis,
       .derivative = Derivative{},
       .error = no_error,
       .cuda = CudaStep{"a >= number ? number - 1 : a < -number ? 0 : a < 0 ? a + number : a"},
       .validate = require_in_axis},
      // Of x, at an index.
      {.name = "gather",
       .example = "take_along_axis(x, p, 1) ** 3",
       .family = Family::kCopy,
       .along = kAlongItsLine,
       .type =
           [](const Graph& graph, Node& node) {
             like_first(graph, node);
             node.shape = graph[node.arguments[1]].shape;
           },
       .value = gather_value,
       .derivative = Derivative{.rule = gather_rule, .only = 0},
       .error = no_error,
       .cuda = CudaStep{.run = gather_on_device},
       .degree = Degree::kLinear},
      // Onto a base, at an index, of values.
      {.name = "scatter_add",
       .example = "scatter_add(x, 1, p, x * y) ** 2",
       .family = Family::kSum,
       .along = kAlongItsLine,
       .type = scatter_type,
       .value =
           [](const Node& node, const Arrays& x) {
             return scattered(x[0], x[1], x[2], node.slice().axis,
                              [](double a, double b) { return a + b; });
           },
       .derivative = Derivative{.rule =
                                    [](Expr y, Expr g, size_t which) {
                                      return which == 0
                                                 ? g
                                                 : gather(g, y.argument(1), y.node().slice().axis);
                                    },
                                .but = 1},
       .error = scatter_error,
       .cuda = CudaStep{.run =
                            [](cuda::Context&, const Node& node, const DeviceArrays& x) {
                              return scattered_on_device(node, x, "put(a, get(a) + b)");
                            }},
       .degree = Degree::kLinear},
      // The same with the maximum, and without a gradient.
      {.name = "scatter_max",
       .example = "scatter(x, 1, p, x * y) ** 2",
       .family = Family::kExtremum,
       .along = kAlongItsLine,
       .type = scatter_type,
       .value =
           [](const Node& node, const Arrays& x) {
             return scattered(x[0], x[1], x[2], node.slice().axis,
                              [](double a, double b) { return a > b || std::isnan(a) ? a : b; });
           },
       .derivative = Derivative{},
       .error = no_error,
       .cuda = CudaStep{.run =
                            [](cuda::Context&, const Node& node, const DeviceArrays& x) {
                              return scattered_on_device(
                                  node, x, "put(a, get(a) > b || get(a) != get(a) ? get(a) : b)");
                            }}},
  };
}

}  // namespace opcheck
