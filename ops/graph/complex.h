// Complex numbers as two real tensors, so that their derivatives and errors follow from real steps.
//
// The gradient of a real loss L with respect to z is then dL/dx + i dL/dy, which is PyTorch's
// convention. In memory and between ops, the two parts are *paired* in a last axis of length 2.
#pragma once

#include "ops/graph/expr.h"

namespace opcheck {

struct Complex {
  Expr re;
  Expr im;  // of the same shape

  // The parts are broadcast to one shape.
  static Complex from_parts(Expr re, Expr im);
  static Complex from_real(Expr x);
  static Complex from_pairs(Expr pairs);
  Expr pairs() const;
};

inline Complex operator-(Complex z) { return {-z.re, -z.im}; }
inline Complex conj(Complex z) { return {z.re, -z.im}; }
Complex operator+(Complex a, Complex b);
Complex operator*(Complex a, Complex b);
Complex operator/(Complex a, Complex b);
Complex matmul(Complex a, Complex b);

// As in PyTorch, both have the gradient 0 at the origin.
Expr abs(Complex z);
Expr angle(Complex z);
// arctan2, for finite differences that do not cross its jump.
Expr angle_of(Expr y, Expr x);
Complex polar(Expr size, Expr angle);

Complex exp(Complex z);
Complex expm1(Complex z);
Complex log(Complex z);
Complex sinh(Complex z);
Complex cosh(Complex z);
Complex tanh(Complex z);
Complex power(Complex z, Complex exponent);

// Neither direction divides by the length.
Complex fourier(Complex z, Axes axes, bool is_inverse);

// The real matrix that acts on pairs as the complex one does on numbers, and the way back.
Expr as_real_matrix(Complex a);
Complex from_real_matrix(Expr a);

}  // namespace opcheck
