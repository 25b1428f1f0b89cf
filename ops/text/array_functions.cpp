// The functions that make tensors, repeat them and slide windows over them.
#include "ops/graph/indexing.h"
#include "ops/graph/linear_algebra.h"
#include "ops/graph/windows.h"
#include "ops/support/text.h"
#include "ops/tensor/storage.h"
#include "ops/text/functions.h"

namespace opcheck {
namespace {

void collect(const Value& item, std::span<const int64_t> shape, std::vector<double>& numbers,
             bool& has_float) {
  if (shape.empty()) {
    numbers.push_back(item.number());
    has_float = has_float || is_float(item.number_type) ||
                numbers.back() != std::trunc(numbers.back()) || !is_finite(numbers.back());
    return;
  }
  if (std::ssize(item.list()) != shape[0]) throw Error("its rows differ in length");
  for (const Value& each : item.list()) collect(each, shape.subspan(1), numbers, has_float);
}

// Repeats each element along `axis`, or with `whole` the axis as a whole.
Expr repeated(Expr x, int64_t axis, int64_t count, bool whole) {
  Shape shape = x.shape();
  const auto added = shape.insert(shape.begin() + axis + (whole ? 0 : 1), 1);
  const Expr apart = reshape(x, shape);
  *added = count;
  Shape result = x.shape();
  result[axis] *= count;
  return reshape(expand(apart, shape), result);
}

Value repeat_function(Call call) {
  const auto [x, axis] = call.along(2, true);
  if (!call.arguments[1].is_list())
    return {repeated(x, axis, sizes_of(call.arguments[1])[0], false)};
  std::vector<double> places;
  const Shape counts = call.arguments[1].integers();
  if (std::ssize(counts) != x.size(axis))
    throw Error("it takes one count, or one for each element");
  for (size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] < 0 || std::ssize(places) + counts[i] > kMaxListed)
      throw Error("a count is out of range");
    places.insert(places.end(), counts[i], static_cast<double>(i));
  }
  return {take(x, table(call.graph, Values({std::ssize(places)}, places), DType::kI64), axis)};
}

Value tile_function(Call call) {
  Shape counts = sizes_of(call.arguments[1]);
  Shape shape = call.tensor(0).shape();
  const size_t rank = std::max(counts.size(), shape.size());
  for (Shape* each : {&counts, &shape}) each->insert(each->begin(), rank - each->size(), 1);
  Expr x = reshape(call.tensor(0), shape);
  for (int64_t axis = 0; axis < x.rank(); ++axis) x = repeated(x, axis, counts[axis], true);
  return {x};
}

Value roll_function(Call call) {
  const bool is_flat = call.arguments[2].is_none();
  Expr x = is_flat ? flattened(call.tensor(0)) : call.tensor(0);
  const Shape shifts = call.arguments[1].integers();
  const Shape axes = is_flat ? Shape{0} : call.arguments[2].integers();
  if (shifts.size() != axes.size()) throw Error("it takes one shift for each axis");
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = checked_axis(axes[i], x.rank());
    const int64_t size = x.size(axis);
    const int64_t by = size == 0 ? 0 : ((shifts[i] % size) + size) % size;
    if (by > 0)
      x = concat({slice(x, {axis, size - by, 1, by}), slice(x, {axis, 0, 1, size - by})}, axis);
  }
  return {reshape(x, call.tensor(0).shape())};
}

Function triangle(Expr (*part)(Expr, int64_t)) {
  return {{"x", "k?"},
          [part](Call call) { return Value{part(call.tensor(0), call.integer_or(1, 0))}; }};
}

// One width for all, one pair for all, or a pair for each axis.
Value pad_function(Call call) {
  Expr x = call.tensor(0);
  const Value& given = call.arguments[1];
  const bool by_axis = given.is_list() && !given.list().empty() && given.list()[0].is_list();
  if (by_axis && std::ssize(given.list()) != x.rank())
    throw Error(cat("it takes a pair of widths for each axis of ", shape_text(x.shape())));
  const Expr filling = call.arguments[3].is_none() ? constant(call.graph, 0) : call.tensor(3);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Shape widths = (by_axis ? given.list()[axis] : given).integers();
    if (widths.empty() || widths.size() > 2) throw Error("widths come as [before, after]");
    x = padded_along(x, axis, widths.front(), widths.back(), call.word_or(2, "constant"), filling);
  }
  return {x};
}

std::vector<Windows1D> adaptive(Call call) {
  const Shape sizes = sizes_of(call.arguments[1]);
  const Expr x = call.tensor(0);
  std::vector<Windows1D> windows;
  windows.reserve(sizes.size());
  for (int64_t k = 0; k < std::ssize(sizes); ++k)
    windows.push_back(
        adaptive_windows(x.size(checked_axis(k - std::ssize(sizes), x.rank())), sizes[k]));
  return windows;
}

Value interpolate_function(Call call) {
  Expr x = call.tensor(0);
  const Shape sizes = sizes_of(call.arguments[1]);
  std::string mode = call.word_or(2, "nearest");
  if (contains(std::array{"bilinear", "trilinear", "bicubic"}, mode))
    mode.erase(0, mode.find('i') + 1);
  const Value& scales = call.arguments[4];
  if (!scales.is_none() && scales.list().size() != sizes.size())
    throw Error("it takes a scale for each size");
  for (int64_t k = std::ssize(sizes); k-- > 0;) {
    Resampling how{mode, sizes[k], call.flag(3)};
    if (!scales.is_none() && !scales.list()[k].is_none()) how.scale = scales.list()[k].number();
    if (!(how.scale.value_or(1) > 0)) throw Error("a scale must be positive");
    x = resampled(x, checked_axis(k - std::ssize(sizes), x.rank()), how);
  }
  return {x};
}

}  // namespace

Shape sizes_of(const Value& given) {
  const Shape shape = given.integers();
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }))
    throw Error("a size cannot be negative");
  element_count(shape);
  return shape;
}

Expr array_of(Graph& graph, const Value& lists, std::optional<DType> dtype) {
  Shape shape;
  for (const Value* at = &lists; at != nullptr && at->is_list();) {
    shape.push_back(std::ssize(at->list()));
    at = at->list().empty() ? nullptr : at->list().data();
  }
  std::vector<double> numbers;
  bool has_float = false;
  collect(lists, shape, numbers, has_float);
  const Values values(shape, numbers);
  if (!dtype) return table(graph, values, has_float ? DType::kF64 : DType::kI64);
  if (has_float && !is_float(*dtype))
    throw Error(cat(dtype_name(*dtype), " holds whole numbers only"));
  return table(graph, stored_as(values, *dtype), *dtype);
}

void add_arrays(Table& table) {
  table["array"] = {
      {"values", "dtype?"}, [](Call call) {
        const Value& dtype = call.arguments[1];
        return Value{array_of(call.graph, call.arguments[0],
                              dtype.is_none() ? std::nullopt : std::optional(dtype_named(dtype)))};
      }};
  table["full"] = {{"shape", "value"}, [](Call call) {
                     return Value{expand(call.tensor(1), sizes_of(call.arguments[0]))};
                   }};
  for (const double value : {0.0, 1.0}) {
    table[value == 0 ? "zeros" : "ones"] = {
        {"shape"}, [value](Call call) {
          return Value{
              expand(constant(call.graph, value, DType::kF64), sizes_of(call.arguments[0]))};
        }};
  }
  table["eye"] = {{"rows", "columns?"}, [](Call call) {
                    const int64_t rows = sizes_of(call.arguments[0])[0];
                    const Value& columns = call.arguments[call.arguments[1].is_none() ? 0 : 1];
                    return Value{identity(call.graph, rows, sizes_of(columns).at(0))};
                  }};
  table["tril"] = triangle(tril);
  table["triu"] = triangle(triu);
  table["repeat"] = {{"x", "repeats", "axis?"}, repeat_function};
  table["tile"] = {{"x", "reps"}, tile_function};
  table["roll"] = {{"x", "shift", "axis?"}, roll_function};
  table["flip"] = {{"x", "axis?"}, [](Call call) {
                     Expr x = call.tensor(0);
                     const Axes axes = axes_of(call.arguments[1], x);
                     for (int64_t axis = 0; axis < x.rank(); ++axis)
                       x = has_axis(axes, axis) ? flip(x, axis) : x;
                     return Value{x};
                   }};
}

void add_windows(Table& table) {
  table["pad"] = {{"x", "pad_width", "mode?", "constant_values?"}, pad_function};
  table["interpolate"] = {{"x", "size", "mode?", "align_corners?", "scales?"},
                          interpolate_function};
  table["adaptive_avg_pool"] = {
      {"x", "size"}, [](Call call) {
        const std::vector<Windows1D> windows = adaptive(call);
        return Value{average_pool(call.tensor(0), windows, Shape(windows.size(), 0))};
      }};
  table["adaptive_max_pool"] = {
      {"x", "size", "return_indices?"}, [](Call call) {
        const Value out{max_pool(call.tensor(0), adaptive(call))};
        return call.flag(2)
                   ? Value{Value::List{out, {max_pool_indices(call.tensor(0), adaptive(call))}}}
                   : out;
      }};
}

}  // namespace opcheck
