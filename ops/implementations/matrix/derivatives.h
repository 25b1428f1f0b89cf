// The five matrix ops and their derivatives, written out by hand so that they are a witness
// independent of the graph.
//
// Each is out = f(z), with z = P(x, y) + B(c), where P is bilinear and B a scaled broadcast. Write
// Px and Py for P's adjoints in x and y, and B* for B's. With f', f'' and f''' taken at z:
//
//   order 1, given v:           g = v f'
//       dx = Px(g, y)                        dy = Py(x, g)                        dc = B*(g)
//   order 2, given a, b, e:     t = P(a, y) + P(x, b) + B(e),  h = v f'' t
//       d2x = Px(h, y) + Px(g, b)            d2y = Py(x, h) + Py(a, g)            d2c = B*(h)
//       d2v = f' t
//   order 3, given p, q, r, w:  s = P(p, y) + P(x, q) + B(r),  m = P(p, b) + P(a, q)
//                               k = v (f''' t s + f'' m) + w f'' t,  j = v f'' s + w f'
//       d3x = Px(k, y) + Px(j, b) + Px(h, q) d3y = Py(x, k) + Py(a, j) + Py(p, h) d3c = B*(k)
//       d3v = f'' t s + f' m
//       d3a = Px(j, y) + Px(g, q)            d3b = Py(x, j) + Py(p, g)            d3e = B*(j)
//
// The formulas serve any array type A that has views, `sum_to` and `rounded` as Array has them,
// and:
//
//   add(a, b), multiply(a, b)         element by element
//   product(x, y, alpha)              of two batches of matrices
//   activated(z, name, n)             the n-th derivative of relu, gelu or gelu_erf
//   constant_beside(a, shape, value)  in the memory that `a` is in
//   arranged(a)                       in the layout that products want
#pragma once

#include <array>

#include "ops/implementations/implementation.h"
#include "ops/implementations/matrix/geometry.h"

namespace opcheck::matrix {

// No array stands for zero.
template <class A>
A operator+(const A& a, const A& b) {
  if (!a || !b) return a ? a : b;
  return add(a, b);
}

template <class A>
A operator*(const A& a, const A& b) {
  return a && b ? multiply(a, b) : A();
}

// The product and the sum with the bias are rounded to `step_format`, as unfused kernels would
// store them.
template <class A>
class Derivatives {
 public:
  Derivatives(const Program& program, const Call& call, const std::vector<A>& inputs,
              const Format& step_format)
      : call_(call),
        geometry_(matrix_geometry(program)),
        inputs_(inputs),
        step_format_(step_format),
        arity_(program.at_order(0).inputs.size()),
        first_(operands(0)) {}

  // By slot. Only those that the call wants are meaningful.
  static std::vector<A> of(const Program& program, const Call& call, const std::vector<A>& inputs,
                           const Format& step_format) {
    constexpr std::array kOrders{&Derivatives::order0, &Derivatives::order1, &Derivatives::order2,
                                 &Derivatives::order3};
    std::vector<A> results =
        (Derivatives(program, call, inputs, step_format).*kOrders.at(call.order))();
    for (size_t i = 0; i < results.size(); ++i) {
      const Slot& slot = program.at_order(call.order).outputs[i];
      if (!slot.present()) continue;
      results[i] =
          results[i] ? results[i].reshaped(slot.shape) : constant_beside(inputs[0], slot.shape, 0);
    }
    return results;
  }

 private:
  std::vector<A> order0() const { return {f(0, z(true))}; }

  std::vector<A> order1() const {
    const A g = like_out(arity_) * f(1, z());
    return gradients(px(wanted(0, g), first_.y), py(first_.x, wanted(1, g)), g);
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

  // Tensors shaped like x, y and c: the first two as batches of matrices, the third through B.
  struct Operands {
    A x, y, c;
  };

  A packed(const A& stored, const MatrixOperand& operand) const {
    return stored ? geometry_.batched(arranged(stored.permuted(operand.order)), operand) : stored;
  }

  A unpacked(const A& gradient, const MatrixOperand& operand) const {
    if (!gradient) return {};
    return sum_to(gradient, operand.matrices)
        .reshaped(reordered(operand.stored, operand.order))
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

  A wanted(size_t slot, const A& x) const { return call_.outputs[slot].data != nullptr ? x : A(); }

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
    return product(x, y, geometry_.alpha);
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
    if (n >= 2 && !name.starts_with("gelu")) return {};
    if (name == "none") return n == 0 ? z : constant_beside(inputs_[0], geometry_.product, 1);
    return activated(z, name, n);
  }

  static A scaled(const A& a, double factor) {
    return factor == 1 || !a ? a : multiply(a, constant_beside(a, a.shape(), factor));
  }

  const Call& call_;
  MatrixGeometry geometry_;
  const std::vector<A>& inputs_;
  Format step_format_;
  size_t arity_;
  Operands first_;
};

}  // namespace opcheck::matrix
