#include "ops/implementations/cpu/matrix_kernels.h"

#include "ops/implementations/matrix/derivatives.h"
#include "ops/implementations/matrix/gelu.h"
#include "ops/tensor/algebra.h"
#include "ops/tensor/elementary.h"
#include "ops/tensor/storage.h"

namespace opcheck {

// The formulas find these by their arguments' namespace, which an unnamed one would hide.
template <class T>
static Array<T> add(const Array<T>& a, const Array<T>& b) {
  return map([](T x, T y) { return x + y; }, a, b);
}

template <class T>
static Array<T> multiply(const Array<T>& a, const Array<T>& b) {
  return map([](T x, T y) { return x * y; }, a, b);
}

template <class T>
static Array<T> constant_beside(const Array<T>& /*other*/, const Shape& shape, double value) {
  return Array<T>::constant(shape, static_cast<T>(value));
}

// One layout, so that the bits do not depend on how a matrix was stored.
template <class T>
static Array<T> arranged(const Array<T>& a) {
  return a.dense();
}

template <class T>
static Array<T> product(const Array<T>& x, const Array<T>& y, double alpha) {
  const Array<T> plain = contract(x, y, matrix_contraction(x.shape().size()));
  return alpha == 1 ? plain : multiply(plain, constant_beside(x, plain.shape(), alpha));
}

// As matrix::gelu_tanh, with exp and tanh taken of whole arrays.
template <class T>
static Array<T> gelu_of_array(const Array<T>& z, int n) {
  using matrix::gelu_tanh_argument, matrix::gelu_tanh_from;
  const Values small =
      elementary::exp(map_to<double>([](T x) { return -2 * std::abs(gelu_tanh_argument(x)); }, z));
  // With the order fixed, the loop vectorises.
  if (n == 0) return map([](T x, T s) { return gelu_tanh_from<T>(x, 0, s, 0); }, z, small);
  if (n == 1) return map([](T x, T s) { return gelu_tanh_from<T>(x, 1, s, 0); }, z, small);
  const Values tanh_u =
      elementary::tanh(map_to<double>([](T x) { return gelu_tanh_argument(x); }, z));
  return map([n](T x, T s, T t) { return gelu_tanh_from(x, n, s, t); }, z, small, tanh_u);
}

template <class T>
static Array<T> activated(const Array<T>& z, const std::string& name, int n) {
  if (name == "gelu") return gelu_of_array(z, n);
  if (name == "gelu_erf") return map([n](T x) { return matrix::gelu_erf(x, n); }, z);
  return n == 0 ? map([](T x) { return x < 0 ? 0 : x; }, z) : map([](T x) { return x > 0; }, z);
}

template <class T>
std::vector<Array<T>> matrix_kernel(const Program& program, const Call& call,
                                    const std::vector<Array<T>>& inputs,
                                    const Format& step_format) {
  return matrix::Derivatives<Array<T>>::of(program, call, inputs, step_format);
}

template std::vector<Array<float>> matrix_kernel(const Program&, const Call&,
                                                 const std::vector<Array<float>>&, const Format&);
template std::vector<Array<double>> matrix_kernel(const Program&, const Call&,
                                                  const std::vector<Array<double>>&, const Format&);

}  // namespace opcheck
