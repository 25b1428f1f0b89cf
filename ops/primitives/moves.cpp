// Moving elements. The builder gives the shape.
#include "ops/primitives/parts.h"

namespace opcheck {
namespace {

void moved(const Graph& graph, Node& node) {
  const Shape shape = node.shape;
  promoted(graph, node);
  node.shape = shape;
  if (node.arguments.size() == 1) node.dtype = graph[node.arguments[0]].dtype;
  if (node.is(Family::kView) && !node.is("expand")) node.terms = graph[node.arguments[0]].terms;
}

std::vector<Link> expansion_links(const Graph& graph, const Node& node) {
  const Shape& from = graph[node.arguments[0]].shape;
  std::vector<Link> links;
  links.reserve(from.size());
  for (int axis = 0; axis < std::ssize(from); ++axis)
    links.push_back({axis, {from[axis] == node.shape[axis] ? axis : kNoAxis}});
  return links;
}

// The axes that keep their size and their place among the elements.
std::vector<Link> reshape_links(const Graph& graph, const Node& node) {
  const Shape& from = graph[node.arguments[0]].shape;
  const Shape& to = node.shape;
  std::vector<Link> links;
  for (int a = 0; a < std::ssize(from); ++a) {
    for (int b = 0; b < std::ssize(to); ++b) {
      if (from[a] > 1 && from[a] == to[b] &&
          extent(from, axis_bit(a) - 1) == extent(to, axis_bit(b) - 1))
        links.push_back({b, {a}});
    }
  }
  return links;
}

std::vector<Link> permutation_links(const Graph& /*graph*/, const Node& node) {
  std::vector<Link> links;
  for (const int64_t from : node.order())
    links.push_back({static_cast<int>(links.size()), {static_cast<int>(from)}});
  return links;
}

// `View` serves arrays on the host and on the device alike.
template <class View>
Primitive view(PrimitiveName name, std::string_view example, AlongAxes along, View /*view*/,
               Expr (*rule)(Expr, Expr, size_t)) {
  return {.name = name,
          .example = example,
          .family = Family::kView,
          .along = along,
          .type = moved,
          .value = [](const Node& node, const Arrays& x) { return View()(node, x[0]); },
          .derivative = Derivative{rule},
          .error = no_error,
          .cuda = CudaStep{.run = [](cuda::Context&, const Node& node,
                                     const DeviceArrays& x) { return View()(node, x[0]); }},
          .degree = Degree::kLinear};
}

// Zeros, with each of `parts` put where the node says.
cuda::DeviceArray assembled(cuda::Context& context, const Node& node, const DeviceArrays& parts) {
  cuda::DeviceArray whole = cuda::constant(context, node.shape, 0).copy(context.working);
  Slice place = node.slice();
  for (const cuda::DeviceArray& part : parts) {
    if (node.is("concat")) place.start += std::exchange(place.count, part.shape()[place.axis]);
    cuda::compute_into(whole.sliced(place), {"a"}, {part});
  }
  return whole;
}

Expr concat_rule(Expr y, Expr g, size_t which) {
  const int64_t axis = y.node().slice().axis;
  Slice part{.axis = axis, .count = y.argument(which).size(axis)};
  for (size_t i = 0; i < which; ++i) part.start += y.argument(i).size(axis);
  return slice(g, part);
}

}  // namespace

Primitives move_primitives() {
  return {
      // At the same rank.
      view(
          "expand", "x * y", {expansion_links, true},
          [](const Node& node, const auto& x) { return x.expanded(node.shape); },
          [](Expr y, Expr g, size_t) {
            return sum(g, broadcast_axes(y.argument(0).shape(), y.shape()));
          }),
      view(
          "reshape", "reshape(x * x, 4, 3)", {reshape_links, true},
          [](const Node& node, const auto& x) { return x.reshaped(node.shape); },
          [](Expr y, Expr g, size_t) { return reshape(g, y.argument(0).shape()); }),
      view(
          "permute", "(x * x).T", {permutation_links, true},
          [](const Node& node, const auto& x) { return x.permuted(node.order()); },
          [](Expr y, Expr g, size_t) { return permute(g, inverse_order(y.node().order())); }),
      view(
          "slice", "x[1:, ::-2] ** 3", kAlongItsLine,
          [](const Node& node, const auto& x) { return x.sliced(node.slice()); },
          [](Expr y, Expr g, size_t) { return pad(g, y.node().slice(), y.argument(0).shape()); }),
      // The reverse of a slice: zeros elsewhere.
      {.name = "pad",
       .example = "x[1:, ::-2] ** 3",
       .family = Family::kCopy,
       .along = kAlongItsLine,
       .type = moved,
       .value = [](const Node& node,
                   const Arrays& x) { return padded(x[0], node.slice(), node.shape); },
       .derivative = Derivative{[](Expr y, Expr g, size_t) { return slice(g, y.node().slice()); }},
       .error = no_error,
       .cuda = CudaStep{.run = assembled},
       .degree = Degree::kLinear},
      // Along `slice.axis`.
      {.name = "concat",
       .example = "concat([x, y[None]]) ** 3",
       .family = Family::kCopy,
       .along = kAlongItsLine,
       .type = moved,
       .value = [](const Node& node,
                   const Arrays& x) { return concatenated(x, node.slice().axis); },
       .derivative = Derivative{concat_rule},
       .error = no_error,
       .cuda = CudaStep{.run = assembled},
       .degree = Degree::kLinear},
  };
}

}  // namespace opcheck
