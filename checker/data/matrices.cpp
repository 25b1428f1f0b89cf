#include "checker/data/matrices.h"

#include "checker/limits.h"
#include "ops/numerics/matrices.h"

namespace opcheck {
namespace {

struct MatrixUse {
  bool is_used = false;
  bool is_triangular = false;
  bool is_symmetric = false;
  bool is_definite = false;
};

// By the first step that takes the input as it is, or with a mask, a factor or a constant added.
MatrixUse use_of(const Program& program, const Slot& slot) {
  const Graph& graph = program.graph();
  std::vector<bool> holds(graph.size());
  holds[slot.node] = true;
  MatrixUse use;
  for (const int id : graph.needed_by(program.at_order(0).roots())) {
    const Node& node = graph[id];
    if (std::ranges::none_of(node.arguments, [&](int x) { return holds[x]; })) continue;
    const auto is_constant = [&](int x) { return graph.constant_at(x).has_value(); };
    holds[id] = !node.mixes() &&
                (node.primitive->degree == Degree::kLinear ||
                 (node.is("multiply") && std::ranges::any_of(node.arguments, is_constant)));
    if (!node.is(Family::kTransform) || node.is("fourier") || !holds[node.arguments[0]]) continue;
    use = {true, use.is_triangular || node.is("solve_triangular"),
           use.is_symmetric || node.is_any({"cholesky", "eigenvalues", "eigenvectors"}),
           use.is_definite || node.is("cholesky")};
  }
  return use;
}

// The matrices of a slot, real or complex.
class Square {
 public:
  explicit Square(const Slot& slot)
      : is_complex_(slot.is_complex), shape_(owners_shape(slot.shape, slot.is_complex)) {}

  bool exists() const {
    return shape_.size() >= 2 && shape_.back() == shape_.end()[-2] && element_count(shape_) > 0;
  }
  double side() const { return static_cast<double>(shape_.back()); }
  Axes axes() const { return Axes{is_complex_ ? 7U : 3U} << (shape_.size() - 2); }
  // 1 at the real parts on the diagonal.
  Values diagonal() const {
    return generate(held_shape(shape_, is_complex_),
                    [n = shape_.back(), parts = is_complex_ ? 2 : 1](int64_t i) {
                      return i % parts == 0 && i / parts / n % n == i / parts % n;
                    });
  }
  Values adjoint(const Values& x) const {
    Shape order = matrix_transposition(shape_.size());
    if (is_complex_) order.push_back(std::ssize(order));
    const Values turned = x.permuted(order);
    return is_complex_ ? map(std::multiplies(), turned, Values({2}, {1, -1}).expanded(x.shape()))
                       : turned;
  }
  Values real_part(const Values& x) const {
    return is_complex_ ? x.sliced({std::ssize(shape_), 0, 1, 1}).reshaped(shape_) : x;
  }

 private:
  bool is_complex_;
  Shape shape_;
};

bool is_self_adjoint(const Square& square, const Values& x, DType dtype) {
  const double slack = 4 * format_of(dtype).unit() * largest_size(std::identity(), x);
  return largest_size(std::minus(), x, square.adjoint(x)) <= slack;
}

// Each diagonal element outweighs a random row, and has the sign and more than the size of a draw.
Values with_strong_diagonal(const Square& square, const Values& x, bool is_positive) {
  const Values sizes = rms_over(x, square.axes()).expanded(x.shape());
  return map(
      [is_positive, weight = limits::kStrongDiagonal * std::sqrt(square.side())](
          double v, double size, double on) {
        return on != 0 ? std::copysign(size + std::abs(v), is_positive ? 1 : v) : v / weight;
      },
      x, sizes, square.diagonal());
}

}  // namespace

Values fit_for_its_use(const Program& program, const Slot& slot, const Values& values,
                       const Values& example) {
  const Square square(slot);
  MatrixUse use = square.exists() && is_float(slot.dtype) ? use_of(program, slot) : MatrixUse{};
  if (!use.is_used) return values;
  Values x = values;
  bool keeps_diagonal = false;
  if (example && example.shape() == slot.shape) {
    use.is_symmetric = is_self_adjoint(square, example, slot.dtype);
    use.is_definite =
        use.is_definite ||
        (use.is_symmetric &&
         is_finite(largest_size(std::identity(), matrices::cholesky(square.real_part(example)))));
    // Such a matrix needs no pivoting.
    const Values on = map(std::multiplies(), example, square.diagonal());
    const double typical =
        largest_size(std::identity(), rms_over(map(std::minus(), example, on), square.axes()));
    const auto is_weak = [typical](double v, double is_on) {
      return is_on != 0 && std::abs(v) <= typical;
    };
    keeps_diagonal = use.is_triangular ||
                     (!use.is_definite && count_if(is_weak, example, square.diagonal()) == 0);
  }
  if (keeps_diagonal) {
    // Each element changes in size, and one off the diagonal takes a new sign too.
    const Values sizes = rms_over(x, square.axes()).expanded(x.shape());
    x = map(
        [](double old, double v, double size, double on) {
          const double share = size > 0 ? std::tanh(v / size) : 0;
          return on == 0 ? old * share : (old == 1 ? old : old * (1 + (std::abs(share) / 2)));
        },
        example, x, sizes, square.diagonal());
  }
  if (use.is_symmetric)
    x = map([](double a, double b) { return (a + b) / 2; }, x, square.adjoint(x));
  return !keeps_diagonal && (use.is_definite || use.is_triangular)
             ? with_strong_diagonal(square, x, use.is_definite)
             : x;
}

}  // namespace opcheck
