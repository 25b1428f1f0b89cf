#include "ops/graph/complex.h"

#include <functional>

#include "ops/support/text.h"

namespace opcheck {
namespace {

constexpr double kLargestRepeatedPower = 64;

bool is_zero(Expr x) { return constant_value(x) == 0; }
Expr zeros_like(Expr x) { return expand(constant(*x.graph, 0), x.shape()); }
Expr sin(Expr x) { return elementwise("sin", {x}); }
Expr cos(Expr x) { return elementwise("cos", {x}); }
Expr sinh(Expr x) { return elementwise("sinh", {x}); }
Expr cosh(Expr x) { return elementwise("cosh", {x}); }

// A part that is known to be zero gives no term, as in a kernel for a real factor.
Complex bilinear(Complex a, Complex b, const std::function<Expr(Expr, Expr)>& product) {
  const auto term = [&](Expr x, Expr y) {
    return is_zero(x) || is_zero(y) ? zeros_like(product(x, y)) : product(x, y);
  };
  return {term(a.re, b.re) - term(a.im, b.im), term(a.re, b.im) + term(a.im, b.re)};
}

Expr squared_size(Complex z) { return square(z.re) + square(z.im); }

// The two, element by element in turn along an axis.
Expr interleaved(Expr even, Expr odd, int64_t axis) {
  Shape apart = even.shape();
  apart.insert(apart.begin() + axis + 1, 1);
  Shape shape = even.shape();
  shape[axis] *= 2;
  return reshape(concat({reshape(even, apart), reshape(odd, apart)}, axis + 1), shape);
}

}  // namespace

Complex Complex::from_parts(Expr re, Expr im) {
  const Shape shape = (re + im).shape();
  return {expand(re, shape), expand(im, shape)};
}

Complex Complex::from_real(Expr x) { return {x, zeros_like(x)}; }

Complex Complex::from_pairs(Expr pairs) {
  if (pairs.rank() == 0 || pairs.size(-1) != 2) {
    throw Error(cat("pairs of real and imaginary parts need a last axis of 2, but the shape is ",
                    shape_text(pairs.shape())));
  }
  const int64_t last = pairs.rank() - 1;
  const auto part = [&](int64_t i) {
    return squeeze(slice(pairs, {last, i, 1, 1}), axis_bit(last));
  };
  return {part(0), part(1)};
}

Expr Complex::pairs() const {
  const Expr source{re.graph, re.graph->behind_views(re.id)};
  const Shape shape = joined(re.shape(), {2});
  if (source.shape() == shape && from_pairs(source).re.id == re.id &&
      from_pairs(source).im.id == im.id)
    return source;
  const auto column = [&](Expr x) { return reshape(x, joined(re.shape(), {1})); };
  return concat({column(re), column(im)}, -1);
}

Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }

Complex operator*(Complex a, Complex b) {
  return bilinear(a, b, [](Expr x, Expr y) { return x * y; });
}

Complex operator/(Complex a, Complex b) {
  if (is_zero(b.im)) return {a.re / b.re, is_zero(a.im) ? zeros_like(a.re / b.re) : a.im / b.re};
  return a * conj(b) / Complex::from_real(squared_size(b));
}

Complex matmul(Complex a, Complex b) {
  return bilinear(a, b, [](Expr x, Expr y) { return matmul(x, y); });
}

Expr abs(Complex z) {
  const Expr squared = squared_size(z);
  return where(equal(squared, 0.0), 0.0, power(squared, 0.5));
}

// On the negative x axis the angle jumps by a full turn. There it is continued from the side that
// the sign of zero chooses.
Expr angle_of(Expr y, Expr x) {
  const Expr angle = elementwise("arctan2", {y, x});
  const Expr on_cut = less(0.0, where(equal(y, 0.0), -x, 0.0));
  const Expr slope = y / where(on_cut, x, 1.0);
  return where(on_cut, straight_through(elementwise("arctan", {slope}), angle), angle);
}

Expr angle(Complex z) { return where(equal(squared_size(z), 0.0), 0.0, angle_of(z.im, z.re)); }

Complex polar(Expr size, Expr angle) { return {size * cos(angle), size * sin(angle)}; }

Complex exp(Complex z) { return polar(exp(z.re), z.im); }

Complex expm1(Complex z) {
  return {(elementwise("expm1", {z.re}) * cos(z.im)) - (2.0 * square(sin(0.5 * z.im))), exp(z).im};
}

Complex log(Complex z) { return {log(abs(z)), angle(z)}; }
Complex sinh(Complex z) { return {sinh(z.re) * cos(z.im), cosh(z.re) * sin(z.im)}; }
Complex cosh(Complex z) { return {cosh(z.re) * cos(z.im), sinh(z.re) * sin(z.im)}; }

// In terms of tanh(x) and 1 / cosh(x)^2, which do not overflow.
Complex tanh(Complex z) {
  const Expr t = tanh(z.re);
  const Expr slope = elementwise("tanh_slope", {z.re});
  const Expr divisor = square(t) + (slope * square(cos(z.im)));
  return {t / divisor, slope * sin(z.im) * cos(z.im) / divisor};
}

Complex power(Complex z, Complex exponent) {
  if (!is_zero(exponent.im)) return exp(exponent * log(z));
  const std::optional<double> n =
      exponent.re.rank() == 0 ? constant_value(exponent.re) : std::nullopt;
  if (!n) return polar(elementwise("tensor_power", {abs(z), exponent.re}), exponent.re * angle(z));
  if (*n != std::trunc(*n) || std::abs(*n) > kLargestRepeatedPower)
    return polar(power(abs(z), *n), *n * angle(z));
  const auto to_the = [&](double k) {
    return power(z, Complex::from_real(constant(*z.re.graph, k)));
  };
  if (*n == 0) return Complex::from_real(power(z.re, 0));
  if (*n == 1) return z;
  if (*n < 0) return to_the(0) / to_the(-*n);
  const Complex half = to_the(std::floor(*n / 2));
  return std::fmod(*n, 2) == 0 ? half * half : half * half * z;
}

Complex fourier(Complex z, Axes axes, bool is_inverse) {
  const Expr pairs = z.pairs();
  return Complex::from_pairs(make(*pairs.graph, {.primitive = &primitive_named("fourier"),
                                                 .arguments = {pairs.id},
                                                 .number = is_inverse ? 1.0 : 0.0,
                                                 .parameter = axes}));
}

Expr as_real_matrix(Complex a) {
  const int64_t rows = checked_axis(-2, a.re.rank());
  return interleaved(interleaved(a.re, -a.im, rows + 1), interleaved(a.im, a.re, rows + 1), rows);
}

Complex from_real_matrix(Expr a) {
  const auto every_other = [](Expr x, int64_t axis, int64_t start) {
    return slice(x, {axis, start, 2, x.size(axis) / 2});
  };
  const Expr columns = every_other(a, a.rank() - 1, 0);
  return {every_other(columns, a.rank() - 2, 0), every_other(columns, a.rank() - 2, 1)};
}

}  // namespace opcheck
