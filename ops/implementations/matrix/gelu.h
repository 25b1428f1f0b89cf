// GELU and its first three derivatives. NVRTC compiles this text too, and has no headers.
#ifndef OPCHECK_MATRIX_GELU_H
#define OPCHECK_MATRIX_GELU_H

#ifndef OPCHECK_KERNEL_TEXT
#include <cmath>
#endif

namespace opcheck::matrix {

#ifndef OPCHECK_KERNEL_TEXT
using std::erfc, std::exp, std::fabs, std::tanh;
#endif

constexpr double kRootHalf = 0.70710678118654752440;
constexpr double kRootTwoOverPi = 0.79788456080286535588;

// The n-th derivative of z Phi(z), where Phi is the normal distribution function.
template <class T>
T gelu_erf(T z, int n) {
  if (n == 0) return z * erfc(-z * T(kRootHalf)) / 2;
  const T density = exp(-z * z / 2) * T(kRootTwoOverPi / 2);
  if (n == 1) return (erfc(-z * T(kRootHalf)) / 2) + (z * density);
  if (density == 0) return 0;
  return density * (n == 2 ? 2 - (z * z) : z * ((z * z) - 4));
}

constexpr double kGeluCubic = kRootTwoOverPi * 0.044715;

template <class T>
T gelu_tanh_argument(T z) {
  return z * (T(kRootTwoOverPi) + (T(kGeluCubic) * z * z));
}

// The n-th derivative of z G(z), with G = (1 + tanh u) / 2 and u a cubic: z G^(n) + n G^(n-1).
// The caller gives small = exp(-2 |u|) and, from the second derivative, t = tanh u.
template <class T>
T gelu_tanh_from(T z, int n, T small, T t) {
  const T cubic = T(kGeluCubic);
  const T gate = (z < 0 ? small : 1) / (1 + small);
  if (n == 0) return z * gate;
  if (small == 0) return n == 1 ? gate : 0;
  const T slope = 2 * small / ((1 + small) * (1 + small));  // of G in u
  const T u1 = T(kRootTwoOverPi) + (3 * cubic * z * z);
  const T g1 = slope * u1;
  if (n == 1) return (z * g1) + gate;
  const T u2 = 6 * cubic * z;
  const T g2 = slope * (u2 - (2 * t * u1 * u1));
  if (n == 2) return (z * g2) + (2 * g1);
  const T g3 = slope * ((6 * cubic) - (6 * t * u1 * u2) + (((6 * t * t) - 2) * u1 * u1 * u1));
  return (z * g3) + (3 * g2);
}

template <class T>
T gelu_tanh(T z, int n) {
  const T u = gelu_tanh_argument(z);
  return gelu_tanh_from<T>(z, n, exp(-2 * fabs(u)), n < 2 ? T(0) : tanh(u));
}

}  // namespace opcheck::matrix

#endif
