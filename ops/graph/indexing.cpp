#include "ops/graph/indexing.h"

#include "ops/support/text.h"

namespace opcheck {
namespace {

Expr on_axis(PrimitiveName primitive, const std::vector<Expr>& arguments, int64_t axis,
             double number = 0) {
  Node node{.primitive = &primitive_named(primitive), .number = number, .parameter = Slice{axis}};
  for (const Expr x : arguments) node.arguments.push_back(x.id);
  return make(*arguments[0].graph, node);
}

Shape resized(Shape shape, int64_t axis, int64_t size) {
  shape[axis] = size;
  return shape;
}

// The shape that both broadcast to along the other axes, with size 1 along `axis`.
Shape common_lines(Expr x, Expr places, int64_t axis) {
  const std::optional<Shape> lines =
      x.rank() == places.rank()
          ? broadcast_shapes(resized(x.shape(), axis, 1), resized(places.shape(), axis, 1))
          : std::nullopt;
  if (!lines) {
    throw Error(cat("an index of the shape ", shape_text(places.shape()), " does not fit ",
                    shape_text(x.shape()), " along axis ", axis));
  }
  return *lines;
}

Expr scattering(PrimitiveName primitive, Expr base, Expr places, Expr values, int64_t axis) {
  common_lines(base, places, axis);
  const Shape shape = resized(base.shape(), axis, places.size(axis));
  return on_axis(primitive, {base, expand(places, shape), expand(values, shape)}, axis);
}

Expr every(Expr x, int64_t axis, int64_t start, int64_t step, int64_t count) {
  return slice(x, {axis, start, count > 1 ? step : 1, count});
}

// Brent and Kung's scan. As in a sequential one, a prefix's error is shared by all that follow.
Expr scan(Expr x, int64_t axis, Expr (*combine)(Expr, Expr)) {
  const int64_t size = x.size(axis);
  if (size < 2) return x;
  const int64_t pairs = size / 2;
  const int64_t later = (size - 1) / 2;
  const Expr odd =
      scan(combine(every(x, axis, 0, 2, pairs), every(x, axis, 1, 2, pairs)), axis, combine);
  const Expr even = combine(every(odd, axis, 0, 1, later), every(x, axis, 2, 2, later));
  const Values order =
      generate({size}, [=](int64_t i) { return i % 2 == 1 ? 1 + later + (i / 2) : i / 2; });
  return take(concat({every(x, axis, 0, 1, 1), even, odd}, axis),
              table(*x.graph, order, DType::kI64), axis);
}

// Whole numbers are multiplied and added as i64.
Expr widened(Expr x) { return is_float(x.node().dtype) ? x : cast(x, DType::kI64); }

}  // namespace

Expr table(Graph& graph, const Values& values, DType dtype) {
  return make(graph, {.primitive = &primitive_named("table"),
                      .shape = values.shape(),
                      .dtype = dtype,
                      .discrete = !is_float(dtype),
                      .parameter = std::make_shared<const Values>(values.dense())});
}

Expr places_in(Expr index, int64_t size) {
  if (index.node().dtype == DType::kBool)
    throw Error("a mask as an index would make a shape depend on the data; use where()");
  if (!index.node().discrete)
    throw Error(R"(an index must be whole numbers: give its input "dtype": "i64" or "i32")");
  if (size == 0 && element_count(index.shape()) > 0) throw Error("an empty axis has no elements");
  return elementwise("index", {index}, static_cast<double>(size));
}

Expr gather(Expr x, Expr places, int64_t axis) {
  const Shape lines = common_lines(x, places, axis);
  return on_axis("gather",
                 {expand(x, resized(lines, axis, x.size(axis))),
                  expand(places, resized(lines, axis, places.size(axis)))},
                 axis);
}

Expr take(Expr x, Expr places, int64_t axis) {
  const Shape along = resized(Shape(x.rank(), 1), axis, element_count(places.shape()));
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), places.shape().begin(), places.shape().end());
  return reshape(gather(x, reshape(places, along), axis), shape);
}

Expr indexed(Expr x, const std::vector<std::optional<Expr>>& indices) {
  Shape chosen;
  Shape others;
  std::optional<Expr> flat;
  int64_t size = 1;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const std::optional<Expr> index = axis < std::ssize(indices) ? indices[axis] : std::nullopt;
    (index ? chosen : others).push_back(axis);
    if (!index) continue;
    const Expr places = places_in(*index, x.size(axis));
    flat = flat ? *flat * static_cast<double>(x.size(axis)) + places : places;
    size *= x.size(axis);
  }
  if (!flat) return x;
  // Indexed axes that are not neighbours come first.
  const bool together = chosen.back() - chosen.front() + 1 == std::ssize(chosen);
  const int64_t at = together ? chosen.front() : 0;
  Shape shape = reordered(x.shape(), others);
  shape.insert(shape.begin() + at, size);
  return take(reshape(together ? x : permute(x, joined(chosen, others)), shape), *flat, at);
}

Expr scatter_add(Expr base, Expr places, Expr values, int64_t axis) {
  return scattering("scatter_add", base, places, values, axis);
}

Expr scatter_max(Expr base, Expr places, Expr values, int64_t axis) {
  const Expr top = scattering("scatter_max", base, places, values, axis);
  if (top.node().discrete) return top;
  // Those that are the largest share the gradient.
  const Expr wins = equal(values, gather(top, places, axis));
  const Expr stays = equal(base, top);
  return scatter_add(where(stays, base, 0.0), places, where(wins, values, 0.0), axis) /
         scatter_add(widened(stays), places, widened(wins), axis);
}

Expr scatter(Expr base, Expr places, Expr values, int64_t axis) {
  Graph& graph = *base.graph;
  common_lines(base, places, axis);
  const int64_t count = places.size(axis);
  if (count == 0) return base;
  const Expr turns = reshape(iota(graph, count), resized(Shape(base.rank(), 1), axis, count));
  const Expr nobody = expand(constant(graph, -1), resized(places.shape(), axis, base.size(axis)));
  const Expr writer = scattering("scatter_max", nobody, places, turns, axis);
  const Expr is_kept = less(writer, 0.0);
  const Expr all = expand(values, resized(base.shape(), axis, count));
  return where(is_kept, base, gather(all, where(is_kept, 0.0, writer), axis));
}

Expr flip(Expr x, int64_t axis) {
  return x.size(axis) < 2 ? x : slice(x, {axis, x.size(axis) - 1, -1, x.size(axis)});
}

Expr argsort(Expr x, const Ordering& how) {
  return on_axis(how.stable ? PrimitiveName("stable_argsort") : "argsort", {x}, how.axis,
                 how.descending ? 1 : 0);
}

Expr sort(Expr x, const Ordering& how) {
  return on_axis("sort", {x, argsort(x, how)}, how.axis, how.descending ? 1 : 0);
}

Expr argmax(Expr x, int64_t axis) {
  if (x.size(axis) == 0) throw Error("an empty axis has no largest element");
  return slice(argsort(x, {axis, true}), {axis, 0, 1, 1});
}

Expr argmin(Expr x, int64_t axis) { return argmax(-widened(x), axis); }

Expr cumsum(Expr x, int64_t axis) { return on_axis("cumsum", {x}, axis); }

Expr cumprod(Expr x, int64_t axis) {
  return scan(widened(x), axis, [](Expr a, Expr b) { return a * b; });
}

Expr cummax(Expr x, int64_t axis) {
  return scan(x, axis, [](Expr a, Expr b) { return maximum(b, a); });
}

Expr cummin(Expr x, int64_t axis) {
  return scan(x, axis, [](Expr a, Expr b) { return minimum(b, a); });
}

Expr prod(Expr x, Axes axes) {
  x = widened(x);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!has_axis(axes, axis)) continue;
    if (x.size(axis) == 0) x = sum(x, axis_bit(axis)) + 1.0;
    while (x.size(axis) > 1) {
      const int64_t half = x.size(axis) / 2;
      const Expr products = every(x, axis, 0, 1, half) * every(x, axis, half, 1, half);
      x = x.size(axis) % 2 == 0 ? products
                                : concat({products, every(x, axis, 2 * half, 1, 1)}, axis);
    }
  }
  return x;
}

Expr logaddexp(Expr a, Expr b) {
  const Shape shape = joined({1}, (a + b).shape());
  const auto row = [&](Expr x) { return reshape(expand(x, (a + b).shape()), shape); };
  return squeeze(logsumexp(concat({row(a), row(b)}, 0), 1), 1);
}

Expr logcumsumexp(Expr x, int64_t axis) {
  const Expr y = scan(x, axis, logaddexp);
  // A kernel that goes element by element rounds each total.
  const Values roots = generate(resized(Shape(x.rank(), 1), axis, x.size(axis)),
                                [](int64_t i) { return std::sqrt(static_cast<double>(i) / 3); });
  return with_roundings_of(y, y * table(*x.graph, roots, DType::kF64));
}

}  // namespace opcheck
