#include "ops/graph/derivative.h"

#include <numbers>

namespace opcheck {
namespace {

using enum Primitive;

// The gradient of y = f(x), given y's cotangent g.
Expr function_rule(Expr y, Expr g) {
  const Expr x = y.argument(0);
  const double exponent = y.node().number;
  switch (y.node().primitive) {
    case kExp: return chain(g, y);
    case kExpm1: return chain(g, y + 1.0);
    case kLog: return chain(g, 1.0 / x);
    case kLog1p: return chain(g, 1.0 / (x + 1.0));
    case kSin: return chain(g, elementwise(kCos, {x}));
    case kCos: return -chain(g, elementwise(kSin, {x}));
    case kErf: return chain(g, 2 * std::numbers::inv_sqrtpi * exp(-square(x)));
    case kTanh:
    case kTanhFactor: return chain(g, elementwise(kTanhSlope, {x}));
    case kTanhSlope: return chain(g, -2.0 * y * elementwise(kTanhFactor, {x}));
    case kSigmoid: return chain(g, elementwise(kSigmoidSlope, {x}));
    case kSoftplus: return chain(g, sigmoid(x));
    case kSigmoidSlope: return -chain(g, y * elementwise(kTanhFactor, {0.5 * x}));
    case kPower: return chain(g, exponent * power(x, exponent - 1));
    default: throw std::logic_error("not a function of one element");
  }
}

Expr move_rule(Expr y, Expr g, size_t which) {
  const Node& node = y.node();
  const Expr x = y.argument(which);
  switch (node.primitive) {
    case kExpand: {
      Axes grown = 0;
      for (int64_t i = 0; i < x.rank(); ++i) grown |= x.size(i) != y.size(i) ? axis_bit(i) : 0;
      return sum(g, grown);
    }
    case kReshape: return reshape(g, x.shape());
    case kPermute: return permute(g, inverse_order(node.order));
    case kSlice: return scatter(g, node.slice, x.shape());
    case kScatter: return slice(g, node.slice);
    default: {
      Slice part{.axis = node.slice.axis, .count = x.size(node.slice.axis)};
      for (size_t i = 0; i < which; ++i) part.start += y.argument(i).size(part.axis);
      return slice(g, part);
    }
  }
}

// Whether a gradient flows from a node to its argument number `which`.
bool passes_gradient(const Node& node, size_t which) {
  if (node.discrete || is_decision(node.primitive)) return false;
  switch (node.primitive) {
    case kStopGradient:
    case kShift: return false;
    case kSoftmax:
    case kLogSoftmax: return which == 1;
    case kWhere: return which != 0;
    case kMax: return which == 0;
    default: return true;
  }
}

// The gradient of y's argument number `which`, given y's cotangent g.
Expr rule(Expr y, Expr g, size_t which) {
  const Node& node = y.node();
  if (is_function(node.primitive)) return function_rule(y, g);
  if (is_move(node.primitive)) return move_rule(y, g, which);
  const Contraction& how = node.contraction;
  switch (node.primitive) {
    case kNegate: return -g;
    case kAdd: return g;
    case kCast: return cast(g, node.dtype);
    case kMultiply:
    case kChain: return chain(g, y.argument(1 - which));
    // In terms of the quotient, so that no power of the divisor leaves a narrow format's range.
    case kDivide: return which == 0 ? g / y.argument(1) : -chain(g / y.argument(1), y);
    case kWhere: return which == 1 ? where(y.argument(0), g, 0.0) : where(y.argument(0), 0.0, g);
    case kSoftmax: return y * (g - sum(g * y, node.axes));
    case kLogSoftmax: return g - exp(y) * sum(g, node.axes);
    case kSum: return expand(g, y.argument(0).shape());
    case kMax: return g * y.argument(1);
    case kContract:
      return which == 0 ? contract(g, y.argument(1), {how.result, how.right, how.left})
                        : contract(y.argument(0), g, {how.left, how.result, how.right});
    default: throw std::logic_error("a primitive has no derivative rule");
  }
}

}  // namespace

std::vector<Expr> pull_back(const std::vector<std::pair<Expr, Expr>>& seeds,
                            const std::vector<Expr>& inputs) {
  if (inputs.empty()) return {};
  Graph& graph = *inputs.front().graph;
  const int count = graph.size();
  std::vector<bool> reaches_input(count);
  for (const Expr x : inputs) reaches_input[x.id] = true;
  const auto flows = [&](int id, size_t which) {
    return passes_gradient(graph[id], which) && reaches_input[graph[id].arguments[which]];
  };
  for (int id = 0; id < count; ++id) {
    for (size_t i = 0; i < graph[id].arguments.size(); ++i) {
      if (flows(id, i)) reaches_input[id] = true;
    }
  }

  std::vector<std::optional<Expr>> gradients(count);
  const auto add = [&](int id, Expr g) { gradients[id] = gradients[id] ? *gradients[id] + g : g; };
  for (const auto& [output, cotangent] : seeds) add(output.id, cotangent);
  for (int id = count; id-- > 0;) {
    const std::optional<Expr> g = gradients[id];
    for (size_t i = 0; g && i < graph[id].arguments.size(); ++i) {
      if (flows(id, i)) add(graph[id].arguments[i], rule({&graph, id}, *g, i));
    }
  }
  std::vector<Expr> result;
  result.reserve(inputs.size());
  for (const Expr x : inputs) {
    result.push_back(gradients[x.id].value_or(expand(constant(graph, 0), x.shape())));
  }
  return result;
}

}  // namespace opcheck
