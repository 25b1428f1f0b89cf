// Solves and factorisations of the matrices in the last two axes.
//
// A stable algorithm gives nearly the exact result for a slightly different matrix. So the matrix
// first passes through a step that adds such a *backward error*, and the samples show what that
// does to the result. The budget thus grows with the condition number, whichever algorithm a kernel
// uses.
#include "ops/graph/linear_algebra.h"

#include "ops/graph/indexing.h"
#include "ops/numerics/matrices.h"
#include "ops/primitives/parts.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

Axes matrix_axes(const Shape& shape) { return Axes{3} << (shape.size() - 2); }
Axes row_axis(const Shape& shape) { return axis_bit(shape.size() - 2); }

constexpr AlongAxes kEachMatrix{[](const Graph& graph, const Node& node) {
                                  return links_except(graph, node, matrix_axes(node.shape));
                                },
                                false};

// The builder gives the shape.
void float_of_given_shape(const Graph& graph, Node& node) {
  const Shape shape = node.shape;
  promoted_to_float(graph, node);
  node.shape = shape;
}

void integer_of_given_shape(const Graph& /*graph*/, Node& node) {
  node.dtype = DType::kI64;
  node.discrete = true;
}

// The relative error of an element that takes part in n steps. With `grows`, elements get larger on
// the way, as they do in the elimination of a random matrix.
double roundings_of_steps(const Step& step, bool grows) {
  const Shape& shape = step.x[0].shape();
  const auto n = static_cast<double>(std::max(shape.back(), shape.end()[-2]));
  const auto rank = static_cast<double>(std::min(shape.back(), shape.end()[-2]));
  const Precision& precision = step.precision;
  const double count = root_of_squares(limits::kMatrixRoundings, std::sqrt(n),
                                       grows ? limits::kGrowthPerStep * rank : 0);
  const double narrow = std::max(precision.operand.unit(), precision.intermediate.unit());
  return quadrature(count * precision.accumulate.unit(), narrow);
}

Values diagonal_roots(const Values& a) {
  const int64_t n = a.shape().back();
  return generate(collapsed(a.shape(), row_axis(a.shape())), [n, dense = a.dense()](int64_t i) {
    return std::sqrt(std::abs(dense.data()[(i * n) + (i % n)]));
  });
}

OwnError backward_error(const Step& step) {
  const Values& a = step.y;
  if (a.size() == 0) return {};
  const Shape& shape = a.shape();
  const auto kind = static_cast<BackwardError>(step.node.number);
  Values typical = Values::constant(shape, 0);
  const bool is_normwise =
      kind == BackwardError::kOfTheNorm || kind == BackwardError::kOfIterations;
  if (is_normwise) typical = rms_over(a, matrix_axes(shape)).expanded(shape);
  if (kind == BackwardError::kOfTheDiagonal) {
    const Values roots = diagonal_roots(a).expanded(shape);
    const Values scale =
        map(std::multiplies(), roots, roots.permuted(matrix_transposition(shape.size())));
    typical = map(std::multiplies(), scale,
                  rms_over(map(std::divides(), a, scale), matrix_axes(shape)).expanded(shape));
  }
  const double u = roundings_of_steps(step, is_normwise) *
                   (kind == BackwardError::kOfIterations ? limits::kIterationFactor : 1);
  return {.random = map([u](double x, double t) { return u * quadrature(x, t); }, a, typical)};
}

// Beside the backward error, each element of a result is a sum that is rounded.
OwnError relative_error(const Step& step) {
  const double u = roundings_of_steps(step, false) / 2;
  return rounding_and(step, map([u](double y) { return u * std::abs(y); }, step.y));
}

// Rotations and reflections mix the elements of a column, so columns are not quite orthonormal.
OwnError column_error(const Step& step) {
  const Shape& shape = step.y.shape();
  const double u =
      roundings_of_steps(step, false) * (step.node.is("qr") ? 1 : limits::kIterationFactor);
  const int64_t axis = std::ssize(shape) - 2;
  const int64_t top = step.x[0].shape()[axis];
  // Of two factors that stand one above the other, each has its own size.
  const Arrays typical =
      collect(std::array{Slice{axis, 0, 1, top}, Slice{axis, top, 1, shape[axis] - top}},
              [&](const Slice& rows) {
                const Values factor = step.y.sliced(rows);
                return rms_over(factor, row_axis(shape)).expanded(factor.shape());
              });
  return rounding_and(step, map([u](double y, double t) { return u * quadrature(y, t); }, step.y,
                                concatenated(typical, axis)));
}

// Each value is good to some roundings of the largest.
OwnError spectrum_error(const Step& step) {
  const Shape& shape = step.y.shape();
  const double u = roundings_of_steps(step, false);
  return rounding_and(step,
                      map([u](double y, double top) { return u * quadrature(y, top); }, step.y,
                          largest_finite_over(step.y, matrix_axes(shape)).expanded(shape)));
}

// Kernels add logarithms, or multiply pivots and then take one.
OwnError log_determinant_error(const Step& step) {
  const double u = roundings_of_steps(step, false);
  const Values sizes = rms_over(step.x[0], matrix_axes(step.y.shape()));
  const auto size = [u, n = static_cast<double>(step.x[0].shape().back())](double y, double s) {
    return u * root_of_squares(y, 1.0, s > 0 ? std::sqrt(n) * std::log(s) : 0);
  };
  return rounding_and(step, map(size, step.y, sizes));
}

// Some libraries form it as the exponential of that logarithm.
OwnError determinant_error(const Step& step) {
  const double u = roundings_of_steps(step, false);
  return rounding_and(
      step,
      map([u](double y) { return u * times(std::abs(y), quadrature(1, std::log(std::abs(y)))); },
          step.y));
}

// The columns, each with the sign that brings it nearer to that of `guide`.
Values aligned_with(const Values& vectors, const Values& guide) {
  const Values agreement =
      sum_over(map(std::multiplies(), vectors, guide), row_axis(vectors.shape()));
  return map([](double v, double a) { return a < 0 ? -v : v; }, vectors,
             agreement.expanded(vectors.shape()));
}

Values guide_value(const Node& node, const Arrays& x) {
  constexpr std::array kKinds{matrices::eigenvectors, matrices::singular_vectors,
                              matrices::complement};
  return kKinds.at(static_cast<size_t>(node.number))(x[0]);
}

// The derivatives are those of Giles, "Collected matrix derivative results", and for QR and the
// singular vectors those of Seeger and others, "Auto-differentiating linear algebra".

Expr top_rows(Expr x, int64_t count) { return slice(x, {x.rank() - 2, 0, 1, count}); }
Expr bottom_rows(Expr x, int64_t count) {
  return slice(x, {x.rank() - 2, x.size(-2) - count, 1, count});
}
Expr antisymmetric(Expr x) { return x - transpose(x); }
Expr symmetric_part(Expr x) { return 0.5 * (x + transpose(x)); }
// x times the inverse of a triangular matrix's transpose.
Expr over_transpose(Expr x, Expr triangular, bool is_upper) {
  return transpose(solve_triangular(triangular, transpose(x), is_upper));
}
// x divided by values[j] - values[i], and 0 on the diagonal and wherever x is 0.
Expr over_gaps(Expr x, Expr values) {
  const Expr is_diagonal = identity_like(x);
  return where(is_diagonal, 0.0,
               chain(x, 1.0 / where(is_diagonal, 1.0, values - transpose(values))));
}

Expr solve_rule(Expr y, Expr g, size_t which) {
  const Expr of_sides = solve(transpose(y.argument(0).argument(0)), g);
  return which == 1 ? of_sides : -matmul(of_sides, transpose(y));
}

Expr triangular_rule(Expr y, Expr g, size_t which) {
  const bool is_upper = y.node().number != 0;
  const Expr of_sides = solve_triangular(transpose(y.argument(0).argument(0)), g, !is_upper);
  if (which == 1) return of_sides;
  const Expr whole = -matmul(of_sides, transpose(y));
  return is_upper ? triu(whole) : tril(whole);
}

Expr inverse_transpose(Expr y) { return transpose(inverse(y.argument(0).argument(0))); }

Expr cholesky_rule(Expr l, Expr g, size_t /*which*/) {
  const Expr product = matmul(transpose(l), tril(g));
  const Expr middle = symmetric_part(0.5 * (tril(product) + tril(product, -1)));
  return over_transpose(solve_triangular(transpose(l), middle, true), transpose(l), true);
}

Expr lu_rule(Expr y, Expr g, size_t /*which*/) {
  const Expr l = where(identity_like(y), 1.0, tril(y));
  const Expr middle =
      tril(matmul(transpose(l), tril(g, -1)), -1) + triu(matmul(triu(g), transpose(triu(y))));
  return over_transpose(solve_triangular(transpose(l), middle, true), y, true);
}

Expr qr_rule(Expr y, Expr g, size_t /*which*/) {
  const int64_t n = y.size(-1);
  const Expr q = top_rows(y, y.size(-2) - n);
  const Expr r = triu(bottom_rows(y, n));
  const Expr of_q = top_rows(g, q.size(-2));
  const Expr m = matmul(r, transpose(triu(bottom_rows(g, n)))) - matmul(transpose(of_q), q);
  return over_transpose(of_q + matmul(q, tril(m) + transpose(tril(m, -1))), r, true);
}

Expr eigenvalues_rule(Expr y, Expr g, size_t /*which*/) {
  const Expr v = eigenvectors_of(y.argument(0));
  return matmul(v * g, transpose(v));
}

Expr eigenvectors_rule(Expr v, Expr g, size_t /*which*/) {
  const Expr turn =
      over_gaps(0.5 * antisymmetric(matmul(transpose(v), g)), eigenvalues_of(v.argument(0)));
  return matmul(matmul(v, turn), transpose(v));
}

Expr singular_values_rule(Expr y, Expr g, size_t /*which*/) {
  const Expr both = singular_vectors_of(y.argument(0));
  return matmul(top_rows(both, y.argument(0).size(-2)) * g,
                transpose(bottom_rows(both, y.size(-1))));
}

Expr singular_vectors_rule(Expr y, Expr g, size_t /*which*/) {
  const int64_t n = y.size(-1);
  const int64_t m = y.size(-2) - n;
  const Expr s = singular_values_of(y.argument(0));
  const Expr u = top_rows(y, m);
  const Expr v = bottom_rows(y, n);
  const Expr within = matmul(transpose(u), top_rows(g, m));
  const Expr turn =
      over_gaps((antisymmetric(within) * s) +
                    (transpose(s) * antisymmetric(matmul(transpose(v), bottom_rows(g, n)))),
                square(s));
  const Expr inside = matmul(u, turn);
  return matmul(m == n ? inside : inside + chain(top_rows(g, m) - matmul(u, within), 1.0 / s),
                transpose(v));
}

Primitive on_matrices(PrimitiveName name, std::string_view example,
                      Values (*value)(const Node&, const Arrays&), Derivative derivative,
                      OwnError (*error)(const Step&)) {
  return {.name = name,
          .example = example,
          .family = Family::kTransform,
          .along = kEachMatrix,
          .type = float_of_given_shape,
          .value = value,
          .derivative = derivative,
          .error = error,
          .cuda = kNotOnDevice};
}

// With a singular matrix, algorithms differ in which elements are infinite and which are NaN.
Primitive refusing_singular(Primitive solve) {
  solve.validate = [](const Node& node, const Arrays& x) {
    const auto is_all_finite = [](const Values& v) {
      return count_if([](double e) { return !is_finite(e); }, v) == 0;
    };
    if (is_all_finite(x[0]) && is_all_finite(x[1]) &&
        !is_all_finite(node.primitive->value(node, x)))
      throw UnfitData("the matrix of a solve is singular");
  };
  return solve;
}

template <Values (*kFunction)(const Values&)>
Values of_first(const Node& /*node*/, const Arrays& x) {
  return kFunction(x[0]);
}

template <Values (*kFunction)(const Values&)>
Values guided(const Node& /*node*/, const Arrays& x) {
  return aligned_with(kFunction(x[0]), x[1]);
}

// Such a decision flips only in a sample whose matrix gives another answer, or with `is_free`
// never.
Primitive matrix_decision(PrimitiveName name, std::string_view example,
                          Values (*value)(const Node&, const Arrays&),
                          void (*type)(const Graph&, Node&), bool is_free) {
  return {.name = name,
          .example = example,
          .family = Family::kDecision,
          .along = kEachMatrix,
          .type = type,
          .value = value,
          .derivative = Derivative{},
          .error = no_error,
          .cuda = kNotOnDevice,
          .decision = {.margin = first_value, .other = same_answer, .is_free = is_free}};
}

// What a kernel may choose, until it is known what it chose. `number` tells the choices apart.
Primitive free_factor(PrimitiveName name, std::string_view example,
                      Values (*value)(const Node&, const Arrays&)) {
  return {.name = name,
          .example = example,
          .family = Family::kLeaf,
          .along = kByPosition,
          .type = as_given,
          .value = value,
          .derivative = Derivative{},
          .error = no_error,
          .cuda = kNotOnDevice};
}

void require_swaps(const Node& node, const Arrays& x) {
  const auto is_outside = [rows = static_cast<double>(node.shape.back())](double i) {
    return i < 0 || i >= rows;
  };
  if (count_if(is_outside, x[0]) > 0)
    throw UnfitData(cat("a pivot lies outside the ", node.shape.back(), " rows of its matrix"));
}

}  // namespace

// ops/graph/linear_algebra.h builds the usual functions from these.
Primitives linear_algebra_primitives() {
  namespace m = matrices;
  Primitive row_order = matrix_decision(
      "row_order", "lu(x)[0] @ x",
      [](const Node& node, const Arrays& x) { return m::row_order(x[0], node.shape.back()); },
      integer_of_given_shape, false);
  row_order.validate = require_swaps;
  return {
      // `number` is a BackwardError.
      {.name = "backward_error",
       .example = "det(x @ x.T + eye(3))",
       .family = Family::kAlias,
       .along = kEachMatrix,
       .type = promoted_to_float,
       .value = first_value,
       .derivative = Derivative{same_gradient},
       .error = backward_error,
       .cuda = CudaStep{.run = first_on_device},
       .degree = Degree::kLinear},
      refusing_singular(on_matrices(
          "solve", "solve(x[:, 1:] + 5 * eye(3), x)",
          [](const Node&, const Arrays& x) { return m::solve(x[0], x[1]); }, {solve_rule},
          relative_error)),
      // `number` is 1 for the upper triangle.
      on_matrices(
          "solve_triangular", "solve_triangular(x[:, 1:] + 5 * eye(3), x, lower=True)",
          [](const Node& node, const Arrays& x) {
            return m::solve_triangular(x[0], x[1], node.number != 0);
          },
          {triangular_rule}, relative_error),
      on_matrices("determinant", "det(x[:, 1:] / 4 + eye(3))", of_first<m::determinant>,
                  {[](Expr y, Expr g, size_t) { return g * y * inverse_transpose(y); }},
                  determinant_error),
      on_matrices("log_abs_determinant", "slogdet(x[:, 1:] + 5 * eye(3))[1]",
                  of_first<m::log_abs_determinant>,
                  {[](Expr y, Expr g, size_t) { return g * inverse_transpose(y); }},
                  log_determinant_error),
      matrix_decision(
          "determinant_sign", "x * slogdet(x[:, 1:])[0]", of_first<m::determinant_sign>,
          [](const Graph& graph, Node& node) {
            float_of_given_shape(graph, node);
            node.discrete = true;
          },
          false),
      on_matrices("cholesky", "cholesky(x @ x.T + eye(3))", of_first<m::cholesky>, {cholesky_rule},
                  relative_error),
      // Of a square matrix, without pivoting.
      on_matrices("lu", "lu(x + 5 * eye(3, 4))[2]", of_first<m::lu>, {lu_rule}, relative_error),
      matrix_decision("row_swaps", "lu(x.T + 5 * eye(4, 3))[1]", of_first<m::row_swaps>,
                      integer_of_given_shape, true),
      row_order,
      on_matrices("qr", "concat(qr(x.T + 5 * eye(4, 3)))", of_first<m::qr>, {qr_rule},
                  column_error),
      on_matrices("eigenvalues", "eigvalsh(x[:, 1:] + 5 * eye(3) * arange(3))",
                  of_first<m::eigenvalues>, {eigenvalues_rule}, spectrum_error),
      on_matrices("singular_values", "svdvals(x + 5 * eye(3, 4) * arange(1, 5))",
                  of_first<m::singular_values>, {singular_values_rule}, spectrum_error),
      // Vectors as they first come out, so that their signs can be kept in samples and differences.
      // `number` is a Guide.
      matrix_decision("guide", "eigh(x[:, :3] + 5 * eye(3) * arange(3))[1]", guide_value,
                      float_of_given_shape, true),
      // Of the matrix, beside their guide.
      on_matrices("eigenvectors", "eigh(x[:, 1:] + 5 * eye(3) * arange(3))[1]",
                  guided<m::eigenvectors>, {.rule = eigenvectors_rule, .only = 0}, column_error),
      on_matrices("singular_vectors", "svd(x + 5 * eye(3, 4) * arange(1, 5), False)[2]",
                  guided<m::singular_vectors>, {.rule = singular_vectors_rule, .only = 0},
                  column_error),
      free_factor("free_signs", "qr(x + 5 * eye(3, 4))[1]",
                  [](const Node& node, const Arrays&) { return Values::constant(node.shape, 1); }),
      free_factor("free_rotation", "qr(stop_gradient(x.T), 'complete')[0] * y",
                  [](const Node& node, const Arrays&) {
                    return generate(node.shape, [n = node.shape.back()](int64_t i) {
                      return i / n % n == i % n;
                    });
                  }),
  };
}

}  // namespace opcheck
