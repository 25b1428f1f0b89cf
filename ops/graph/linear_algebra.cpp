#include "ops/graph/linear_algebra.h"

#include "ops/graph/choices.h"
#include "ops/graph/indexing.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

Shape batch_shape(Expr a) {
  if (a.rank() < 2) throw Error(cat("this needs a matrix, but got ", shape_text(a.shape())));
  return {a.shape().begin(), a.shape().end() - 2};
}

Expr required_square(Expr a) {
  batch_shape(a);
  if (a.size(-2) != a.size(-1))
    throw Error(cat("this needs a square matrix, but got ", shape_text(a.shape())));
  return a;
}

Node matrix_node(PrimitiveName name, const std::vector<Expr>& arguments, int64_t rows,
                 int64_t columns, double number = 0) {
  return {.primitive = &primitive_named(name),
          .arguments = collect(arguments, &Expr::id),
          .shape = joined(batch_shape(arguments[0]), {rows, columns}),
          .number = number};
}

Expr matrix_step(PrimitiveName name, const std::vector<Expr>& arguments, int64_t rows,
                 int64_t columns, double number = 0) {
  return make(*arguments[0].graph, matrix_node(name, arguments, rows, columns, number));
}

Expr perturbed(Expr a, BackwardError kind = BackwardError::kOfTheNorm) {
  batch_shape(a);
  return elementwise("backward_error", {a}, static_cast<double>(kind));
}

// Each element's column less its row.
Expr diagonal_numbers(Graph& graph, int64_t rows, int64_t columns) {
  return iota(graph, columns) - reshape(iota(graph, rows), {rows, 1});
}

Expr masked_triangle(Expr x, int64_t diagonal, bool is_lower) {
  const Expr all = diagonal_numbers(*x.graph, x.size(checked_axis(-2, x.rank())), x.size(-1));
  const auto k = static_cast<double>(diagonal);
  const DType zero = x.node().dtype == DType::kBool ? DType::kBool : DType::kI64;
  return where(is_lower ? less_equal(all, k) : less_equal(k, all), x, constant(*x.graph, 0, zero));
}

Expr rows_from(Expr x, int64_t start, int64_t count) {
  return slice(x, {x.rank() - 2, start, 1, count});
}
Expr columns_from(Expr x, int64_t start, int64_t count) {
  return slice(x, {x.rank() - 1, start, 1, count});
}
Expr as_vectors(Expr rows) { return squeeze(rows, axis_bit(rows.rank() - 2)); }
Expr as_numbers(Expr x) { return reshape(x, batch_shape(x)); }

Expr solved(PrimitiveName name, Expr a, Expr b, BackwardError kind, double number = 0) {
  const std::optional<Shape> batch =
      broadcast_shapes(batch_shape(required_square(a)), batch_shape(b));
  if (!batch || a.size(-1) != b.size(-2))
    throw Error(
        cat("a matrix ", shape_text(a.shape()), " cannot be solved for ", shape_text(b.shape())));
  const auto batched = [&](Expr x) { return expand(x, joined(*batch, {x.size(-2), x.size(-1)})); };
  const Expr sides = perturbed(batched(b), BackwardError::kOfEachElement);
  return matrix_step(name, {perturbed(batched(a), kind), sides}, b.size(-2), b.size(-1), number);
}

Expr iterated(Expr a) { return perturbed(a, BackwardError::kOfIterations); }

Expr free_choice(PrimitiveName name, Expr like, int64_t rows, int64_t columns) {
  return choice(*like.graph, {.primitive = &primitive_named(name),
                              .shape = joined(batch_shape(like), {rows, columns}),
                              .dtype = like.node().dtype});
}

Expr free_signs_for(Expr columns) {
  return free_choice("free_signs", columns, 1, columns.size(-1));
}

// The further columns have no gradient, since any basis of their space will do.
Expr completed(Expr q) {
  const int64_t count = q.size(-2) - q.size(-1);
  if (count == 0) return q;
  const Expr start =
      matrix_step("guide", {q}, q.size(-2), count, static_cast<double>(Guide::kComplement));
  const Expr rest = matmul(start - matmul(q, matmul(transpose(q), start)),
                           free_choice("free_rotation", q, count, count));
  return concat({q, elementwise("stop_gradient", {perturbed(rest)})}, -1);
}

Expr guided_vectors(PrimitiveName name, Guide kind, Expr a, int64_t rows) {
  const Expr guide = matrix_step("guide", {a}, rows, a.size(-1), static_cast<double>(kind));
  return matrix_step(name, {a, guide}, rows, a.size(-1));
}

}  // namespace

Expr tril(Expr x, int64_t diagonal) { return masked_triangle(x, diagonal, true); }
Expr triu(Expr x, int64_t diagonal) { return masked_triangle(x, diagonal, false); }

Expr identity(Graph& graph, int64_t rows, int64_t columns) {
  return equal(diagonal_numbers(graph, rows, columns), 0.0);
}

Expr solve(Expr a, Expr b) { return solved("solve", a, b, BackwardError::kOfTheNorm); }

Expr solve_triangular(Expr a, Expr b, bool is_upper) {
  return solved("solve_triangular", masked_triangle(required_square(a), 0, !is_upper), b,
                BackwardError::kOfEachElement, is_upper ? 1 : 0);
}

Expr inverse(Expr a) {
  const DType dtype = perturbed(required_square(a)).node().dtype;
  return solve(a, cast(identity_like(a), dtype));
}

// Libraries take it from an SVD. QR gives the same without needing gaps between singular values.
Expr pseudo_inverse(Expr a) {
  batch_shape(a);
  if (a.size(-2) < a.size(-1)) return transpose(pseudo_inverse(transpose(a)));
  const int64_t m = a.size(-2);
  const int64_t n = a.size(-1);
  const Expr both = matrix_step("qr", {iterated(a)}, m + n, n);
  const Expr x =
      iterated(solve_triangular(rows_from(both, m, n), transpose(rows_from(both, 0, m)), true));
  // The usual formula for the derivative, Golub and Pereyra's, has the errors of this longer form.
  return straight_through(matmul(matmul(x, transpose(x)), transpose(a)), x);
}

Expr determinant(Expr a) {
  return as_numbers(matrix_step("determinant", {perturbed(required_square(a))}, 1, 1));
}

std::array<Expr, 2> signed_log_determinant(Expr a) {
  a = perturbed(required_square(a));
  return {as_numbers(matrix_step("determinant_sign", {a}, 1, 1)),
          as_numbers(matrix_step("log_abs_determinant", {a}, 1, 1))};
}

Expr symmetric_from_lower(Expr a) {
  const int64_t n = required_square(a).size(-1);
  const Expr is_lower = less_equal(diagonal_numbers(*a.graph, n, n), 0.0);
  return straight_through(0.5 * (a + transpose(a)), where(is_lower, a, transpose(a)));
}

Expr cholesky(Expr a) {
  const int64_t n = required_square(a).size(-1);
  return tril(matrix_step("cholesky", {perturbed(a, BackwardError::kOfTheDiagonal)}, n, n));
}

Expr symmetric_eigenvalues(Expr a) {
  return as_vectors(eigenvalues_of(iterated(required_square(a))));
}

std::array<Expr, 2> symmetric_eigensystem(Expr a) {
  const Expr vectors = eigenvectors_of(iterated(required_square(a)));
  return {symmetric_eigenvalues(a), vectors * free_signs_for(vectors)};
}

std::array<Expr, 2> lu_factors(Expr a) {
  batch_shape(a);
  const int64_t m = a.size(-2);
  const int64_t n = a.size(-1);
  const int64_t k = std::min(m, n);
  const Expr swaps = as_vectors(choice(*a.graph, matrix_node("row_swaps", {a}, 1, k)));
  const Expr order = reshape(row_order(swaps, m), joined(batch_shape(a), {m, 1}));
  const Expr rows = gather(perturbed(a), order, a.rank() - 2);
  const Expr corner = matrix_step("lu", {columns_from(rows_from(rows, 0, k), 0, k)}, k, k);
  if (m > n) {
    const Expr rest =
        solve_triangular(transpose(corner), transpose(rows_from(rows, k, m - k)), false);
    return {concat({corner, transpose(rest)}, -2), swaps};
  }
  if (m == n) return {corner, swaps};
  const Expr l = where(identity_like(corner), 1.0, corner);
  return {concat({corner, solve_triangular(l, columns_from(rows, k, n - k), false)}, -1), swaps};
}

Expr row_order(Expr swaps, int64_t rows) {
  if (!swaps.node().discrete || swaps.rank() == 0)
    throw Error("pivots must be vectors of whole numbers");
  Shape shape = swaps.shape();
  shape.insert(shape.end() - 1, 1);
  return as_vectors(matrix_step("row_order", {reshape(swaps, shape)}, 1, rows));
}

std::array<Expr, 2> qr(Expr a, bool is_complete) {
  a = perturbed(a);
  const int64_t m = a.size(-2);
  const int64_t k = std::min(m, a.size(-1));
  const Expr both = matrix_step("qr", {columns_from(a, 0, k)}, m + k, k);
  const Expr signs = free_signs_for(both);
  const Expr q = rows_from(both, 0, m) * signs;
  Expr r = triu(rows_from(both, m, k) * transpose(signs));
  if (a.size(-1) > k) r = concat({r, matmul(transpose(q), columns_from(a, k, a.size(-1) - k))}, -1);
  if (!is_complete || m == k) return {q, r};
  return {completed(q), pad(r, {a.rank() - 2, 0, 1, k}, a.shape())};
}

Expr singular_values(Expr a) {
  batch_shape(a);
  return as_vectors(singular_values_of(iterated(a.size(-2) < a.size(-1) ? transpose(a) : a)));
}

std::array<Expr, 3> singular_system(Expr a, bool is_complete) {
  batch_shape(a);
  const int64_t m = a.size(-2);
  const int64_t n = a.size(-1);
  if (m < n) {
    const auto [v, values, u] = singular_system(transpose(a), is_complete);
    return {transpose(u), values, transpose(v)};
  }
  Expr both = singular_vectors_of(iterated(a));
  both = both * free_signs_for(both);
  const Expr u = rows_from(both, 0, m);
  return {is_complete ? completed(u) : u, singular_values(a), transpose(rows_from(both, m, n))};
}

Expr eigenvalues_of(Expr a) { return matrix_step("eigenvalues", {a}, 1, a.size(-1)); }
Expr eigenvectors_of(Expr a) {
  return guided_vectors("eigenvectors", Guide::kEigenvectors, a, a.size(-2));
}
Expr singular_values_of(Expr a) { return matrix_step("singular_values", {a}, 1, a.size(-1)); }
Expr singular_vectors_of(Expr a) {
  return guided_vectors("singular_vectors", Guide::kSingularVectors, a, a.size(-2) + a.size(-1));
}

}  // namespace opcheck
