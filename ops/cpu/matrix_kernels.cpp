#include "ops/cpu/matrix_kernels.h"

#include <numbers>

#include "ops/cpu/matrix_geometry.h"
#include "ops/tensor/storage.h"

namespace opcheck {
namespace {

// In the arithmetic below, no array stands for zero.
template <class T>
Array<T> operator+(const Array<T>& a, const Array<T>& b) {
  if (!a || !b) return a ? a : b;
  return map([](T x, T y) { return x + y; }, a, b);
}

template <class T>
Array<T> operator*(const Array<T>& a, const Array<T>& b) {
  return a && b ? map([](T x, T y) { return x * y; }, a, b) : Array<T>();
}

template <class T>
Array<T> scaled(const Array<T>& a, double factor) {
  if (factor == 1 || !a) return a;
  return map([scale = static_cast<T>(factor)](T x) { return scale * x; }, a);
}

// The n-th derivative of z Phi(z), where Phi is the normal distribution function.
template <class T>
T gelu_erf(T z, int n) {
  constexpr T kRootHalf = std::numbers::sqrt2_v<T> / 2;
  if (n == 0) return z * std::erfc(-z * kRootHalf) / 2;
  const T density = std::exp(-z * z / 2) * kRootHalf * std::numbers::inv_sqrtpi_v<T>;
  if (n == 1) return (std::erfc(-z * kRootHalf) / 2) + (z * density);
  if (density == 0) return 0;
  return density * (n == 2 ? 2 - (z * z) : z * ((z * z) - 4));
}

// The n-th derivative of z G(z), with G = (1 + tanh u) / 2 and u a cubic: z G^(n) + n G^(n-1).
template <class T>
T gelu_tanh(T z, int n) {
  constexpr T kScale = std::numbers::sqrt2_v<T> * std::numbers::inv_sqrtpi_v<T>;
  constexpr T kCubic = kScale * static_cast<T>(0.044715);
  const T u = z * (kScale + (kCubic * z * z));
  const T small = std::exp(-2 * std::abs(u));
  const T gate = (u < 0 ? small : 1) / (1 + small);
  if (n == 0) return z * gate;
  if (small == 0) return n == 1 ? gate : 0;
  const T slope = 2 * small / ((1 + small) * (1 + small));  // of G in u
  const T t = std::tanh(u);
  const T u1 = kScale + (3 * kCubic * z * z);
  const T u2 = 6 * kCubic * z;
  const std::array<T, 4> g{
      gate, slope * u1, slope * (u2 - (2 * t * u1 * u1)),
      slope * ((6 * kCubic) - (6 * t * u1 * u2) + (((6 * t * t) - 2) * u1 * u1 * u1))};
  return (z * g[n]) + (static_cast<T>(n) * g[n - 1]);
}

template <class T>
class Kernels {
 public:
  using A = Array<T>;

  Kernels(const Program& program, const std::vector<A>& inputs, const Format& step_format)
      : geometry_(matrix_geometry(program)),
        inputs_(inputs),
        step_format_(step_format),
        arity_(program.level(0).inputs.size()),
        first_(operands(0)) {}

  std::vector<A> order0() const { return {f(0, z(true))}; }

  std::vector<A> order1() const {
    const A g = like_out(arity_) * f(1, z());
    return gradients(px(g, first_.y), py(first_.x, g), g);
  }

  std::vector<A> order2() const {
    const auto& [x, y, c] = first_;
    const auto [a, b, e] = operands(arity_ + 1);
    const A v = like_out(arity_);
    const A at = z();
    const A f1 = f(1, at);
    const A t = p(a, y) + p(x, b) + e;
    const A g = v * f1;
    const A h = v * f(2, at) * t;
    std::vector<A> results = gradients(px(h, y) + px(g, b), py(x, h) + py(a, g), h);
    results.push_back(f1 * t);
    return results;
  }

  std::vector<A> order3() const {
    const auto& [x, y, c] = first_;
    const auto [a, b, e] = operands(arity_ + 1);
    const auto [pp, q, r] = operands((2 * arity_) + 1);
    const A v = like_out(arity_);
    const A w = like_out((3 * arity_) + 1);
    const A at = z();
    const A f1 = f(1, at);
    const A f2 = f(2, at);
    const A t = p(a, y) + p(x, b) + e;
    const A s = p(pp, y) + p(x, q) + r;
    const A m = p(pp, b) + p(a, q);
    const A g = v * f1;
    const A h = v * f2 * t;
    const A k = v * (f(3, at) * t * s + f2 * m) + w * f2 * t;
    const A j = v * f2 * s + w * f1;
    std::vector<A> results =
        gradients(px(k, y) + px(j, b) + px(h, q), py(x, k) + py(a, j) + py(pp, h), k);
    results.push_back(f2 * t * s + f1 * m);
    for (const A& each : gradients(px(j, y) + px(g, q), py(x, j) + py(pp, g), j)) {
      results.push_back(each);
    }
    return results;
  }

 private:
  // Tensors shaped like x, y and c: the first two as batches of matrices, the third through B.
  struct Operands {
    A x, y, c;
  };

  // Packed into one layout, so that the bits do not depend on how a matrix was stored.
  A packed(const A& stored, const MatrixOperand& operand) const {
    if (!stored) return {};
    const Shape& shape = operand.matrices;
    return stored.permuted(operand.order)
        .dense()
        .reshaped(shape)
        .expanded(joined(geometry_.batch, {shape.end()[-2], shape.back()}));
  }

  A unpacked(const A& gradient, const MatrixOperand& operand) const {
    if (!gradient) return {};
    Shape turned;
    for (const int64_t axis : operand.order) turned.push_back(operand.stored[axis]);
    return sum_to(gradient, operand.matrices)
        .reshaped(turned)
        .permuted(inverse_order(operand.order));
  }

  Operands operands(size_t at) const {
    const bool has_c = arity_ > 2 && inputs_[at + 2] && geometry_.beta != 0;
    return {packed(inputs_[at], geometry_.x), packed(inputs_[at + 1], geometry_.y),
            has_c ? scaled(inputs_[at + 2], geometry_.beta)
                        .expanded(geometry_.out)
                        .reshaped(geometry_.product)
                  : A()};
  }

  A like_out(size_t slot) const { return inputs_[slot].reshaped(geometry_.product); }

  // `g` is what B* applies to.
  std::vector<A> gradients(const A& dx, const A& dy, const A& g) const {
    std::vector<A> results{unpacked(dx, geometry_.x), unpacked(dy, geometry_.y)};
    if (arity_ == 2) return results;
    const bool has_c = g && inputs_[2] && geometry_.beta != 0;
    results.push_back(
        has_c ? scaled(sum_to(g.reshaped(geometry_.out), inputs_[2].shape()), geometry_.beta)
              : A());
    return results;
  }

  A p(const A& x, const A& y) const {
    if (!x || !y) return {};
    return scaled(contract(x, y, matrix_contraction(x.shape().size())), geometry_.alpha);
  }
  static A turned(const A& x) { return x ? x.permuted(matrix_transposition(x.shape().size())) : x; }
  A px(const A& g, const A& y) const { return p(g, turned(y)); }
  A py(const A& x, const A& g) const { return p(turned(x), g); }

  // Computed only where f needs it.
  A z(bool for_value = false) const {
    if (!for_value && geometry_.activation == "none") return {};
    return rounded(rounded(p(first_.x, first_.y), step_format_) + first_.c, step_format_);
  }

  // The n-th derivative of the activation.
  A f(int n, const A& z) const {
    const std::string& name = geometry_.activation;
    if (name == "gelu") return map([n](T x) { return gelu_tanh(x, n); }, z);
    if (name == "gelu_erf") return map([n](T x) { return gelu_erf(x, n); }, z);
    if (n >= 2) return {};
    if (name == "none") return n == 0 ? z : A::constant(geometry_.product, 1);
    return n == 0 ? map([](T x) { return x < 0 ? 0 : x; }, z) : map([](T x) { return x > 0; }, z);
  }

  MatrixGeometry geometry_;
  const std::vector<A>& inputs_;
  Format step_format_;
  size_t arity_;
  Operands first_;
};

}  // namespace

template <class T>
std::vector<Array<T>> matrix_kernel(const Program& program, int order,
                                    const std::vector<Array<T>>& inputs,
                                    const Format& step_format) {
  using K = Kernels<T>;
  constexpr std::array kOrders{&K::order0, &K::order1, &K::order2, &K::order3};
  std::vector<Array<T>> results = (K(program, inputs, step_format).*kOrders.at(order))();
  for (size_t i = 0; i < results.size(); ++i) {
    const Slot& slot = program.level(order).outputs[i];
    if (!slot.present()) continue;
    results[i] = results[i] ? results[i].reshaped(slot.shape) : Array<T>::constant(slot.shape, 0);
  }
  return results;
}

template std::vector<Array<float>> matrix_kernel(const Program&, int,
                                                 const std::vector<Array<float>>&, const Format&);
template std::vector<Array<double>> matrix_kernel(const Program&, int,
                                                  const std::vector<Array<double>>&, const Format&);

}  // namespace opcheck
