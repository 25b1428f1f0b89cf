// Special functions of one number, right to a few places in the last. Outside its domain, each is
// NaN. They come from Boost.Math, Eigen and the C library.
#pragma once

namespace opcheck::special {

double gamma(double x);
double lgamma(double x);
// Order 0 is the digamma function.
double polygamma(int order, double x);
// The regularised incomplete gamma functions: P, and Q = 1 - P.
double gammainc(double a, double x);
double gammaincc(double a, double x);
// Hurwitz's.
double zeta(double s, double q);

double erfinv(double x);
// exp(x^2) erfc(x).
double erfcx(double x);
// The logarithm and the inverse of the normal distribution function.
double log_ndtr(double x);
double ndtri(double p);

// Bessel's functions, of any whole order. The last two are exp(-|x|) I and exp(x) K.
double bessel_j(int order, double x);
double bessel_y(int order, double x);
double bessel_i(int order, double x);
double bessel_k(int order, double x);
double bessel_ie(int order, double x);
double bessel_ke(int order, double x);

}  // namespace opcheck::special
