// The functions that a definition can call, beside ops.
#include "ops/text/functions.h"

#include "ops/graph/choices.h"
#include "ops/graph/indexing.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

Value round_to_function(Call call) {
  const auto choice = [&](size_t i, const char* name, const std::vector<std::string>& choices) {
    const std::string word = call.arguments[i].is_none() ? choices[0] : call.arguments[i].string();
    if (!contains(choices, word))
      throw Error(cat(name, " cannot be \"", word, "\". ", suggestion(word, choices)));
    return std::ranges::find(choices, word) - choices.begin();
  };
  std::vector<std::string> roundings = direction_names();
  roundings.emplace_back("stochastic");
  const auto rounding = choice(2, "rounding", roundings);
  Quantiser how{.dtype = dtype_named(call.arguments[1]),
                .saturates = choice(3, "overflow", {"nonfinite", "saturate"}) == 1};
  if (rounding == std::ssize(direction_names())) return {round_stochastically(call.tensor(0), how)};
  how.direction = static_cast<Direction>(rounding);
  return {round_to(call.tensor(0), how)};
}

void add_pointwise(Table& table) {
  const auto unary = [&](std::string_view name, const std::function<Expr(Expr)>& function) {
    table[std::string(name)] =
        pointwise({"x"}, [function](const auto& x) { return function(x[0]); });
  };
  for (const Primitive& primitive : primitives()) {
    if (primitive.in_language)
      unary(primitive.name.text(),
            [&primitive](Expr x) { return elementwise(primitive.name, {x}); });
  }
  unary("stop_gradient", [](Expr x) { return elementwise("stop_gradient", {x}); });
  unary("abs", [](Expr x) { return abs(x); });
  unary("square", square);
  unary("sqrt", [](Expr x) { return power(x, 0.5); });
  unary("rsqrt", rsqrt);
  unary("reciprocal", [](Expr x) { return 1.0 / x; });
  unary("negative", [](Expr x) { return -x; });
  unary("sign", [](Expr x) { return less(0.0, x) - less(x, 0.0); });
  unary("ceil", [](Expr x) { return -elementwise("floor", {-x}); });

  unary("trunc", [](Expr x) { return trunc(x); });
  unary("isnan", [](Expr x) { return equal(equal(x, x), 0.0); });
  unary("isinf", [](Expr x) { return equal(abs(x), kInfinity); });
  unary("isfinite", [](Expr x) { return less(abs(x), kInfinity); });

  table["recorded"] = {{"x", "name"}, [](Call call) {
                         return Value{recorded(call.tensor(0), call.arguments[1].string())};
                       }};
  table["arctan2"] = pointwise({"y", "x"}, [](const auto& x) { return angle_of(x[0], x[1]); });
  table["hypot"] =
      pointwise({"a", "b"}, [](const auto& x) { return power(square(x[0]) + square(x[1]), 0.5); });
  table["logaddexp"] = pointwise({"a", "b"}, [](const auto& x) { return logaddexp(x[0], x[1]); });
  table["fmod"] =
      pointwise({"a", "b"}, [](const auto& x) { return x[0] - trunc(x[0] / x[1]) * x[1]; });
  table["maximum"] = pointwise({"a", "b"}, [](const auto& x) { return maximum(x[0], x[1]); });
  table["minimum"] = pointwise({"a", "b"}, [](const auto& x) { return minimum(x[0], x[1]); });
  table["clip"] = pointwise({"x", "min", "max"},
                            [](const auto& x) { return minimum(maximum(x[0], x[1]), x[2]); });
  table["where"] =
      pointwise({"condition", "a", "b"}, [](const auto& x) { return where(x[0], x[1], x[2]); });
  const auto spelled_out = [&](const char* name, const char* symbol,
                               std::vector<std::string> parameters) {
    table[name] = {
        std::move(parameters),
        [symbol](Call call) { return apply_operator(call.graph, symbol, call.arguments); }, true};
  };
  for (const char* name : {"pow", "power"}) spelled_out(name, "**", {"x", "exponent"});
  for (const auto& [name, symbol] : {std::pair{"bitwise_and", "&"},
                                     {"bitwise_or", "|"},
                                     {"bitwise_xor", "^"},
                                     {"left_shift", "<<"},
                                     {"right_shift", ">>"}})
    spelled_out(name, symbol, {"a", "b"});
  spelled_out("invert", "~", {"x"});
  table["round_to"] = {{"x", "dtype", "rounding?", "overflow?"}, round_to_function};
  table["view"] = {{"x", "dtype"}, [](Call call) {
                     return Value{bitcast(call.tensor(0), dtype_named(call.arguments[1]))};
                   }};
  table["straight_through"] =
      pointwise({"x", "y"}, [](const auto& x) { return straight_through(x[0], x[1]); });
  for (const char* name : {"sin", "cos", "tan", "sinh", "cosh", "tanh"})
    table[cat("a", name)] = table[cat("arc", name)];
  table["atan2"] = table["arctan2"];
  table["rint"] = table["round"];
}

Expr stacked(Graph& graph, const Value& list, int64_t axis) {
  std::vector<Expr> parts;
  for (const Value& item : list.list()) {
    const Expr x = item.tensor(graph);
    Shape shape = x.shape();
    shape.insert(shape.begin() + checked_axis(axis, x.rank() + 1), 1);
    parts.push_back(reshape(x, shape));
  }
  return concat(parts, axis);
}

// Integers are turned by ~, since the least of them has no negative.
Expr smallest(Expr x, Axes axes) {
  if (is_float(x.node().dtype)) return -max(-x, axes);
  const auto turned = [](Expr y) { return elementwise("bitwise_xor", {y, -1.0}); };
  return turned(max(turned(x), axes));
}

Expr variance(Expr x, Axes axes) { return mean(square(x - mean(x, axes)), axes); }

void add_reductions(Table& table) {
  table["mean"] = reduction(mean);
  table["max"] = table["amax"] = reduction([](Expr x, Axes axes) { return max(x, axes); });
  table["min"] = table["amin"] = reduction([](Expr x, Axes axes) { return smallest(x, axes); });
  table["any"] =
      reduction([](Expr x, Axes axes) { return less(0.0, sum(cast(x, DType::kBool), axes)); });
  table["all"] = reduction([](Expr x, Axes axes) { return equal(sum(equal(x, 0.0), axes), 0.0); });
  table["logsumexp"] = reduction(logsumexp);
  table["var"] = reduction(variance);
  table["std"] = reduction([](Expr x, Axes axes) { return power(variance(x, axes), 0.5); });
  // A list's elements may be added one by one, each total stored.
  table["sum"] = {reduction(sum).parameters, [](Call call) {
                    if (!call.arguments[0].is_list() || !call.arguments[1].is_none()) {
                      return reduction(sum).apply(call);
                    }
                    Value total{0.0};
                    for (const Value& item : call.arguments[0].list()) {
                      total = apply_operator(call.graph, "+", {total, item});
                    }
                    return total;
                  }};
  table["einsum"] = {{"equation", "operands..."}, [](Call call) {
                       std::vector<Expr> operands =
                           collect(call.arguments[1].list(),
                                   [&](const Value& each) { return each.tensor(call.graph); });
                       return Value{einsum(call.arguments[0].string(), operands)};
                     }};
}

// f(x, (2, 3)) and f(x, 2, 3) alike.
Shape spread_integers(const Value& rest) {
  return rest.list().size() == 1 ? rest.list()[0].integers() : rest.integers();
}

Value reshape_function(Call call) {
  const Expr x = call.tensor(0);
  Shape shape = spread_integers(call.arguments[1]);
  const auto unknown = std::ranges::find(shape, -1);
  if (unknown != shape.end()) *unknown = 1;
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    throw Error("a shape can hold one -1, and no other negative size");
  }
  if (unknown != shape.end()) {
    *unknown = element_count(x.shape()) / std::max<int64_t>(element_count(shape), 1);
  }
  return {reshape(x, shape)};
}

Value transpose_function(Call call) {
  const Expr x = call.tensor(0);
  Shape order = spread_integers(call.arguments[1]);
  for (int64_t& axis : order) axis = checked_axis(axis, x.rank());
  return {permute(x, order.empty() ? reversed_order(x.rank()) : order)};
}

Value arange_function(Call call) {
  const std::vector<Value>& given = call.arguments;
  const double start = given[1].is_none() ? 0 : given[0].number();
  const double step = given[2].is_none() ? 1 : given[2].number();
  const double count = std::ceil((given[given[1].is_none() ? 0 : 1].number() - start) / step);
  if (std::isnan(count) || count > kMaxElements) throw Error("the range has no end");
  return {iota(call.graph, static_cast<int64_t>(std::max(count, 0.0))) * step + start};
}

Value range_function(Call call) {
  const bool has_start = !call.arguments[1].is_none();
  const int64_t stop = call.arguments[has_start ? 1 : 0].integer();
  const int64_t step = call.integer_or(2, 1);
  if (step == 0) throw Error("the step cannot be 0");
  Value::List all;
  for (int64_t i = has_start ? call.arguments[0].integer() : 0;
       (step > 0 ? i < stop : i > stop) && std::ssize(all) <= kMaxListed; i += step)
    all.push_back({static_cast<double>(i)});
  return checked_list(std::move(all));
}

void add_shaping(Table& table) {
  const auto axis = [](Call call) {
    return call.arguments[1].is_none() ? 0 : call.arguments[1].integer();
  };
  table["reshape"] = {{"x", "shape..."}, reshape_function};
  table["transpose"] = table["permute"] = {{"x", "axes..."}, transpose_function};
  table["arange"] = {{"start", "stop?", "step?"}, arange_function};
  table["swapaxes"] = {{"x", "axis1", "axis2"}, [](Call call) {
                         const Expr x = call.tensor(0);
                         Shape order = identity_order(x.rank());
                         std::swap(order[checked_axis(call.arguments[1].integer(), x.rank())],
                                   order[checked_axis(call.arguments[2].integer(), x.rank())]);
                         return Value{permute(x, order)};
                       }};
  table["concat"] = table["concatenate"] = {
      {"tensors", "axis?"}, [axis](Call call) {
        const std::vector<Expr> parts = collect(
            call.arguments[0].list(), [&](const Value& item) { return item.tensor(call.graph); });
        return Value{concat(parts, axis(call))};
      }};
  table["stack"] = {{"tensors", "axis?"}, [axis](Call call) {
                      return Value{stacked(call.graph, call.arguments[0], axis(call))};
                    }};
  table["expand_dims"] = {
      {"x", "axis"}, [axis](Call call) {
        return Value{stacked(call.graph, {Value::List{call.arguments[0]}}, axis(call))};
      }};
  table["squeeze"] = {
      {"x", "axis?"}, [](Call call) {
        const Expr x = call.tensor(0);
        const Value& given = call.arguments[1];
        return Value{squeeze(x, given.is_none() ? ~long_axes(x.shape()) : axes_of(given, x))};
      }};
  table["broadcast_to"] = {
      {"x", "shape"}, [](Call call) {
        const Shape shape = call.arguments[1].integers();
        if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
          throw Error("a size cannot be negative");
        }
        return Value{expand(call.tensor(0), shape)};
      }};
  for (const double value : {0.0, 1.0}) {
    table[value == 0 ? "zeros_like" : "ones_like"] = {
        {"x"}, [value](Call call) {
          return Value{expand(constant(call.graph, value), call.tensor(0).shape())};
        }};
  }
  table["range"] = {{"start", "stop?", "step?"}, range_function};
  table["len"] = {{"x"}, [](Call call) {
                    const Value& x = call.arguments[0];
                    if (x.is_list()) return Value{static_cast<double>(x.list().size())};
                    return Value{static_cast<double>(
                        call.tensor(0).size(checked_axis(0, call.tensor(0).rank())))};
                  }};
}

}  // namespace

Function pointwise(std::vector<std::string> parameters,
                   const std::function<Expr(const std::vector<Expr>&)>& function) {
  return {std::move(parameters), [function](Call call) {
            const bool numbers = std::ranges::all_of(call.arguments, &Value::is_number);
            Graph scratch;
            std::vector<Expr> x;
            x.reserve(call.arguments.size());
            for (const Value& each : call.arguments) {
              x.push_back(each.tensor(numbers ? scratch : call.graph));
            }
            return numbers ? folded(function(x)) : Value{function(x)};
          }};
}

Axes axes_of(const Value& axis, Expr x) {
  if (axis.is_none()) return all_axes(x.shape());
  Axes axes = 0;
  for (const int64_t each : axis.integers()) axes |= axis_bit(checked_axis(each, x.rank()));
  return axes;
}

Function reduction(const std::function<Expr(Expr, Axes)>& reduce) {
  return {{"x", "axis?", "keepdims?"}, [reduce](Call call) {
            const std::vector<Value>& given = call.arguments;
            if (given[1].is_tensor()) {
              throw Error(
                  "the second argument is an axis; to compare two tensors, use maximum or "
                  "minimum");
            }
            // A list is reduced across its elements, as by Python's sum.
            const bool is_list = given[0].is_list();
            const Expr x = is_list ? stacked(call.graph, given[0], 0) : call.tensor(0);
            const Axes axes = is_list && given[1].is_none() ? 1 : axes_of(given[1], x);
            const Expr result = reduce(x, axes);
            return Value{!given[2].is_none() && given[2].number() != 0 ? result
                                                                       : squeeze(result, axes)};
          }};
}

DType dtype_named(const Value& name) {
  const std::optional<DType> dtype = parse_dtype(name.string());
  if (dtype) return *dtype;
  if (parse_complex_dtype(name.string())) throw Error("this takes a real dtype");
  throw Error(
      cat("unknown dtype \"", name.string(), "\". ", suggestion(name.string(), dtype_names())));
}

const std::map<std::string, Function>& functions() {
  static const Table table = [] {
    Table all;
    add_pointwise(all);
    add_reductions(all);
    add_shaping(all);
    add_arrays(all);
    add_gradient_rules(all);
    add_indexing(all);
    add_ordering(all);
    add_windows(all);
    add_complex(all);
    add_fourier(all);
    add_linear_algebra(all);
    add_special_functions(all);
    add_random_functions(all);
    return all;
  }();
  return table;
}

}  // namespace opcheck
