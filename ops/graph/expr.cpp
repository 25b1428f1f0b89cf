#include "ops/graph/expr.h"

#include "ops/support/text.h"

namespace opcheck {
namespace {

using enum Primitive;

Expr make(Graph& graph, Node node) { return {&graph, graph.add(std::move(node))}; }

// A node over `x` that is as discrete as `x`.
Node over(Primitive primitive, Expr x, Shape shape) {
  return {.primitive = primitive,
          .arguments = {x.id},
          .shape = std::move(shape),
          .discrete = x.node().discrete};
}

Expr reduction(Primitive primitive, Expr x, Axes axes) {
  Node node = over(primitive, x, collapsed(x.shape(), axes));
  node.axes = axes;
  return make(*x.graph, node);
}

bool gives_integers(Primitive primitive, const std::vector<Expr>& operands) {
  if (is_decision(primitive)) return true;
  if (!contains(std::array{kNegate, kAdd, kMultiply, kWhere, kStopGradient}, primitive)) {
    return false;
  }
  return std::ranges::all_of(operands, [](Expr x) { return x.node().discrete; });
}

// x + 0 and x * 1 are x: no kernel rounds there.
std::optional<Expr> without_identity(Primitive primitive, const std::vector<Expr>& operands) {
  if (primitive != kAdd && primitive != kMultiply && primitive != kChain) return std::nullopt;
  const double identity = primitive == kAdd ? 0 : 1;
  if (constant_value(operands[1]) == identity) return operands[0];
  if (constant_value(operands[0]) == identity) return operands[1];
  return std::nullopt;
}

Expr with_closed_form(Primitive primitive, Expr value, Expr x, Axes axes) {
  return make(
      *x.graph,
      {.primitive = primitive, .arguments = {value.id, x.id}, .shape = x.shape(), .axes = axes});
}

// A shift that can be subtracted: 0 where the maximum is infinite.
Expr finite_shift(Expr x, Axes axes) {
  const Expr largest = shift(x, axes);
  return where(equal(largest, -kInfinity) + equal(largest, kInfinity), 0.0, largest);
}

}  // namespace

Expr input(Graph& graph, int slot, const Shape& shape, DType dtype) {
  return make(graph, {.primitive = kInput,
                      .shape = shape,
                      .discrete = !is_float(dtype),
                      .number = static_cast<double>(slot),
                      .dtype = dtype});
}

Expr constant(Graph& graph, double value) {
  const bool whole = std::isfinite(value) && value == std::trunc(value);
  return make(graph, {.primitive = kConstant, .discrete = whole, .number = value});
}

Expr iota(Graph& graph, int64_t count) {
  return make(graph, {.primitive = kIota, .shape = {count}, .discrete = true});
}

std::optional<double> constant_value(Expr x) { return x.graph->constant_at(x.id); }

Expr elementwise(Primitive primitive, const std::vector<Operand>& operands) {
  const auto tensor =
      std::ranges::find_if(operands, [](const Operand& x) { return x.graph() != nullptr; });
  ensure(tensor != operands.end(), "elementwise: no operand is a tensor");
  Graph& graph = *tensor->graph();
  Node node{.primitive = primitive};
  std::vector<Expr> expanded;
  for (const Operand& operand : operands) {
    const Expr x = expanded.emplace_back(operand.in(graph));
    const std::optional<Shape> shape = broadcast_shapes(node.shape, x.shape());
    if (!shape) {
      throw Error(cat("the shapes ", shape_text(node.shape), " and ", shape_text(x.shape()),
                      " do not broadcast"));
    }
    node.shape = *shape;
  }
  for (Expr& x : expanded) {
    x = expand(x, node.shape);
    node.arguments.push_back(x.id);
  }
  if (const std::optional<Expr> same = without_identity(primitive, expanded)) return *same;
  node.discrete = gives_integers(primitive, expanded);
  return make(graph, node);
}

Expr operator-(Expr x) {
  if (const std::optional<double> value = constant_value(x)) {
    return expand(constant(*x.graph, -*value), x.shape());
  }
  return x.node().primitive == kNegate ? x.argument(0) : elementwise(kNegate, {x});
}

Expr operator+(Operand a, Operand b) { return elementwise(kAdd, {a, b}); }
Expr operator-(Operand a, Operand b) {
  return a + -b.in(a.graph() != nullptr ? *a.graph() : *b.graph());
}
Expr operator*(Operand a, Operand b) { return elementwise(kMultiply, {a, b}); }

// A kernel may multiply by a constant's rounded reciprocal instead of dividing.
Expr operator/(Operand a, Operand b) {
  const Expr divisor = b.in(a.graph() != nullptr ? *a.graph() : *b.graph());
  if (const std::optional<double> value = constant_value(divisor)) {
    return a * expand(constant(*divisor.graph, 1 / *value), divisor.shape());
  }
  return elementwise(kDivide, {a, divisor});
}

Expr chain(Expr cotangent, Operand slope) { return elementwise(kChain, {cotangent, slope}); }

Expr power(Expr x, double exponent) {
  if (exponent == 0) return expand(constant(*x.graph, 1), x.shape());
  if (exponent == 1) return x;
  if (exponent == 2) return square(x);
  return make(*x.graph,
              {.primitive = kPower, .arguments = {x.id}, .shape = x.shape(), .number = exponent});
}

Expr cast(Expr x, DType dtype) {
  if (dtype == DType::kBool) return 1.0 - equal(x, 0.0);
  if (is_float(dtype)) {
    return make(*x.graph,
                {.primitive = kCast, .arguments = {x.id}, .shape = x.shape(), .dtype = dtype});
  }
  if (x.node().discrete) return x;
  return where(less(x, 0.0), -elementwise(kFloor, {-x}), elementwise(kFloor, {x}));
}

Expr maximum(Operand a, Operand b) { return where(elementwise(kBelow, {a, b}), b, a); }

Expr minimum(Operand a, Operand b) {
  Graph& graph = a.graph() != nullptr ? *a.graph() : *b.graph();
  return -maximum(-a.in(graph), -b.in(graph));
}

Expr abs(Expr x) { return maximum(x, -x); }

Expr expand(Expr x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (broadcast_shapes(x.shape(), shape) != shape) {
    throw Error(cat(shape_text(x.shape()), " does not broadcast to ", shape_text(shape)));
  }
  Shape padded = x.shape();
  padded.insert(padded.begin(), shape.size() - padded.size(), 1);
  x = reshape(x, padded);
  return padded == shape ? x : make(*x.graph, over(kExpand, x, shape));
}

Expr reshape(Expr x, const Shape& shape) {
  if (element_count(shape) != element_count(x.shape())) {
    throw Error(cat(shape_text(x.shape()), " cannot be reshaped to ", shape_text(shape)));
  }
  if (x.node().primitive == kReshape) x = x.argument(0);
  return x.shape() == shape ? x : make(*x.graph, over(kReshape, x, shape));
}

Expr permute(Expr x, const Shape& order) {
  if (!std::ranges::is_permutation(order, identity_order(x.rank()))) {
    throw Error(cat(shape_text(order), " is not an order of the axes of ", shape_text(x.shape())));
  }
  if (std::ranges::is_sorted(order)) return x;
  Node node = over(kPermute, x, {});
  node.order = order;
  for (const int64_t axis : order) node.shape.push_back(x.size(axis));
  return make(*x.graph, node);
}

Expr transpose(Expr x) { return permute(x, matrix_transposition(x.rank())); }

Expr slice(Expr x, const Slice& part) {
  if (part.step == 1 && part.count == x.size(part.axis)) return x;
  Node node = over(kSlice, x, x.shape());
  node.slice = part;
  node.shape[part.axis] = part.count;
  return make(*x.graph, node);
}

Expr scatter(Expr x, const Slice& part, const Shape& shape) {
  Node node = over(kScatter, x, shape);
  node.slice = part;
  return make(*x.graph, node);
}

Expr concat(const std::vector<Expr>& parts, int64_t axis) {
  if (parts.empty()) throw Error("there is nothing to join");
  const Expr first = parts.front();
  axis = checked_axis(axis, first.rank());
  Node node{.primitive = kConcat, .shape = first.shape(), .discrete = true, .slice = {axis}};
  node.shape[axis] = 0;
  for (const Expr part : parts) {
    if (collapsed(part.shape(), axis_bit(axis)) != collapsed(first.shape(), axis_bit(axis))) {
      throw Error(cat(shape_text(first.shape()), " and ", shape_text(part.shape()),
                      " cannot be joined along axis ", axis));
    }
    node.arguments.push_back(part.id);
    node.shape[axis] += part.size(axis);
    node.discrete = node.discrete && part.node().discrete;
  }
  return make(*first.graph, node);
}

int64_t checked_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) {
    throw Error(cat("there is no axis ", axis, " in a tensor of rank ", rank));
  }
  return axis < 0 ? axis + rank : axis;
}

Expr sum(Expr x, Axes axes) { return extent(x.shape(), axes) == 1 ? x : reduction(kSum, x, axes); }

// The factor goes inside the sum, which admits kernels that scale before it and after it.
Expr mean(Expr x, Axes axes) {
  const auto count = static_cast<double>(extent(x.shape(), axes));
  return count == 0 ? sum(x, axes) + kNaN : divided_sum(x, axes, count);
}

Expr divided_sum(Expr x, Axes axes, Operand count) {
  Node shares = (x / count).node();
  shares.fused = extent(x.shape(), axes) != 1;
  return sum(make(*x.graph, shares), axes);
}

Expr max(Expr x, Axes axes) {
  if (extent(x.shape(), axes) == 1) return x;
  const Expr weights = make(
      *x.graph, {.primitive = kLargest, .arguments = {x.id}, .shape = x.shape(), .axes = axes});
  Node node = over(kMax, x, collapsed(x.shape(), axes));
  node.arguments.push_back(weights.id);
  node.axes = axes;
  return make(*x.graph, node);
}

Expr shift(Expr x, Axes axes) { return reduction(kShift, x, axes); }

Expr logsumexp(Expr x, Axes axes) {
  const Expr largest = finite_shift(x, axes);
  return log(sum(exp(x - largest), axes)) + largest;
}

Expr softmax(Expr x, Axes axes) {
  const Expr weights = exp(x - shift(x, axes));
  return with_closed_form(kSoftmax, weights / sum(weights, axes), x, axes);
}

Expr log_softmax(Expr x, Axes axes) {
  const Expr shifted = x - shift(x, axes);
  return with_closed_form(kLogSoftmax, shifted - log(sum(exp(shifted), axes)), x, axes);
}

Expr squeeze(Expr x, Axes axes) {
  Shape shape;
  for (int64_t i = 0; i < x.rank(); ++i) {
    if (!has_axis(axes, i)) shape.push_back(x.size(i));
  }
  return reshape(x, shape);
}

Expr contract(Expr a, Expr b, const Contraction& how) {
  return make(*a.graph, {.primitive = kContract,
                         .arguments = {a.id, b.id},
                         .shape = how.result_shape(a.shape(), b.shape()),
                         .contraction = how});
}

Expr matmul(Expr a, Expr b) {
  const auto refuse = [&](const char* why) {
    return Error(
        cat(shape_text(a.shape()), " cannot be multiplied by ", shape_text(b.shape()), ": ", why));
  };
  if (a.rank() == 0 || b.rank() == 0) throw refuse("a scalar is not a matrix");
  const Expr left = a.rank() == 1 ? reshape(a, {1, a.size(0)}) : a;
  const Expr right = b.rank() == 1 ? reshape(b, {b.size(0), 1}) : b;
  if (left.size(-1) != right.size(-2)) throw refuse("the inner sizes differ");
  const auto batch_of = [](Expr x) { return Shape(x.shape().begin(), x.shape().end() - 2); };
  const std::optional<Shape> batch = broadcast_shapes(batch_of(left), batch_of(right));
  if (!batch) throw refuse("the batch axes do not broadcast");
  const auto batched = [&](Expr x) { return expand(x, joined(*batch, {x.size(-2), x.size(-1)})); };
  const size_t rank = batch->size() + 2;
  return squeeze(
      contract(batched(left), batched(right), matrix_contraction(rank)),
      (a.rank() == 1 ? axis_bit(rank - 2) : 0) | (b.rank() == 1 ? axis_bit(rank - 1) : 0));
}

}  // namespace opcheck
