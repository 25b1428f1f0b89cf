// Calls and operators on complex values. A function that only rearranges or adds is applied to each
// part. A product is expanded into real products. The others have formulas of their own.
#include <numbers>
#include <set>

#include "ops/graph/linear_algebra.h"
#include "ops/support/text.h"
#include "ops/text/functions.h"

namespace opcheck {
namespace {

using Names = std::set<std::string>;

// The real part for 0, and the imaginary part for 1.
Value part_of(Graph& graph, const Value& value, int part) {
  if (value.is_list())
    return {collect(value.list(), [&](const Value& each) { return part_of(graph, each, part); })};
  if (value.is_complex()) return {part == 0 ? value.complex(graph).re : value.complex(graph).im};
  if (part == 0 || value.is_none()) return value;
  return value.is_number() ? Value{0.0} : Value{value.complex(graph).im};
}

Value of_parts(Graph& graph, const Value& re, const Value& im) {
  return {Complex::from_parts(re.tensor(graph), im.tensor(graph))};
}

// Only these parameters hold the numbers that a linear function works on.
bool holds_data(const std::string& parameter) {
  static const Names names{"x", "y", "a", "b", "tensors", "value", "values", "constant_values?"};
  return names.contains(parameter);
}

Value applied_to_each_part(const Function& function, Call call) {
  std::array<Value, 2> parts;
  for (const int part : {0, 1}) {
    FunctionCall real = call;
    for (size_t i = 0; i < real.arguments.size(); ++i) {
      if (holds_data(function.parameters[i]))
        real.arguments[i] = part_of(call.graph, call.arguments[i], part);
    }
    parts[part] = function.apply(real);
  }
  return of_parts(call.graph, parts[0], parts[1]);
}

// The sum of the real products, one for each way to take a part of each complex factor.
Value expanded_product(const Function& function, Call call) {
  constexpr size_t kMostFactors = 6;
  FunctionCall real = call;
  std::vector<std::pair<Value*, Value>> factors;
  Value absent;
  Value* bias = &absent;
  for (size_t i = 0; i < real.arguments.size(); ++i) {
    Value& given = real.arguments[i];
    if (function.parameters[i] == "bias?") {
      bias = &given;
      continue;
    }
    for (Value& each :
         given.is_list() ? std::span(std::get<Value::List>(given.content)) : std::span(&given, 1)) {
      if (each.is_complex()) factors.emplace_back(&each, each);
    }
  }
  if (factors.empty() || factors.size() > kMostFactors)
    throw Error(cat("this takes from 1 to ", kMostFactors, " complex factors"));
  const Value whole_bias = *bias;
  std::array<std::optional<Expr>, 2> totals;
  for (unsigned imaginary = 0; imaginary < 1U << factors.size(); ++imaginary) {
    for (size_t k = 0; k < factors.size(); ++k)
      *factors[k].first = part_of(call.graph, factors[k].second, has_axis(imaginary, k) ? 1 : 0);
    const int count = std::popcount(imaginary);
    std::optional<Expr>& total = totals[count % 2];
    *bias = total ? Value{} : part_of(call.graph, whole_bias, count % 2);
    const Expr term = function.apply(real).tensor(call.graph);
    total = total ? *total + (count % 4 < 2 ? term : -term) : term;
  }
  return {Complex{totals[0].value(), totals[1].value()}};
}

Complex times_i(Complex z) { return {-z.im, z.re}; }
Complex number_like(Complex z, double x) {
  return Complex::from_real(constant(*z.re.graph, x, DType::kF64));
}
Complex conjugate_transpose(Complex a) { return {transpose(a.re), -transpose(a.im)}; }
Complex triangle_of(Complex a, bool is_upper, int64_t diagonal = 0) {
  const auto part = is_upper ? triu : tril;
  return {part(a.re, diagonal), part(a.im, diagonal)};
}

const std::map<std::string, Complex (*)(Complex)>& complex_formulas() {
  static const std::map<std::string, Complex (*)(Complex)> formulas{
      {"exp", exp},
      {"expm1", expm1},
      {"exp2", [](Complex z) { return exp(z * number_like(z, std::numbers::ln2)); }},
      {"log", log},
      {"log1p", [](Complex z) { return log(z + number_like(z, 1)); }},
      {"log2", [](Complex z) { return log(z) / number_like(z, std::numbers::ln2); }},
      {"log10", [](Complex z) { return log(z) / number_like(z, std::numbers::ln10); }},
      {"sinh", sinh},
      {"cosh", cosh},
      {"tanh", tanh},
      {"sin", [](Complex z) { return -times_i(sinh(times_i(z))); }},
      {"cos", [](Complex z) { return cosh(times_i(z)); }},
      {"tan", [](Complex z) { return -times_i(tanh(times_i(z))); }},
      {"sigmoid", [](Complex z) { return number_like(z, 1) / (number_like(z, 1) + exp(-z)); }},
      {"square", [](Complex z) { return z * z; }},
      {"sqrt", [](Complex z) { return power(z, number_like(z, 0.5)); }},
      {"rsqrt", [](Complex z) { return power(z, number_like(z, -0.5)); }},
      {"reciprocal", [](Complex z) { return number_like(z, 1) / z; }},
      {"sign",
       [](Complex z) {
         const Expr is_origin = equal(abs(z), 0.0);
         const Complex unit = z / Complex::from_real(where(is_origin, 1.0, abs(z)));
         return Complex{where(is_origin, 0.0, unit.re), where(is_origin, 0.0, unit.im)};
       }},
      {"ones_like", [](Complex z) { return power(z, number_like(z, 0)); }},
      {"inv", [](Complex a) { return from_real_matrix(inverse(as_real_matrix(a))); }},
      {"cholesky",
       [](Complex a) {
         const Complex lower = triangle_of(a, false, -1);
         const Complex mean = (a + conjugate_transpose(a)) * number_like(a, 0.5);
         const Complex whole = Complex{tril(a.re), lower.im} + conjugate_transpose(lower);
         const Expr read = straight_through(as_real_matrix(mean), as_real_matrix(whole));
         const Complex factor = from_real_matrix(cholesky(read));
         return Complex{factor.re, tril(factor.im, -1)};
       }},
  };
  return formulas;
}

Value complex_solution(Complex a, Complex b) {
  const bool is_vector = b.re.rank() == 1;
  const auto column = [&](Expr x) { return is_vector ? reshape(x, {x.size(0), 1}) : x; };
  const Complex x =
      from_real_matrix(solve(as_real_matrix(a), as_real_matrix({column(b.re), column(b.im)})));
  const Axes added = is_vector ? axis_bit(x.re.rank() - 1) : 0;
  return {Complex{squeeze(x.re, added), squeeze(x.im, added)}};
}

// Nothing unless the function has a form of its own, with more than one complex number in and out.
std::optional<Value> particular_call(const std::string& name, const Function& function, Call call) {
  Graph& graph = call.graph;
  const auto z = [&](size_t i) { return call.arguments[i].complex(graph); };
  const auto on_part = [&](int part) {
    return function.apply({graph, {part_of(graph, call.arguments[0], part)}});
  };
  if (name == "abs") return Value{abs(z(0))};
  if (name == "len") return on_part(0);
  if (name == "isnan" || name == "isinf")
    return apply_operator(graph, "|", {on_part(0), on_part(1)});
  if (name == "isfinite") return apply_operator(graph, "&", {on_part(0), on_part(1)});
  if (name == "recorded")
    return Value{Complex::from_pairs(recorded(z(0).pairs(), call.arguments[1].string()))};
  if (name == "solve") return complex_solution(z(0), z(1));
  if (name != "solve_triangular") return std::nullopt;
  Complex a = triangle_of(z(0), !call.flag(2));
  if (call.flag(3))
    a = {where(identity_like(a.re), 1.0, a.re), where(identity_like(a.re), 0.0, a.im)};
  return complex_solution(a, z(1));
}

Value cast_function(Call call) {
  const Value& x = call.arguments[0];
  if (const std::optional<DType> parts = parse_complex_dtype(call.arguments[1].string())) {
    const Complex z = x.complex(call.graph);
    return {Complex{cast(z.re, *parts), x.is_complex() ? cast(z.im, *parts) : z.im}};
  }
  const DType dtype = dtype_named(call.arguments[1]);
  if (x.is_complex() && dtype == DType::kBool)
    return apply_operator(call.graph, "!=", {x, Value{0.0}});
  return {cast(x.is_complex() ? x.complex(call.graph).re : call.tensor(0), dtype)};
}

}  // namespace

bool holds_complex(const Value& value) {
  return value.is_complex() ||
         (value.is_list() && std::ranges::any_of(value.list(), holds_complex));
}

Value call_on_complex(const std::string& name, const Function& function, const FunctionCall& call) {
  static const Names linear{"reshape",       "transpose",
                            "permute",       "swapaxes",
                            "expand_dims",   "squeeze",
                            "broadcast_to",  "flip",
                            "roll",          "repeat",
                            "tile",          "tril",
                            "triu",          "concat",
                            "concatenate",   "stack",
                            "pad",           "full",
                            "zeros_like",    "where",
                            "take",          "take_along_axis",
                            "gather",        "scatter",
                            "scatter_add",   "index_copy",
                            "index_add",     "put",
                            "sum",           "mean",
                            "cumsum",        "negative",
                            "stop_gradient", "straight_through",
                            "rounded_again"};
  static const Names products{"einsum", "matmul", "conv", "conv_transpose"};
  if (linear.contains(name)) return applied_to_each_part(function, call);
  if (products.contains(name)) return expanded_product(function, call);
  if (complex_formulas().contains(name))
    return {complex_formulas().at(name)(call.arguments[0].complex(call.graph))};
  if (const std::optional<Value> result = particular_call(name, function, call)) return *result;
  throw Error("this takes no complex numbers. Write it in terms of their real and imaginary parts");
}

Value apply_to_complex(Graph& graph, const std::string& symbol,
                       const std::vector<Value>& operands) {
  const Complex a = operands.front().complex(graph);
  const Complex b = operands.back().complex(graph);
  if (symbol == "+") return {operands.size() == 1 ? a : a + b};
  if (symbol == "-") return {operands.size() == 1 ? -a : a + -b};
  if (symbol == "*") return {a * b};
  if (symbol == "/") return {a / b};
  if (symbol == "@") return {matmul(a, b)};
  if (symbol == "**") return {power(a, b)};
  if (symbol != "==" && symbol != "!=") throw Error(cat(symbol, " takes no complex numbers"));
  const Expr same = elementwise("bitwise_and", {equal(a.re, b.re), equal(a.im, b.im)});
  return {symbol == "==" ? same : equal(same, 0.0)};
}

void add_complex(Table& table) {
  const auto unary = [&](const char* name, Value (*formula)(const Value&, Complex)) {
    table[name] = {{"x"},
                   [formula](Call call) {
                     return formula(call.arguments[0], call.arguments[0].complex(call.graph));
                   },
                   true};
  };
  unary("real", [](const Value&, Complex z) { return Value{z.re}; });
  unary("imag", [](const Value&, Complex z) { return Value{z.im}; });
  unary("conj", [](const Value& x, Complex z) { return x.is_complex() ? Value{conj(z)} : x; });
  unary("angle", [](const Value&, Complex z) { return Value{angle(z)}; });
  unary("view_as_real", [](const Value&, Complex z) { return Value{z.pairs()}; });
  table["view_as_complex"] = {{"x"},
                              [](Call call) { return Value{Complex::from_pairs(call.tensor(0))}; }};
  table["complex"] = {{"real", "imag"}, [](Call call) {
                        return of_parts(call.graph, call.arguments[0], call.arguments[1]);
                      }};
  table["polar"] = {{"abs", "angle"},
                    [](Call call) { return Value{polar(call.tensor(0), call.tensor(1))}; }};
  table["cast"] = table["astype"] = {{"x", "dtype"}, cast_function, true};
}

}  // namespace opcheck
