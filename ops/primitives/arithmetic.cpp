// Arithmetic on floats of one shape, and the steps that only pass a value on.
#include "ops/graph/forms.h"
#include "ops/primitives/parts.h"

namespace opcheck {
namespace {

Values added(const Node& /*node*/, const Arrays& x) { return map(std::plus(), x[0], x[1]); }

void with_all_terms(const Graph& graph, Node& node) {
  promoted(graph, node);
  node.terms = graph[node.arguments[0]].terms + graph[node.arguments[1]].terms;
}

// Three terms or more may be grouped in any way, so a partial sum may be as large as either
// operand. A sum of K terms may also start from the other operand, which then takes part in each of
// its roundings.
OwnError accumulation_error(const Step& step) {
  const auto a_terms = static_cast<double>(step.graph[step.node.arguments[0]].terms);
  const auto b_terms = static_cast<double>(step.graph[step.node.arguments[1]].terms);
  const double u = step.precision.accumulate.unit();
  const double stored = step.node.number != 0 ? step.precision.intermediate.unit() : 0;
  const auto random = [=](double a, double b, double y) {
    const double both = std::sqrt(std::abs(a) + std::abs(b));
    const double carried = std::sqrt(a_terms * std::abs(b)) + std::sqrt(b_terms * std::abs(a));
    const double grouped = std::max(std::min(std::abs(a), std::abs(b)) - std::abs(y), 0.0);
    return quadrature(u * carried * both, stored * grouped);
  };
  OwnError error = rounding_and(step, map(random, step.x[0], step.x[1], step.y));
  if (step.precision.rounding != Rounding::kNearest && step.node.terms > 0) {
    error.systematic =
        map([=](double a, double b) { return u * ((a_terms * b) + (b_terms * a)) / 2; }, step.x[0],
            step.x[1]);
  }
  return error;
}

// Welford's method subtracts a mean that is rounded anew at each element, and some kernels scale x
// and its mean apart. After k elements a running mean holds k / 3 squared roundings.
OwnError centring_error(const Step& step) {
  const auto count = static_cast<double>(extent(step.node.shape, step.node.axes()));
  const double u = step.precision.accumulate.unit() * std::sqrt(1 + ((count - 1) / 6));
  return rounding_and(step, map([u](double mean) { return u * std::abs(mean); }, step.x[1]));
}

bool is_power_of_two(double x) {
  int exponent = 0;
  return std::abs(std::frexp(x, &exponent)) == 0.5;
}

// A power of two is an exact factor, unless the result falls among the subnormals.
OwnError product_error(const Step& step) {
  for (const size_t i : {0, 1}) {
    const std::optional<double> factor = step.graph.constant_at(step.node.arguments[i]);
    if (!factor || !is_power_of_two(*factor)) continue;
    const Format format = *one_rounding(step).rounding;
    const Node& other = step.graph[step.graph.behind_views(step.node.arguments[1 - i])];
    if (other.is("input") && !format.holds(format_of(other.dtype))) break;
    const auto lost = [normal = format.smallest_normal(),
                       tiny = step.precision.smallest(format)](double y) {
      return std::abs(y) < normal ? std::min(std::abs(y), tiny) : 0;
    };
    return largest_size(lost, step.y) == 0 ? OwnError{} : OwnError{.random = map(lost, step.y)};
  }
  return one_rounding(step);
}

// A backward pass may apply a constant factor before a sum, as the forward pass may.
Expr product_rule(Expr y, Expr g, size_t which) {
  const Expr other = y.argument(1 - which);
  const double factor = constant_value(other).value_or(0);
  const bool rounds = std::isnormal(factor) && !is_power_of_two(factor);
  const std::optional<Expr> inside = rounds ? with_factor_on_terms(g, factor) : std::nullopt;
  return inside ? *inside : chain(g, other);
}

// A kernel that subtracts logsumexp(x), not the maximum, rounds a number of that size. Every
// exponential of the row then carries that error, and the division does not take it out again.
OwnError logsumexp_error(const Step& step) {
  const auto size = [u = step.precision.compute.unit(), n = step.node.number](double total,
                                                                              double top) {
    return limits::kLogsumexpRoundings * u * total * ((is_finite(top) ? std::abs(top) : 0) + n);
  };
  return {.random = map(size, step.x[0], step.x[1])};
}

Primitive addition(PrimitiveName name, std::string_view example, OwnError (*error)(const Step&),
                   AlongAxes along) {
  return {.name = name,
          .example = example,
          .family = Family::kArithmetic,
          .along = along,
          .type = with_all_terms,
          .value = added,
          .derivative = Derivative{same_gradient},
          .error = error,
          .cuda = CudaStep{"a + b"},
          .degree = Degree::kLinear};
}

// The first argument's value, with a derivative or an error of its own.
Primitive alias(PrimitiveName name, std::string_view example, AlongAxes along,
                Derivative derivative, OwnError (*error)(const Step&) = no_error) {
  return {.name = name,
          .example = example,
          .family = Family::kAlias,
          .along = along,
          .type = like_first,
          .value = first_value,
          .derivative = derivative,
          .error = error,
          .cuda = CudaStep{.run = first_on_device},
          .degree = Degree::kLinear};
}

}  // namespace

Primitives arithmetic_primitives() {
  return {
      addition("add", "x + y", one_rounding, kEachElement),
      // An addition within a longer sum. `number` is 1 if an operand is an addition too.
      addition("accumulate", "x @ y + x[:, 0] + 1", accumulation_error, kEachElement),
      // x plus minus its mean, along `axes`.
      addition("centre", "x - mean(x, -1, True)", centring_error, kAcrossItsAxes),
      {.name = "negate",
       .example = "-x",
       .family = Family::kSelection,
       .along = kEachElement,
       .type =
           [](const Graph& graph, Node& node) {
             like_first(graph, node);
             node.terms = graph[node.arguments[0]].terms;
           },
       .value = [](const Node&, const Arrays& x) { return map(std::negate(), x[0]); },
       .derivative = Derivative{[](Expr, Expr g, size_t) { return -g; }},
       .error = no_error,
       .cuda = CudaStep{"-a"},
       .degree = Degree::kLinear},
      {.name = "multiply",
       .example = "x * y",
       .family = Family::kArithmetic,
       .along = kEachElement,
       .type = promoted,
       .value = [](const Node&, const Arrays& x) { return map(std::multiplies(), x[0], x[1]); },
       .derivative = Derivative{product_rule},
       .error = product_error,
       .cuda = CudaStep{"a * b"},
       .degree = Degree::kProduct},
      // a b, but 0 wherever a is 0: a branch that is not taken passes on no NaN.
      {.name = "multiply_no_nan",
       .example = "x * y",
       .family = Family::kArithmetic,
       .along = kEachElement,
       .type = promoted_to_float,
       .value =
           [](const Node&, const Arrays& x) {
             return map([](double a, double b) { return a == 0 ? 0 : a * b; }, x[0], x[1]);
           },
       .derivative = Derivative{product_rule},
       .error = product_error,
       .cuda = CudaStep{"a == 0 ? 0 : a * b"},
       .degree = Degree::kProduct},
      {.name = "divide",
       .example = "x / y",
       .family = Family::kArithmetic,
       .along = kEachElement,
       .type = promoted_to_float,
       .value = [](const Node&, const Arrays& x) { return map(std::divides(), x[0], x[1]); },
       // In terms of the quotient, so that no power of the divisor leaves a narrow format's range.
       .derivative = Derivative{[](Expr y, Expr g, size_t which) {
         return which == 0 ? g / y.argument(1) : -chain(g / y.argument(1), y);
       }},
       // A kernel may multiply by a rounded reciprocal, whose error a whole row shares.
       .error =
           [](const Step& step) {
             OwnError error = one_rounding(step);
             error.systematic =
                 map([u = step.precision.compute.unit()](double y) { return u * y; }, step.y);
             return error;
           },
       .cuda = CudaStep{"a / b"},
       .degree = Degree::kQuotient,
       .domain = [](const Node&) { return Domain{.argument = 1, .pole = true}; }},
      // The same number, with the rounding of `dtype` allowed.
      {.name = "cast",
       .example = "cast(x, f32) * y",
       .family = Family::kAlias,
       .along = kEachElement,
       .type = [](const Graph& graph, Node& node) { node.shape = graph[node.arguments[0]].shape; },
       .value = first_value,
       .derivative = Derivative{[](Expr y, Expr g, size_t) { return cast(g, y.node().dtype); }},
       .error = [](const Step& step) { return OwnError{format_of(step.node.dtype)}; },
       .cuda = CudaStep{.run =
                            [](cuda::Context&, const Node& node, const DeviceArrays& x) {
                              return cuda::computed({"a"}, x, node.dtype);
                            }},
       .degree = Degree::kLinear},
      // The same number, which a kernel may have rounded in another way. So may it the gradient.
      // `number` only keeps several of one argument apart.
      {.name = "rounded_again",
       .example = "rounded_again(x) * y",
       .family = Family::kArithmetic,
       .along = kEachElement,
       .type = promoted_to_float,
       .value = first_value,
       .derivative = Derivative{[](Expr y, Expr g, size_t) {
         return elementwise("rounded_again", {g}, y.node().number);
       }},
       .error = one_rounding,
       .cuda = CudaStep{"a"},
       .in_language = true},
      alias("stop_gradient", "x * stop_gradient(y)", kEachElement, {}),
      // If the graph has a GradientRule for its `number`, that rule replaces this derivative. Whole
      // numbers can get a gradient in this way, so it is never discrete.
      {.name = "custom_gradient",
       .example = "custom_gradient(x * y, [x], 0)",
       .family = Family::kAlias,
       .along = kEachElement,
       .type =
           [](const Graph& graph, Node& node) {
             like_first(graph, node);
             node.discrete = false;
           },
       .value = first_value,
       .derivative = Derivative{same_gradient},
       .error = no_error,
       .cuda = CudaStep{.run = first_on_device},
       .degree = Degree::kLinear},
      // No standard form looks through it, so the value stays a node of the graph.
      alias("recorded", "recorded(x * y, 'h') ** 2", kEachElement,
            {[](Expr y, Expr g, size_t) { return recorded(g, "d" + y.node().label()); }}),
      alias("rounded_on_the_way", "logcumsumexp(x, 1)", kEachElement,
            {.rule = same_gradient, .only = 0},
            [](const Step& step) {
              const double u = step.precision.compute.unit();
              return OwnError{.systematic = map([u](double size) { return u * size; }, step.x[1])};
            }),
      // These two are differentiated in closed form, with respect to their second argument.
      alias("softmax", "softmax(x)", kAcrossItsAxes,
            {.rule = [](Expr y, Expr g, size_t) { return y * (g - sum(g * y, y.node().axes())); },
             .only = 1}),
      alias("log_softmax", "log_softmax(x, 0)", kAcrossItsAxes,
            {.rule = [](Expr y, Expr g, size_t) { return g - exp(y) * sum(g, y.node().axes()); },
             .only = 1}),
      // A term c c of a variance, beside x and c = x - mean(x). The mean gets no gradient, since
      // the terms' add up to zero.
      alias("squared_deviation", "var(x, -1) ** 2", kEachElement,
            {.rule = [](Expr y, Expr g, size_t) { return chain(2.0 * g, y.argument(2)); },
             .only = 1}),
      // sum(exp(x - m)), beside m. `number` is the logarithm of the number of terms.
      alias("normaliser", "logsumexp(x)", kEachElement, {.rule = same_gradient, .only = 0},
            [](const Step& step) {
              return step.precision.logsumexp ? logsumexp_error(step) : OwnError{};
            }),
      // The same under a product. Flash attention saves logsumexp, and forms the weights anew.
      alias("saved_normaliser", "softmax(x) @ y", kEachElement, {.rule = same_gradient, .only = 0},
            logsumexp_error),
  };
}

}  // namespace opcheck
