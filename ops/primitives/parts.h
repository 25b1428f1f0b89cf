// What the records share. Each file of this folder gives a table of them.
#pragma once

#include "ops/graph/expr.h"
#include "ops/implementations/cuda/device_array.h"
#include "ops/primitives/error_sizes.h"

namespace opcheck {

using Primitives = std::vector<Primitive>;
using DeviceArrays = std::vector<cuda::DeviceArray>;

Primitives leaf_primitives();
Primitives function_primitives();
Primitives arithmetic_primitives();
Primitives integer_primitives();
Primitives decision_primitives();
Primitives move_primitives();
Primitives reduction_primitives();
Primitives indexing_primitives();
Primitives sorting_primitives();
Primitives convolution_primitives();
Primitives special_primitives();
Primitives transform_primitives();
Primitives linear_algebra_primitives();
Primitives random_primitives();

// Type rules.
// The builder has said it all.
inline void as_given(const Graph& /*graph*/, Node& /*node*/) {}
// The shape and the type of the first argument.
void like_first(const Graph& graph, Node& node);
// The shape of the arguments and the type that they promote to: whole numbers if all of them are.
void promoted(const Graph& graph, Node& node);
// The same, but a float whatever they are.
void promoted_to_float(const Graph& graph, Node& node);

// Behaviour along axes.
// The axes that the node has in common with all its arguments, but for these.
std::vector<Link> links_except(const Graph& graph, const Node& node, Axes mixed);
inline constexpr AlongAxes kEachElement{
    [](const Graph& graph, const Node& node) { return links_except(graph, node, 0); }, true};
// It mixes the elements along its `axes()`, in whatever order they come.
inline constexpr AlongAxes kAcrossItsAxes{
    [](const Graph& graph, const Node& node) { return links_except(graph, node, node.axes()); },
    true};
// It goes by the positions along `slice().axis`.
inline constexpr AlongAxes kAlongItsLine{[](const Graph& graph, const Node& node) {
                                           return links_except(graph, node,
                                                               axis_bit(node.slice().axis));
                                         },
                                         false};
inline constexpr AlongAxes kByPosition{kEachElement.links, false};

inline Values first_value(const Node& /*node*/, const Arrays& x) { return x[0]; }
inline cuda::DeviceArray first_on_device(cuda::Context& /*context*/, const Node& /*node*/,
                                         const DeviceArrays& x) {
  return x[0];
}

// The `cuda` implementation declines an op that has such a step.
inline constexpr CudaStep kNotOnDevice{};

// For a decision that flips only where a sample's own arguments flip it.
inline Values same_answer(const Node& /*node*/, const Values& /*margin*/, const Values& /*reach*/,
                          const Values& answer) {
  return answer;
}

inline Expr same_gradient(Expr /*y*/, Expr g, size_t /*which*/) { return g; }

// Of the first argument at the second, along `slice.axis`.
Values gather_value(const Node& node, const Arrays& x);
Expr gather_rule(Expr y, Expr g, size_t which);
cuda::DeviceArray gather_on_device(cuda::Context& context, const Node& node, const DeviceArrays& x);

inline OwnError no_error(const Step& /*step*/) { return {}; }
// One rounding of the result. A fused step keeps the range of the type that it is computed in.
OwnError one_rounding(const Step& step);
// That, and a random error of this size.
OwnError rounding_and(const Step& step, Values random);

}  // namespace opcheck
