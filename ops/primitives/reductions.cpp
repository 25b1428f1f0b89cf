// Many to one. Reductions keep their axes, at size 1.
#include "ops/graph/indexing.h"
#include "ops/primitives/parts.h"
#include "ops/primitives/summation.h"
#include "ops/tensor/indexing.h"

namespace opcheck {
namespace {

void reduced(const Graph& graph, Node& node) {
  like_first(graph, node);
  node.shape = collapsed(node.shape, node.axes());
}

void summed(const Graph& graph, Node& node) {
  reduced(graph, node);
  const Node& x = graph[node.arguments[0]];
  if (!is_float(node.dtype)) node.dtype = DType::kI64;
  if (!node.discrete) node.terms = extent(x.shape, node.axes()) * std::max<int64_t>(x.terms, 1);
}

void contracted(const Graph& graph, Node& node) {
  promoted(graph, node);
  const Shape& a = graph[node.arguments[0]].shape;
  node.shape = node.contraction().result_shape(a, graph[node.arguments[1]].shape);
  node.discrete = !is_float(node.dtype);
  if (node.discrete) node.dtype = DType::kI64;
  if (!node.discrete) node.terms = extent(a, node.contraction().summed());
}

std::vector<Link> sum_links(const Graph& /*graph*/, const Node& node) {
  std::vector<Link> links;
  links.reserve(node.shape.size());
  for (int axis = 0; axis < std::ssize(node.shape); ++axis)
    links.push_back({has_axis(node.axes(), axis) ? kNoAxis : axis, {axis}});
  return links;
}

std::vector<Link> contraction_links(const Graph& /*graph*/, const Node& node) {
  const Contraction& how = node.contraction();
  const auto place = [](const std::string& letters, char letter) {
    const size_t at = letters.find(letter);
    return at == std::string::npos ? kNoAxis : static_cast<int>(at);
  };
  std::vector<Link> links;
  for (const char letter : how.left + how.right) {
    const Link link{place(how.result, letter), {place(how.left, letter), place(how.right, letter)}};
    if (links.size() < how.left.size() || link.arguments[0] == kNoAxis) links.push_back(link);
  }
  return links;
}

Expr contraction_rule(Expr y, Expr g, size_t which) {
  const Contraction& how = y.node().contraction();
  const bool stores_terms = y.node().number != 0;
  return which == 0 ? contract(g, y.argument(1), {how.result, how.right, how.left}, stores_terms)
                    : contract(y.argument(0), g, {how.left, how.result, how.right}, stores_terms);
}

// What each addition loses is carried along, so that a long line is as good as a short one.
Values running_total(const Values& x, int64_t axis) {
  return along_lines({x}, axis, [](Lines lines, std::span<double> totals) {
    double total = 0;
    double lost = 0;
    for (size_t i = 0; i < totals.size(); ++i) {
      const double term = lines[0][i];
      const double next = total + term;
      if (is_finite(next)) lost += (total - (next - (next - total))) + (term - (next - total));
      total = next;
      totals[i] = total + lost;
    }
  });
}

Values largest(const Node& node, const Arrays& x) { return max_over(x[0], node.axes()); }

cuda::DeviceArray largest_on_device(cuda::Context& /*context*/, const Node& node,
                                    const DeviceArrays& x) {
  return max_over(x[0], node.axes());
}

}  // namespace

Primitives reduction_primitives() {
  return {
      {.name = "sum",
       .example = "sum(x ** 3, 0)",
       .family = Family::kSum,
       .along = AlongAxes{sum_links, true},
       .type = summed,
       .value = [](const Node& node, const Arrays& x) { return sum_over(x[0], node.axes()); },
       .derivative =
           Derivative{[](Expr y, Expr g, size_t) { return expand(g, y.argument(0).shape()); }},
       .error = sum_error,
       .cuda = CudaStep{.run = [](cuda::Context&, const Node& node,
                                  const DeviceArrays& x) { return sum_over(x[0], node.axes()); }},
       .degree = Degree::kLinear},
      // The running total along `slice.axis`.
      {.name = "cumsum",
       .example = "cumsum(x ** 3, 1)",
       .family = Family::kSum,
       .along = kAlongItsLine,
       .type =
           [](const Graph& graph, Node& node) {
             like_first(graph, node);
             if (!is_float(node.dtype)) node.dtype = DType::kI64;
           },
       .value = [](const Node& node,
                   const Arrays& x) { return running_total(x[0], node.slice().axis); },
       .derivative = Derivative{[](Expr y, Expr g, size_t) {
         const int64_t axis = y.node().slice().axis;
         return flip(cumsum(flip(g, axis), axis), axis);
       }},
       .error = running_sum_error,
       .cuda = CudaStep{.run =
                            [](cuda::Context& context, const Node& node, const DeviceArrays& x) {
                              cuda::DeviceArray totals(context, node.shape, context.working);
                              cuda::walk_lines(totals, node.slice().axis,
                                               {"put(T(k), (k > 0 ? get(T(k - 1)) : 0) + a)"}, x);
                              return totals;
                            }},
       .degree = Degree::kLinear},
      // A sum of products. `number` is 1 if a kernel may store each product before it adds them.
      {.name = "contract",
       .example = "x @ x.T @ x",
       .family = Family::kSum,
       .along = AlongAxes{contraction_links, true},
       .type = contracted,
       .value = [](const Node& node,
                   const Arrays& x) { return contract(x[0], x[1], node.contraction()); },
       .derivative = Derivative{contraction_rule},
       .error = contraction_error,
       .cuda = CudaStep{.run =
                            [](cuda::Context&, const Node& node, const DeviceArrays& x) {
                              return Stacking(node.contraction(), x[0].shape(), x[1].shape())
                                  .apply(x[0], x[1], cuda::plain_product);
                            }},
       .degree = Degree::kProduct,
       .rounds_operands = true},
      // Of x, beside its argmax_weights.
      {.name = "max",
       .example = "max(x ** 3, -1)",
       .family = Family::kExtremum,
       .along = kAcrossItsAxes,
       .type = reduced,
       .value = largest,
       .derivative =
           Derivative{.rule = [](Expr y, Expr g, size_t) { return g * y.argument(1); }, .only = 0},
       .error = no_error,
       .cuda = CudaStep{.run = largest_on_device},
       .degree = Degree::kLinear,
       .as_decided =
           [](const Node& node, const Arrays& x) {
             const auto weighted = [](double a, double w) { return times(a, w); };
             return sum_over(map(weighted, x[0], x[1]), node.axes());
           }},
      // The maximum, for a caller whose result does not depend on it.
      {.name = "detached_max",
       .example = "softmax(x)",
       .family = Family::kExtremum,
       .along = kAcrossItsAxes,
       .type = reduced,
       .value = largest,
       .derivative = Derivative{},
       .error = no_error,
       .cuda = CudaStep{.run = largest_on_device}},
  };
}

}  // namespace opcheck
