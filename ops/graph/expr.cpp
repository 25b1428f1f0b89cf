#include "ops/graph/expr.h"

#include "ops/support/text.h"

namespace opcheck {
namespace {

Node over(PrimitiveName primitive, Expr x, Shape shape = {}) {
  return {.primitive = &primitive_named(primitive), .arguments = {x.id}, .shape = std::move(shape)};
}

Expr along(PrimitiveName primitive, const std::vector<Expr>& arguments, Axes axes) {
  Node node{.primitive = &primitive_named(primitive), .parameter = axes};
  for (const Expr x : arguments) node.arguments.push_back(x.id);
  return make(*arguments[0].graph, node);
}

Expr as_dtype(PrimitiveName primitive, Expr x, DType dtype) {
  Node node = over(primitive, x);
  node.dtype = dtype;
  return make(*x.graph, node);
}

std::vector<Expr> broadcast(const std::vector<Operand>& operands) {
  const auto tensor =
      std::ranges::find_if(operands, [](const Operand& x) { return x.graph() != nullptr; });
  ensure(tensor != operands.end(), "broadcast: no operand is a tensor");
  Shape shape;
  std::vector<Expr> all;
  for (const Operand& operand : operands) {
    const Expr x = all.emplace_back(operand.in(*tensor->graph()));
    const std::optional<Shape> both = broadcast_shapes(shape, x.shape());
    if (!both) {
      throw Error(cat("the shapes ", shape_text(shape), " and ", shape_text(x.shape()),
                      " do not broadcast"));
    }
    shape = *both;
  }
  const std::vector<int> ids = collect(all, &Expr::id);
  Graph& graph = *tensor->graph();
  const DType dtype = graph.has_step_dtypes ? promoted_dtype(graph, ids) : DType::kF64;
  for (Expr& x : all) {
    // A kernel may hold a constant in the type of the step that uses it.
    const std::optional<double> value =
        is_float(dtype) && dtype != DType::kF64 ? constant_value(x) : std::nullopt;
    x = expand(value && !x.node().discrete ? constant(graph, *value, dtype) : x, shape);
  }
  return all;
}

// x + 0 and x * 1 are x: no kernel rounds there. For whole numbers they may change the type.
std::optional<Expr> without_identity(const std::vector<Expr>& x, double identity) {
  for (const size_t i : {1, 0}) {
    const Expr other = x[1 - i];
    if (constant_value(x[i]) == identity &&
        (is_float(other.node().dtype) ||
         other.node().dtype == promoted_dtype(*other.graph, std::array{x[0].id, x[1].id})))
      return other;
  }
  return std::nullopt;
}

bool are_integers(const std::vector<Expr>& operands) {
  return std::ranges::none_of(operands, [](Expr x) { return is_float(x.node().dtype); });
}

}  // namespace

Expr input(Graph& graph, int slot, const Shape& shape, DType dtype) {
  return make(graph, {.primitive = &primitive_named("input"),
                      .shape = shape,
                      .dtype = dtype,
                      .discrete = !is_float(dtype),
                      .number = static_cast<double>(slot)});
}

Expr constant(Graph& graph, double value, std::optional<DType> dtype) {
  const bool whole = is_finite(value) && value == std::trunc(value);
  const DType wanted = dtype.value_or(DType::kI64);
  const bool fits = is_float(wanted) || (whole && std::abs(value) < 0x1p63);
  return make(graph, {.primitive = &primitive_named("constant"),
                      .dtype = fits ? wanted : DType::kF64,
                      .discrete = whole,
                      .number = value});
}

Expr iota(Graph& graph, int64_t count) {
  return make(graph, {.primitive = &primitive_named("iota"),
                      .shape = {count},
                      .dtype = DType::kI64,
                      .discrete = true});
}

std::optional<double> constant_value(Expr x) { return x.graph->constant_at(x.id); }

DType promoted_dtype(const Graph& graph, std::span<const int> operands) {
  const auto kind = [](DType dtype) {
    return is_float(dtype) ? 2 : (dtype == DType::kBool ? 0 : 1);
  };
  const auto wider = [&](DType a, DType b) {
    if (kind(a) != kind(b)) return kind(a) > kind(b) ? a : b;
    if (byte_size(a) != byte_size(b)) return byte_size(a) > byte_size(b) ? a : b;
    if (a != b && is_integer(a) && is_packed(a) && is_packed(b)) return DType::kI8;
    if (a == b) return a;
    return is_float(a) ? DType::kF32 : DType::kI16;
  };
  DType tensors = DType::kBool;
  DType numbers = DType::kBool;
  double size = 0;
  for (const int id : operands) {
    const std::optional<double> number = graph.constant_at(id);
    (number ? numbers : tensors) = wider(number ? numbers : tensors, graph[id].dtype);
    if (number) size = std::max(size, *number < 0 ? -*number - 1 : *number);
  }
  // A negative number wraps a type without a sign, since that is how it is subtracted.
  const bool fits =
      size <
      (is_integer(tensors) && byte_size(tensors) < 4 ? range_of(tensors).second + 1 : 0x1p31);
  if (is_float(tensors) || (kind(tensors) >= kind(numbers) && fits)) return tensors;
  return is_float(numbers) && tensors != DType::kBool ? DType::kF32 : numbers;
}

Expr elementwise(PrimitiveName primitive, const std::vector<Operand>& operands, double number) {
  const std::vector<Expr> all = broadcast(operands);
  Node node{.primitive = &primitive_named(primitive), .number = number};
  for (const Expr x : all) node.arguments.push_back(x.id);
  return make(*all[0].graph, node);
}

Expr operator-(Expr x) {
  if (const std::optional<double> value = constant_value(x)) {
    const DType dtype = is_float(x.node().dtype) ? DType::kF64 : DType::kI64;
    return expand(constant(*x.graph, -*value, dtype), x.shape());
  }
  if (are_integers({x})) return x * -1.0;
  return x.node().is("negate") ? x.argument(0) : elementwise("negate", {x});
}

Expr operator+(Operand a, Operand b) {
  const std::vector<Expr> x = broadcast({a, b});
  if (const std::optional<Expr> same = without_identity(x, 0)) return *same;
  if (are_integers(x)) return elementwise("integer_add", {x[0], x[1]});
  const bool adds_on = std::ranges::any_of(x, [](Expr each) { return each.node().is_addition(); });
  if (!adds_on && x[0].node().terms + x[1].node().terms == 0)
    return elementwise("add", {x[0], x[1]});
  return elementwise("accumulate", {x[0], x[1]}, adds_on ? 1 : 0);
}

Expr operator-(Operand a, Operand b) {
  return a + -b.in(a.graph() != nullptr ? *a.graph() : *b.graph());
}

Expr operator*(Operand a, Operand b) {
  const std::vector<Expr> x = broadcast({a, b});
  if (const std::optional<Expr> same = without_identity(x, 1)) return *same;
  return elementwise(are_integers(x) ? PrimitiveName("integer_multiply") : "multiply",
                     {x[0], x[1]});
}

// A kernel may multiply by a constant's rounded reciprocal instead of dividing.
Expr operator/(Operand a, Operand b) {
  const Expr divisor = b.in(a.graph() != nullptr ? *a.graph() : *b.graph());
  if (const std::optional<double> value = constant_value(divisor)) {
    return a * expand(constant(*divisor.graph, 1 / *value, DType::kF64), divisor.shape());
  }
  return elementwise("divide", {a, divisor});
}

Expr chain(Expr cotangent, Operand slope) {
  const std::vector<Expr> x = broadcast({cotangent, slope});
  if (const std::optional<Expr> same = without_identity(x, 1)) return *same;
  return elementwise("multiply_no_nan", {x[0], x[1]});
}

Expr power(Expr x, double exponent) {
  if (exponent == 0) return expand(constant(*x.graph, 1), x.shape());
  if (exponent == 1) return x;
  return exponent == 2 ? square(x) : elementwise("power", {x}, exponent);
}

Expr cast(Expr x, DType dtype) {
  if (dtype == DType::kBool) return x.node().dtype == dtype ? x : equal(equal(x, 0.0), 0.0);
  if (x.graph->has_step_dtypes && x.node().dtype == dtype && !constant_value(x)) return x;
  return is_float(dtype) ? as_dtype("cast", x, dtype) : as_dtype("to_integer", trunc(x), dtype);
}

static Expr performed(Expr x, const Quantiser& how) {
  Node node = over("round_to", x);
  node.dtype = how.dtype;
  node.number = how.number();
  return make(*x.graph, node);
}

Expr round_to(Expr x, const Quantiser& how) {
  if (how.dtype == DType::kBool) throw Error("round_to takes a float or an integer type");
  if (!is_float(how.dtype)) return performed(x, how);
  return elementwise("straight_through", {x, elementwise("stop_gradient", {x}), performed(x, how)});
}

Expr straight_through(Expr x, Expr y) {
  return elementwise("straight_through",
                     {x, elementwise("stop_gradient", {x}), elementwise("stop_gradient", {y})});
}

Expr bitcast(Expr x, DType dtype) {
  // A rounding keeps the type of its argument, and so does a rearrangement of it.
  const Node& source = (*x.graph)[x.graph->behind_views(x.id)];
  const bool is_rounding = source.is("straight_through") && source.on_grid;
  const DType from = is_rounding ? (*x.graph)[source.arguments[2]].dtype : x.node().dtype;
  if (dtype == DType::kBool || from == DType::kBool) throw Error("booleans have no bits to view");
  const auto stored_bits = [](DType each) { return is_packed(each) ? 4 : 8 * byte_size(each); };
  const int64_t bits = (x.rank() > 0 ? x.size(-1) : 1) * stored_bits(from);
  if (x.rank() > 0 ? bits % stored_bits(dtype) != 0 : bits != stored_bits(dtype)) {
    throw Error(cat("a row of ", dtype_name(from), " ", shape_text(x.shape()), " has ", bits,
                    " bits, which are no whole number of ", dtype_name(dtype)));
  }
  const bool is_exact = x.node().on_grid || source.is("input");
  Node node = over("bitcast", is_exact ? x : performed(x, {from}), x.shape());
  if (x.rank() > 0) node.shape.back() = bits / stored_bits(dtype);
  node.dtype = dtype;
  node.number = static_cast<double>(from);
  return make(*x.graph, node);
}

Expr trunc(Expr x) {
  if (x.node().discrete) return x;
  return where(less(x, 0.0), -elementwise("floor", {-x}), elementwise("floor", {x}));
}

Expr with_roundings_of(Expr x, Expr size) { return elementwise("rounded_on_the_way", {x, size}); }

Expr recorded(Expr x, const std::string& label) {
  Node node = over("recorded", x);
  node.parameter = label;
  return make(*x.graph, node);
}

Expr maximum(Operand a, Operand b) {
  return elementwise("maximum", {a, b, elementwise("second_is_larger", {a, b})});
}

Expr minimum(Operand a, Operand b) {
  const std::vector<Expr> x = broadcast({a, b});
  return are_integers(x) ? where(less(a, b), a, b) : -maximum(-x[0], -x[1]);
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
  return padded == shape ? x : make(*x.graph, over("expand", x, shape));
}

Expr reshape(Expr x, const Shape& shape) {
  if (element_count(shape) != element_count(x.shape())) {
    throw Error(cat(shape_text(x.shape()), " cannot be reshaped to ", shape_text(shape)));
  }
  if (x.node().is("reshape")) x = x.argument(0);
  return x.shape() == shape ? x : make(*x.graph, over("reshape", x, shape));
}

Expr permute(Expr x, const Shape& order) {
  if (!std::ranges::is_permutation(order, identity_order(x.rank()))) {
    throw Error(cat(shape_text(order), " is not an order of the axes of ", shape_text(x.shape())));
  }
  if (std::ranges::is_sorted(order)) return x;
  Node node = over("permute", x);
  node.parameter = order;
  for (const int64_t axis : order) node.shape.push_back(x.size(axis));
  return make(*x.graph, node);
}

Expr transpose(Expr x) { return permute(x, matrix_transposition(x.rank())); }

Expr slice(Expr x, const Slice& part) {
  if (part.step == 1 && part.count == x.size(part.axis)) return x;
  Node node = over("slice", x, x.shape());
  node.parameter = part;
  node.shape[part.axis] = part.count;
  return make(*x.graph, node);
}

Expr pad(Expr x, const Slice& part, const Shape& shape) {
  Node node = over("pad", x, shape);
  node.parameter = part;
  return make(*x.graph, node);
}

Expr concat(const std::vector<Expr>& parts, int64_t axis) {
  if (parts.empty()) throw Error("there is nothing to join");
  const Expr first = parts.front();
  axis = checked_axis(axis, first.rank());
  Node node{
      .primitive = &primitive_named("concat"), .shape = first.shape(), .parameter = Slice{axis}};
  node.shape[axis] = 0;
  for (const Expr part : parts) {
    if (collapsed(part.shape(), axis_bit(axis)) != collapsed(first.shape(), axis_bit(axis))) {
      throw Error(cat(shape_text(first.shape()), " and ", shape_text(part.shape()),
                      " cannot be joined along axis ", axis));
    }
    node.arguments.push_back(part.id);
    node.shape[axis] += part.size(axis);
  }
  return make(*first.graph, node);
}

int64_t checked_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) {
    throw Error(cat("there is no axis ", axis, " in a tensor of rank ", rank));
  }
  return axis < 0 ? axis + rank : axis;
}

Expr sum(Expr x, Axes axes) { return extent(x.shape(), axes) == 1 ? x : along("sum", {x}, axes); }

Expr mean(Expr x, Axes axes) {
  const auto count = static_cast<double>(extent(x.shape(), axes));
  return count == 0 ? sum(x, axes) + kNaN : sum(x, axes) / count;
}

Expr divided_sum(Expr x, Axes axes, Operand count) {
  Node shares = (x / count).node();
  shares.fused = extent(x.shape(), axes) != 1;
  return sum(make(*x.graph, shares), axes);
}

Expr max(Expr x, Axes axes) {
  if (extent(x.shape(), axes) == 1) return x;
  return along("max", {x, along("argmax_weights", {x}, axes)}, axes);
}

Expr detached_max(Expr x, Axes axes) { return along("detached_max", {x}, axes); }

Expr finite_max(Expr x, Axes axes) {
  const Expr largest = detached_max(x, axes);
  return where(equal(largest, -kInfinity) + equal(largest, kInfinity), 0.0, largest);
}

Expr logsumexp(Expr x, Axes axes) {
  const Expr largest = finite_max(x, axes);
  return log(sum(exp(x - largest), axes)) + largest;
}

Expr softmax(Expr shifted, Expr weights, Expr total, Axes axes) {
  return along("softmax", {weights / total, shifted}, axes);
}

Expr softmax(Expr x, Axes axes) {
  const Expr shifted = x - detached_max(x, axes);
  return softmax(shifted, exp(shifted), sum(exp(shifted), axes), axes);
}

Expr log_softmax(Expr x, Axes axes) {
  const Expr shifted = x - detached_max(x, axes);
  return along("log_softmax", {shifted - log(sum(exp(shifted), axes)), shifted}, axes);
}

Expr squeeze(Expr x, Axes axes) {
  Shape shape;
  for (int64_t i = 0; i < x.rank(); ++i) {
    if (!has_axis(axes, i)) shape.push_back(x.size(i));
  }
  return reshape(x, shape);
}

Expr contract(Expr a, Expr b, const Contraction& how, bool stores_terms) {
  const Expr product = make(*a.graph, {.primitive = &primitive_named("contract"),
                                       .arguments = {a.id, b.id},
                                       .number = stores_terms ? 1.0 : 0.0,
                                       .parameter = how});
  const DType dtype = promoted_dtype(*a.graph, std::array{a.id, b.id});
  return is_integer(dtype) && dtype != DType::kI64 ? cast(product, dtype) : product;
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
