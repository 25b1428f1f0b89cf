// Elementary functions. A library computes each to a few roundings. Part of that error is a
// polynomial's, which is smooth, so that it does not average out on a narrow range.
#include <numbers>

#include "ops/primitives/parts.h"
#include "ops/tensor/elementary.h"

namespace opcheck {
namespace {

using limits::Approximation;
using std::numbers::ln10;
using std::numbers::ln2;

// `more(x, y)` is what this function adds to the error that all have.
template <class More>
OwnError function_error(const Step& step, const Approximation& fast, const More& more) {
  const Precision& precision = step.precision;
  const double u = precision.compute.unit();
  // Vector libraries flush their subnormal results, and clamp exp's argument to stay above them.
  const double tiny = precision.compute.smallest_normal();
  const double least = precision.absolute_sigmoids && step.node.is_any({"sigmoid", "tanh"}) ? 1 : 0;
  const auto random = [=](double x, double y) {
    const double size = std::max(std::abs(y), least);
    const double usual = size == 0 ? 0 : std::max(limits::kFunctionRoundings * u * size, tiny);
    return quadrature(usual, more(x, y));
  };
  const Approximation rough = precision.fast_functions ? fast : Approximation{};
  const auto smooth = [=](double x, double y) {
    const double relative = u + rough.relative + (rough.per_argument * std::abs(x));
    return std::copysign(rough.absolute, y) + times(y, relative);
  };
  return {one_rounding(step).rounding, map(random, step.x[0], step.y),
          map(smooth, step.x[0], step.y)};
}

template <const Approximation& kFast>
OwnError library_error(const Step& step) {
  return function_error(step, kFast, [](double, double) { return 0.0; });
}

// As 2^(x log2 e), the product is rounded. With `kTail`, only negative x are exponentiated.
template <const Approximation& kFast, bool kTail = false>
OwnError exponential_error(const Step& step) {
  const double u = step.precision.compute.unit();
  const double tiny = step.precision.compute.smallest_normal();
  return function_error(step, kFast, [=](double x, double y) {
    return kTail && x > 0 ? 0 : std::max(std::abs(times(y, u * x / 2)), tiny);
  });
}

// Its tail is exp(-x^2) times a slow factor, and the square is rounded.
OwnError erfc_error(const Step& step) {
  const double u = step.precision.compute.unit();
  const double tiny = step.precision.compute.smallest_normal();
  return function_error(step, limits::kFastPower, [=](double x, double y) {
    return x > 0 ? std::max(times(y, u * x * x), tiny) : 0;
  });
}

// As exp(b log a), the logarithm and the product are rounded. A derivative's exponent is too.
OwnError tensor_power_error(const Step& step) {
  const double u = (2 * step.precision.compute.unit()) +
                   (step.node.number != 0 ? step.precision.intermediate.unit() : 0);
  return function_error(step, limits::kFastPower,
                        [u](double, double y) { return times(y, u * std::log(std::abs(y))); });
}

// The unit of a factor that is both computed and stored.
double stored_unit(const Precision& precision) {
  return std::hypot(limits::kFunctionRoundings * precision.compute.unit(),
                    precision.intermediate.unit());
}

// 1 - tanh^2 loses digits until tanh saturates.
OwnError tanh_slope_error(const Step& step) {
  return function_error(
      step, limits::kFastTanhSlope,
      [u = stored_unit(step.precision)](double, double y) { return std::min(2 * u, y); });
}

// y (1 - y) does so where y is near 1.
OwnError sigmoid_slope_error(const Step& step) {
  return function_error(step, limits::kFastSigmoid,
                        [u = stored_unit(step.precision)](double x, double y) {
                          return std::min(x > 0 ? u : u * y, y);
                        });
}

// As 1 - 2 sigmoid, tanh is good only to an absolute error.
OwnError tanh_factor_error(const Step& step) {
  return function_error(step, limits::kFastTanhSlope,
                        [u = stored_unit(step.precision)](double, double) { return u; });
}

// exp(-scale |x|), which neither overflows nor cancels.
Values decay(const Values& x, double scale) {
  return elementary::exp(map([scale](double a) { return -scale * std::abs(a); }, x));
}

Values sigmoid_of(const Values& x) {
  return map([](double a, double e) { return (a < 0 ? e : 1) / (1 + e); }, x, decay(x, 1));
}

Values softplus_of(const Values& x) {
  return map([](double a, double rest) { return (a > 0 ? a : 0) + rest; }, x,
             elementary::log1p(decay(x, 1)));
}

// The slope of sigmoid for a scale of 1, and of tanh for 2.
template <int kScale>
Values slope_of(const Values& x) {
  return map([](double e) { return kScale * kScale * e / ((1 + e) * (1 + e)); }, decay(x, kScale));
}

Values power_of(const Node& node, const Arrays& x) {
  if (node.number == 0.5) return map([](double a) { return std::sqrt(a); }, x[0]);
  if (node.number == -0.5) return map([](double a) { return 1 / std::sqrt(a); }, x[0]);
  if (node.number == 3) return map([](double a) { return a * a * a; }, x[0]);
  return elementary::pow(x[0], Values::constant(x[0].shape(), node.number));
}

Expr tensor_power_rule(Expr y, Expr g, size_t which) {
  const Expr a = y.argument(0);
  const Expr b = y.argument(1);
  if (which == 1) return chain(g, chain(y, log(a)));
  const double offset = y.node().number;
  return chain(g, chain(b + offset, elementwise("tensor_power", {a, b}, offset - 1)));
}

Domain logarithm_domain(const Node& /*node*/) { return {.positive = true, .pole = true}; }

Domain unit_domain(const Node& /*node*/) { return {.lowest = -1, .highest = 1}; }

// A function of one element, by its value and its slope in x and y = f(x).
struct Elementary {
  PrimitiveName name;
  Required<std::string_view> example;
  Required<OwnError (*)(const Step&)> error;
  Required<std::string_view> cuda;
  Domain (*domain)(const Node&) = nullptr;
  bool in_language = true;
};

template <Values (*kValue)(const Values&), class Slope>
Primitive function(const Elementary& f, Slope /*slope*/) {
  return {.name = f.name,
          .example = f.example,
          .family = Family::kArithmetic,
          .along = kEachElement,
          .type = promoted_to_float,
          .value = [](const Node&, const Arrays& x) { return kValue(x[0]); },
          .derivative = Derivative{[](Expr y, Expr g, size_t) {
            return chain(g, Slope()(y.argument(0), y));
          }},
          .error = f.error,
          .cuda = CudaStep{f.cuda},
          .in_language = f.in_language,
          .has_tails = f.domain == nullptr,
          .domain = f.domain};
}

// For a function that is periodic, or that changes slowly everywhere.
Primitive without_tails(Primitive function) {
  function.has_tails = false;
  return function;
}

Expr of(PrimitiveName name, Expr x) { return elementwise(name, {x}); }

}  // namespace

Primitives function_primitives() {
  using namespace limits;
  using std::numbers::inv_sqrtpi;
  namespace e = elementary;
  return {
      function<e::exp>({"exp", "exp(x)", exponential_error<kFastExp>, "exp(a)"},
                       [](Expr, Expr y) { return y; }),
      function<e::exp2>({"exp2", "exp2(x)", exponential_error<kFastExp>, "exp2(a)"},
                        [](Expr, Expr y) { return ln2 * y; }),
      function<e::expm1>({"expm1", "expm1(x)", library_error<kFastExpm1>, "expm1(a)"},
                         [](Expr, Expr y) { return y + 1.0; }),
      function<e::log>({"log", "log(x)", library_error<kFastOther>, "log(a)", logarithm_domain},
                       [](Expr x, Expr) { return 1.0 / x; }),
      function<e::log2>({"log2", "log2(x)", library_error<kFastOther>, "log2(a)", logarithm_domain},
                        [](Expr x, Expr) { return (1 / ln2) / x; }),
      function<e::log10>(
          {"log10", "log10(x)", library_error<kFastOther>, "log10(a)", logarithm_domain},
          [](Expr x, Expr) { return (1 / ln10) / x; }),
      without_tails(function<e::log1p>({"log1p", "log1p(x)", library_error<kFastOther>, "log1p(a)"},
                                       [](Expr x, Expr) { return 1.0 / (x + 1.0); })),
      without_tails(function<e::sin>({"sin", "sin(x)", library_error<kFastOther>, "sin(a)"},
                                     [](Expr x, Expr) { return of("cos", x); })),
      without_tails(function<e::cos>({"cos", "cos(x)", library_error<kFastOther>, "cos(a)"},
                                     [](Expr x, Expr) { return -of("sin", x); })),
      without_tails(function<e::tan>({"tan", "tan(x / 4)", library_error<kFastOther>, "tan(a)"},
                                     [](Expr, Expr y) { return 1.0 + square(y); })),
      function<e::sinh>({"sinh", "sinh(x)", exponential_error<kFastExpm1>, "sinh(a)"},
                        [](Expr x, Expr) { return of("cosh", x); }),
      function<e::cosh>({"cosh", "cosh(x)", exponential_error<kFastExp>, "cosh(a)"},
                        [](Expr x, Expr) { return of("sinh", x); }),
      function<e::tanh>({"tanh", "tanh(x)", library_error<kFastTanh>, "tanh(a)"},
                        [](Expr x, Expr) { return of("tanh_slope", x); }),
      function<e::asin>(
          {"arcsin", "arcsin(x / 5)", library_error<kFastOther>, "asin(a)", unit_domain},
          [](Expr x, Expr) { return rsqrt(1.0 - square(x)); }),
      function<e::acos>(
          {"arccos", "arccos(x / 5)", library_error<kFastOther>, "acos(a)", unit_domain},
          [](Expr x, Expr) { return -rsqrt(1.0 - square(x)); }),
      function<e::atan>({"arctan", "arctan(x)", library_error<kFastOther>, "atan(a)"},
                        [](Expr x, Expr) { return 1.0 / (1.0 + square(x)); }),
      function<e::asinh>({"arcsinh", "arcsinh(x)", library_error<kFastOther>, "asinh(a)"},
                         [](Expr x, Expr) { return rsqrt(square(x) + 1.0); }),
      function<e::acosh>({"arccosh", "arccosh(1.5 + x * x)", library_error<kFastOther>, "acosh(a)",
                          [](const Node&) { return Domain{.lowest = 1}; }},
                         [](Expr x, Expr) { return rsqrt(square(x) - 1.0); }),
      function<e::atanh>(
          {"arctanh", "arctanh(x / 5)", library_error<kFastOther>, "atanh(a)", unit_domain},
          [](Expr x, Expr) { return 1.0 / (1.0 - square(x)); }),
      without_tails(function<e::cbrt>({"cbrt", "cbrt(x)", library_error<kFastPower>, "cbrt(a)"},
                                      [](Expr, Expr y) { return (1.0 / 3) / square(y); })),
      function<e::erf>({"erf", "erf(x)", library_error<kFastOther>, "erf(a)"},
                       [](Expr x, Expr) { return 2 * inv_sqrtpi * exp(-square(x)); }),
      function<e::erfc>({"erfc", "erfc(x)", erfc_error, "erfc(a)"},
                        [](Expr x, Expr) { return -2 * inv_sqrtpi * exp(-square(x)); }),
      function<sigmoid_of>(
          {"sigmoid", "sigmoid(x)", exponential_error<kFastSigmoid, true>, "sigmoid(a)"},
          [](Expr x, Expr) { return of("sigmoid_slope", x); }),
      function<softplus_of>({"softplus", "softplus(x)", exponential_error<kFastOther, true>,
                             "(a > 0 ? a : 0) + log1p(exp(-fabs(a)))"},
                            [](Expr x, Expr) { return sigmoid(x); }),

      // Parts of derivatives that kernels form by cancellation.
      function<slope_of<2>>(
          {"tanh_slope", "tanh(x)", tanh_slope_error, "4 * sigmoid_slope(2 * a)", nullptr, false},
          [](Expr x, Expr y) { return -2.0 * y * of("tanh_factor", x); }),
      function<slope_of<1>>(
          {"sigmoid_slope", "sigmoid(x)", sigmoid_slope_error, "sigmoid_slope(a)", nullptr, false},
          [](Expr x, Expr y) { return -(y * of("tanh_factor", 0.5 * x)); }),
      function<e::tanh>({"tanh_factor", "tanh(x)", tanh_factor_error, "tanh(a)", nullptr, false},
                        [](Expr x, Expr) { return of("tanh_slope", x); }),

      {.name = "arctan2",
       .example = "arctan2(x, y)",
       .family = Family::kArithmetic,
       .along = kEachElement,
       .type = promoted_to_float,
       .value = [](const Node&, const Arrays& x) { return e::atan2(x[0], x[1]); },
       .derivative = Derivative{[](Expr y, Expr g, size_t which) {
         const Expr a = y.argument(0);
         const Expr b = y.argument(1);
         return chain(g, (which == 0 ? b : -a) / (square(a) + square(b)));
       }},
       .error = library_error<kFastOther>,
       .cuda = CudaStep{"atan2(a, b)"}},
      // To the constant `number`.
      {.name = "power",
       .example = "x ** -1.3",
       .family = Family::kArithmetic,
       .along = kEachElement,
       .type = promoted_to_float,
       .value = power_of,
       .derivative = Derivative{[](Expr y, Expr g, size_t) {
         return chain(g, y.node().number * power(y.argument(0), y.node().number - 1));
       }},
       .error = library_error<kFastPower>,
       .cuda = CudaStep{"number == T(0.5) ? sqrt(a) : number == T(-0.5) ? 1 / sqrt(a) : "
                        "number == 3 ? a * a * a : pow(a, number)"},
       .domain =
           [](const Node& node) {
             return Domain{.positive = node.number != std::trunc(node.number),
                           .pole = node.number < 0};
           }},
      // a to the power b + `number`. The offset stays apart, so that a whole exponent stays whole
      // in a derivative, as a negative base needs it.
      {.name = "tensor_power",
       .example = "x ** y",
       .family = Family::kArithmetic,
       .along = kEachElement,
       .type = promoted_to_float,
       .value =
           [](const Node& node, const Arrays& x) {
             return e::pow(x[0], map([n = node.number](double b) { return b + n; }, x[1]));
           },
       .derivative = Derivative{tensor_power_rule},
       .error = tensor_power_error,
       .cuda = CudaStep{"pow(a, b + number)"},
       .domain = [](const Node&) { return Domain{.positive = true}; }},
  };
}

}  // namespace opcheck
