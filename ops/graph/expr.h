// Builds graphs in the notation of maths, with NumPy's broadcasting. Shapes that do not fit throw
// `Error`.
#pragma once

#include <optional>

#include "ops/graph/graph.h"

namespace opcheck {

struct Expr {
  Graph* graph = nullptr;
  int id = -1;

  const Node& node() const { return (*graph)[id]; }
  const Shape& shape() const { return node().shape; }
  int64_t rank() const { return std::ssize(shape()); }
  // A negative axis counts from the end.
  int64_t size(int64_t axis) const { return shape().at(axis < 0 ? axis + rank() : axis); }
  Expr argument(size_t i) const { return {graph, node().arguments[i]}; }
};

Expr input(Graph& graph, int slot, const Shape& shape, DType dtype);
Expr constant(Graph& graph, double value);
Expr iota(Graph& graph, int64_t count);
// The number that fills `x`, if it is a broadcast constant.
std::optional<double> constant_value(Expr x);

// An operand that may be a plain number.
class Operand {
 public:
  Operand(Expr x) : expr_(x) {}      // NOLINT(google-explicit-constructor)
  Operand(double x) : number_(x) {}  // NOLINT(google-explicit-constructor)
  Graph* graph() const { return expr_.graph; }
  Expr in(Graph& graph) const { return expr_.graph != nullptr ? expr_ : constant(graph, number_); }

 private:
  Expr expr_;
  double number_ = 0;
};

// Any primitive that works element by element, on operands broadcast to one shape.
Expr elementwise(Primitive primitive, const std::vector<Operand>& operands);

Expr operator-(Expr x);
Expr operator+(Operand a, Operand b);
Expr operator-(Operand a, Operand b);
Expr operator*(Operand a, Operand b);
Expr operator/(Operand a, Operand b);
Expr chain(Expr cotangent, Operand slope);
Expr power(Expr x, double exponent);
Expr cast(Expr x, DType dtype);

inline Expr exp(Expr x) { return elementwise(Primitive::kExp, {x}); }
inline Expr log(Expr x) { return elementwise(Primitive::kLog, {x}); }
inline Expr erf(Expr x) { return elementwise(Primitive::kErf, {x}); }
inline Expr tanh(Expr x) { return elementwise(Primitive::kTanh, {x}); }
inline Expr sigmoid(Expr x) { return elementwise(Primitive::kSigmoid, {x}); }
inline Expr square(Expr x) { return x * x; }
inline Expr rsqrt(Expr x) { return power(x, -0.5); }

inline Expr less(Operand a, Operand b) { return elementwise(Primitive::kLess, {a, b}); }
inline Expr less_equal(Operand a, Operand b) { return elementwise(Primitive::kLessEqual, {a, b}); }
inline Expr equal(Operand a, Operand b) { return elementwise(Primitive::kEqual, {a, b}); }
inline Expr where(Expr condition, Operand a, Operand b) {
  return elementwise(Primitive::kWhere, {condition, a, b});
}
Expr maximum(Operand a, Operand b);
Expr minimum(Operand a, Operand b);
Expr abs(Expr x);

Expr expand(Expr x, const Shape& shape);
Expr reshape(Expr x, const Shape& shape);
Expr permute(Expr x, const Shape& order);
// Swaps the last two axes, if there are two.
Expr transpose(Expr x);
Expr slice(Expr x, const Slice& part);
Expr scatter(Expr x, const Slice& part, const Shape& shape);
Expr concat(const std::vector<Expr>& parts, int64_t axis);

// Counts a negative axis from the end, and throws if there is no such axis.
int64_t checked_axis(int64_t axis, int64_t rank);

// Reductions keep their axes, at size 1; `squeeze` drops them.
Expr sum(Expr x, Axes axes);
Expr mean(Expr x, Axes axes);
// The sum over `count`, as one step: neither the total nor a term's share is stored.
Expr divided_sum(Expr x, Axes axes, Operand count);
Expr max(Expr x, Axes axes);
// The maximum, to subtract before `exp`: exact and without a gradient. -inf for an empty row.
Expr shift(Expr x, Axes axes);
Expr logsumexp(Expr x, Axes axes);
Expr softmax(Expr x, Axes axes);
Expr log_softmax(Expr x, Axes axes);
Expr squeeze(Expr x, Axes axes);

Expr contract(Expr a, Expr b, const Contraction& how);
// NumPy's matmul: vectors, batches and broadcasting.
Expr matmul(Expr a, Expr b);

}  // namespace opcheck
