// Builds graphs in the notation of maths, with NumPy's broadcasting. Shapes that do not fit throw
// `Error`.
#pragma once

#include <optional>

#include "ops/graph/graph.h"
#include "ops/tensor/quantise.h"

namespace opcheck {

struct Expr {
  Graph* graph = nullptr;
  int id = -1;
  // Of an op's input or result: its last axis holds the parts of complex numbers.
  bool is_complex = false;

  const Node& node() const { return (*graph)[id]; }
  const Shape& shape() const { return node().shape; }
  int64_t rank() const { return std::ssize(shape()); }
  // A negative axis counts from the end.
  int64_t size(int64_t axis) const { return shape().at(axis < 0 ? axis + rank() : axis); }
  Expr argument(size_t i) const { return {graph, node().arguments[i]}; }
};

Expr input(Graph& graph, int slot, const Shape& shape, DType dtype);
// An integer if it is whole, and else a float, unless `dtype` says.
Expr constant(Graph& graph, double value, std::optional<DType> dtype = {});
inline Expr make(Graph& graph, Node node) { return {&graph, graph.add(std::move(node))}; }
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

// The type of a step on these nodes. As in NumPy, a plain number takes the tensor's type if it can.
DType promoted_dtype(const Graph& graph, std::span<const int> operands);

// Any primitive that works element by element, on operands broadcast to one shape.
Expr elementwise(PrimitiveName primitive, const std::vector<Operand>& operands, double number = 0);

Expr operator-(Expr x);
Expr operator+(Operand a, Operand b);
Expr operator-(Operand a, Operand b);
Expr operator*(Operand a, Operand b);
Expr operator/(Operand a, Operand b);
// One link of the chain rule. Where the cotangent is 0, so is the result, whatever the slope.
Expr chain(Expr cotangent, Operand slope);
Expr power(Expr x, double exponent);
// Admits the rounding to a float type, and performs the conversion to any other.
Expr cast(Expr x, DType dtype);
// Performs the rounding. To a float type, the gradient passes as it is; integers have none.
Expr round_to(Expr x, const Quantiser& how);
// The value of `y`, with the gradient of `x`.
Expr straight_through(Expr x, Expr y);
// The same bits as another dtype. The last axis grows or shrinks, as in NumPy's `view`.
Expr bitcast(Expr x, DType dtype);
Expr trunc(Expr x);
// `x`, from a kernel that has rounded numbers of this size on the way to it.
Expr with_roundings_of(Expr x, Expr size);
// `x`, as a value that a kernel may have recorded under this name. Its gradient is "d" + label.
Expr recorded(Expr x, const std::string& label);

inline Expr exp(Expr x) { return elementwise("exp", {x}); }
inline Expr log(Expr x) { return elementwise("log", {x}); }
inline Expr erf(Expr x) { return elementwise("erf", {x}); }
inline Expr tanh(Expr x) { return elementwise("tanh", {x}); }
inline Expr sigmoid(Expr x) { return elementwise("sigmoid", {x}); }
inline Expr square(Expr x) { return x * x; }
inline Expr rsqrt(Expr x) { return power(x, -0.5); }

inline Expr less(Operand a, Operand b) { return elementwise("less", {a, b}); }
inline Expr less_equal(Operand a, Operand b) { return elementwise("less_equal", {a, b}); }
inline Expr equal(Operand a, Operand b) { return elementwise("equal", {a, b}); }
inline Expr where(Expr condition, Operand a, Operand b) {
  return elementwise("where", {condition, a, b});
}
Expr maximum(Operand a, Operand b);
Expr minimum(Operand a, Operand b);
Expr abs(Expr x);

Expr expand(Expr x, const Shape& shape);
Expr reshape(Expr x, const Shape& shape);
inline Expr flattened(Expr x) { return reshape(x, {element_count(x.shape())}); }
Expr permute(Expr x, const Shape& order);
// Swaps the last two axes, if there are two.
Expr transpose(Expr x);
Expr slice(Expr x, const Slice& part);
Expr pad(Expr x, const Slice& part, const Shape& shape);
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
Expr detached_max(Expr x, Axes axes);
// The same, but 0 where it is infinite.
Expr finite_max(Expr x, Axes axes);
Expr logsumexp(Expr x, Axes axes);
Expr softmax(Expr x, Axes axes);
// The softmax of `shifted`, given its exponentials and their sum.
Expr softmax(Expr shifted, Expr weights, Expr total, Axes axes);
Expr log_softmax(Expr x, Axes axes);
Expr squeeze(Expr x, Axes axes);

// With `stores_terms`, a kernel may round each product before it adds them.
Expr contract(Expr a, Expr b, const Contraction& how, bool stores_terms = false);
// NumPy's matmul: vectors, batches and broadcasting.
Expr matmul(Expr a, Expr b);

}  // namespace opcheck
