// Special functions. Libraries compute them less well than the elementary ones: by recurrences,
// reflections and shifts that round the argument, and with terms that cancel at the zeros.
#include <numbers>

#include "ops/numerics/special.h"
#include "ops/primitives/parts.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

// An array of `function` on each element, which takes long enough for a thread to need few.
template <class Function, class... Rest>
Values map_slowly(const Function& function, const Values& first, const Rest&... rest) {
  const auto block = [&](double* out, int64_t, int64_t count, const auto*... in) {
    for (int64_t i = 0; i < count; ++i) out[i] = function(in[i]...);
  };
  return detail::map_blocks<double>(detail::kBlock, block, first, rest...);
}

// `terms` is the size of the numbers that a library adds up to get each result.
OwnError error_from_terms(const Step& step, const Values& terms) {
  constexpr double kNudge = 0x1p-26;
  const Precision& precision = step.precision;
  const double u = precision.compute.unit();
  Arrays nudged = step.x;
  nudged.back() = map([](double x) { return x * (1 - kNudge); }, nudged.back());
  const auto random = [u, tiny = precision.compute.smallest_normal()](double y, double near,
                                                                      double size) {
    const double by_argument = is_finite(near - y) ? (near - y) / kNudge : 0;
    const double all = root_of_squares(y, by_argument, is_finite(size) ? size : 0);
    return all == 0 ? 0 : std::max(limits::kFunctionRoundings * u * all, tiny);
  };
  const double relative = u + (precision.fast_functions ? limits::kFastOther.relative : 0);
  return {one_rounding(step).rounding,
          map(random, step.y, step.node.primitive->value.part(step.node, nudged), terms),
          map([relative](double y) { return relative * y; }, step.y)};
}

template <int kTerms = 0>
OwnError special_error(const Step& step) {
  return error_from_terms(step, Values::constant(step.y.shape(), kTerms));
}

// The recurrence of digamma cancels. Those of higher orders do so only for negative arguments.
OwnError polygamma_error(const Step& step) {
  const double order = step.node.number;
  const auto terms = [order](double x) {
    if (order == 0) return limits::kDigammaTerms;
    return x < 0 ? std::exp2(order + 1) * special::gamma(order + 1) : 0;
  };
  return error_from_terms(step, map(terms, step.x[0]));
}

// The result has the factor exp(a log x - x - lgamma(a)), or is 1 less such a number.
OwnError incomplete_gamma_error(const Step& step) {
  const auto terms = [](double a, double x, double y) {
    return std::min(y, 1 - y) *
           root_of_squares(a * std::log(x), x, special::lgamma(a), 1.0 * limits::kLgammaTerms);
  };
  return error_from_terms(step, map_slowly(terms, step.x[0], step.x[1], step.y));
}

template <auto kFunction>
Values special_value(const Node& node, const Arrays& x) {
  if constexpr (std::is_same_v<decltype(kFunction), double (*)(double, double)>) {
    return map_slowly(kFunction, x[0], x[1]);
  } else if constexpr (std::is_same_v<decltype(kFunction), double (*)(int, double)>) {
    return map_slowly([n = static_cast<int>(node.number)](double a) { return kFunction(n, a); },
                      x[0]);
  } else {
    return map_slowly(kFunction, x[0]);
  }
}

struct Special {
  PrimitiveName name;
  Required<std::string_view> example;
  Required<Values (*)(const Node&, const Arrays&)> value;
  OwnError (*error)(const Step&) = special_error<>;
  Domain (*domain)(const Node&) = nullptr;
};

// `Slope` gives the derivative along the last argument, from that argument and the result.
template <class Slope>
Primitive special_function(const Special& f, Slope /*slope*/) {
  return {.name = f.name,
          .example = f.example,
          .family = Family::kArithmetic,
          .along = kEachElement,
          .type = promoted_to_float,
          .value = f.value,
          .derivative = Derivative{[](Expr y, Expr g, size_t which) {
            if (which + 1 < y.node().arguments.size()) {
              throw Error(cat(y.node().primitive->name.text(),
                              R"( has no derivative with respect to its first argument. Name the )",
                              R"(inputs behind that in "no_grad".)"));
            }
            return chain(g, Slope()(y.argument(which), y));
          }},
          .error = f.error,
          .cuda = kNotOnDevice,
          .domain = f.domain};
}

// The same function of the same argument, at another order.
Expr neighbour(Expr y, double by) {
  return elementwise(y.node().primitive->name, {y.argument(0)}, y.node().number + by);
}

Expr neighbours_difference(Expr y) {
  return y.node().number == 0 ? -neighbour(y, 1) : 0.5 * (neighbour(y, -1) - neighbour(y, 1));
}

Expr neighbours_mean(Expr y) {
  return y.node().number == 0 ? neighbour(y, 1) : 0.5 * (neighbour(y, -1) + neighbour(y, 1));
}

Expr gamma_density(Expr a, Expr x) {
  return exp(chain(a - 1.0, log(x)) - x - elementwise("lgamma", {a}));
}

Domain positive_last(const Node& node) {
  return {.argument = node.arguments.size() - 1, .positive = true};
}

}  // namespace

// Where a function has an order, that is its `number`.
Primitives special_primitives() {
  using std::numbers::inv_sqrtpi;
  using std::numbers::sqrt2;
  namespace s = special;
  return {
      special_function({"gamma", "gamma(x * x + 0.5)", special_value<s::gamma>},
                       [](Expr x, Expr y) { return y * elementwise("polygamma", {x}); }),
      special_function({"lgamma", "lgamma(x * x + 0.5)", special_value<s::lgamma>,
                        special_error<limits::kLgammaTerms>},
                       [](Expr x, Expr) { return elementwise("polygamma", {x}); }),
      special_function(
          {"polygamma", "digamma(x * x + 1)", special_value<s::polygamma>, polygamma_error},
          [](Expr, Expr y) { return neighbour(y, 1); }),
      special_function({"gammainc", "gammainc(p * p + 0.5, x * x + 0.5)",
                        special_value<s::gammainc>, incomplete_gamma_error, positive_last},
                       [](Expr x, Expr y) { return gamma_density(y.argument(0), x); }),
      special_function({"gammaincc", "gammaincc(p * p + 0.5, x * x + 0.5)",
                        special_value<s::gammaincc>, incomplete_gamma_error, positive_last},
                       [](Expr x, Expr y) { return -gamma_density(y.argument(0), x); }),
      special_function({"zeta", "zeta(p * p + 1.5, x * x + 1)", special_value<s::zeta>,
                        special_error<>, positive_last},
                       [](Expr q, Expr y) {
                         return -y.argument(0) * elementwise("zeta", {y.argument(0) + 1.0, q});
                       }),
      special_function({"erfinv", "erfinv(x / 5)", special_value<s::erfinv>, special_error<>,
                        [](const Node&) { return Domain{.lowest = -1, .highest = 1}; }},
                       [](Expr, Expr y) { return (0.5 / inv_sqrtpi) * exp(square(y)); }),
      special_function({"ndtri", "ndtri(sigmoid(x))", special_value<s::ndtri>, special_error<>,
                        [](const Node&) { return Domain{.lowest = 0, .highest = 1}; }},
                       [](Expr, Expr y) { return (sqrt2 / inv_sqrtpi) * exp(0.5 * square(y)); }),
      special_function({"erfcx", "erfcx(x / 2)", special_value<s::erfcx>},
                       [](Expr x, Expr y) { return (2.0 * x * y) - (2 * inv_sqrtpi); }),
      special_function(
          {"log_ndtr", "log_ndtr(x)", special_value<s::log_ndtr>},
          [](Expr x, Expr y) { return (inv_sqrtpi / sqrt2) * exp((-0.5 * square(x)) - y); }),
      special_function({"bessel_j", "jv(1, x)", special_value<s::bessel_j>},
                       [](Expr, Expr y) { return neighbours_difference(y); }),
      special_function({"bessel_y", "yv(0, x * x + 1)", special_value<s::bessel_y>, special_error<>,
                        positive_last},
                       [](Expr, Expr y) { return neighbours_difference(y); }),
      special_function({"bessel_i", "iv(1, x)", special_value<s::bessel_i>},
                       [](Expr, Expr y) { return neighbours_mean(y); }),
      special_function({"bessel_k", "kv(0, x * x + 1)", special_value<s::bessel_k>, special_error<>,
                        positive_last},
                       [](Expr, Expr y) { return -neighbours_mean(y); }),
      special_function(
          {"bessel_ie", "ive(1, x)", special_value<s::bessel_ie>},
          [](Expr x, Expr y) { return neighbours_mean(y) - ((less(0.0, x) - less(x, 0.0)) * y); }),
      special_function({"bessel_ke", "kve(1, x * x + 1)", special_value<s::bessel_ke>,
                        special_error<>, positive_last},
                       [](Expr, Expr y) { return y - neighbours_mean(y); }),
  };
}

}  // namespace opcheck
