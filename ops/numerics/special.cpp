#include "ops/numerics/special.h"

#include <boost/math/special_functions/bessel.hpp>
#include <boost/math/special_functions/erf.hpp>
#include <boost/math/special_functions/gamma.hpp>
#include <boost/math/special_functions/polygamma.hpp>
#include <numbers>
#include <unsupported/Eigen/SpecialFunctions>

#include "ops/tensor/scalar.h"

namespace opcheck::special {
namespace {

namespace policies = boost::math::policies;
using Wide = long double;

// Errors give NaN or an infinity, and throw nothing.
constexpr policies::policy<policies::domain_error<policies::ignore_error>,
                           policies::pole_error<policies::ignore_error>,
                           policies::overflow_error<policies::ignore_error>,
                           policies::evaluation_error<policies::ignore_error>,
                           policies::rounding_error<policies::ignore_error>>
    kQuiet;

// From here on exp(x) leaves the range of Wide, and a few terms of the asymptotic series are exact.
constexpr double kLargeExponent = 1e4;
constexpr int kAsymptoticTerms = 8;

Wide scaled_erfc(Wide x) {
  if (x < 0 || x * x < kLargeExponent) return std::exp(x * x) * std::erfc(x);
  Wide total = 1;
  for (int k = kAsymptoticTerms; k > 0; --k) total = 1 - (total * ((2 * k) - 1) / (2 * x * x));
  return total * std::numbers::inv_sqrtpi_v<Wide> / x;
}

// Hankel's series, which is that of exp(x) K(x) sqrt(2 x / pi), and at -x that of I.
Wide hankel_series(int order, Wide x) {
  Wide total = 1;
  for (int k = kAsymptoticTerms; k > 0; --k) {
    const Wide odd = (2 * k) - 1;
    total = 1 + (total * ((Wide{4} * order * order) - (odd * odd)) / (8 * k * x));
  }
  return total;
}

Wide scaled_i(int order, double x) {
  const Wide size = std::abs(x);
  const Wide value =
      size < kLargeExponent
          ? std::exp(-size) * boost::math::cyl_bessel_i(Wide(std::abs(order)), size, kQuiet)
          : hankel_series(order, -size) / std::sqrt(2 * std::numbers::pi_v<Wide> * size);
  return x < 0 && order % 2 != 0 ? -value : value;
}

Wide scaled_k(int order, Wide x) {
  if (x <= 0) return x == 0 ? kInfinity : kNaN;
  return x < kLargeExponent
             ? std::exp(x) * boost::math::cyl_bessel_k(Wide(std::abs(order)), x, kQuiet)
             : hankel_series(order, x) * std::sqrt(std::numbers::pi_v<Wide> / (2 * x));
}

// P or Q where Boost's functions leave it open; else nothing.
std::optional<double> lower_gamma_at_edge(double a, double x) {
  if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || std::isinf(a)))) return kNaN;
  if (a == 0 || std::isinf(x)) return 1;
  return std::isinf(a) ? std::optional(0.0) : std::nullopt;
}

}  // namespace

double gamma(double x) { return std::tgamma(x); }

double lgamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

double polygamma(int order, double x) {
  if (std::isnan(x) || x == -kInfinity) return kNaN;
  if (x == kInfinity) return order == 0 ? x : 0;
  if (x > 0 || x != std::floor(x))
    return static_cast<double>(boost::math::polygamma(order, Wide{x}, kQuiet));
  // At a pole, only the odd orders have one limit from both sides.
  if (order % 2 == 1) return kInfinity;
  return x == 0 ? -1 / x : kNaN;
}

double gammainc(double a, double x) {
  const std::optional<double> edge = lower_gamma_at_edge(a, x);
  return edge ? *edge : static_cast<double>(boost::math::gamma_p(Wide{a}, Wide{x}, kQuiet));
}

double gammaincc(double a, double x) {
  const std::optional<double> edge = lower_gamma_at_edge(a, x);
  return edge ? 1 - *edge : static_cast<double>(boost::math::gamma_q(Wide{a}, Wide{x}, kQuiet));
}

double zeta(double s, double q) {
  constexpr double kLowest = -1e6;  // Eigen adds a term for each step up to a positive q.
  return q > kLowest ? Eigen::numext::zeta(s, q) : kNaN;
}

double erfinv(double x) {
  if (!(std::abs(x) < 1)) return std::abs(x) == 1 ? x * kInfinity : kNaN;
  return static_cast<double>(boost::math::erf_inv(Wide{x}, kQuiet));
}

double erfcx(double x) { return static_cast<double>(scaled_erfc(x)); }

double log_ndtr(double x) {
  const Wide z = x / std::numbers::sqrt2_v<Wide>;
  return static_cast<double>(x > 0 ? std::log1p(-std::erfc(z) / 2)
                                   : std::log(scaled_erfc(-z) / 2) - (z * z));
}

double ndtri(double p) {
  if (!(p > 0 && p < 1)) return p == 0 || p == 1 ? (p - 0.5) * kInfinity : kNaN;
  return static_cast<double>(-std::numbers::sqrt2_v<Wide> *
                             boost::math::erfc_inv(2 * Wide{p}, kQuiet));
}

double bessel_j(int order, double x) { return static_cast<double>(jnl(order, x)); }
double bessel_y(int order, double x) { return static_cast<double>(ynl(order, x)); }

double bessel_i(int order, double x) {
  return static_cast<double>(std::exp(Wide{std::min(std::abs(x), kLargeExponent)}) *
                             scaled_i(order, std::clamp(x, -kLargeExponent, kLargeExponent)));
}

double bessel_k(int order, double x) {
  return static_cast<double>(std::exp(Wide{-x}) * scaled_k(order, x));
}

double bessel_ie(int order, double x) { return static_cast<double>(scaled_i(order, x)); }
double bessel_ke(int order, double x) { return static_cast<double>(scaled_k(order, x)); }

}  // namespace opcheck::special
