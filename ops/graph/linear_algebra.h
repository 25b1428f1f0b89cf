// Linear algebra on the last two axes, with NumPy's meanings. The other axes broadcast. Signs,
// pivots and the columns that complete a basis are choices (choices.h).
#pragma once

#include "ops/graph/expr.h"

namespace opcheck {

Expr tril(Expr x, int64_t diagonal = 0);
Expr triu(Expr x, int64_t diagonal = 0);
// Booleans, for one matrix.
Expr identity(Graph& graph, int64_t rows, int64_t columns);
inline Expr identity_like(Expr x) { return identity(*x.graph, x.size(-2), x.size(-1)); }

// `b` holds matrices too.
Expr solve(Expr a, Expr b);
Expr solve_triangular(Expr a, Expr b, bool is_upper);
Expr inverse(Expr a);

// Of a matrix of full rank.
Expr pseudo_inverse(Expr a);

Expr determinant(Expr a);
// Its sign, and the logarithm of its size.
std::array<Expr, 2> signed_log_determinant(Expr a);

// The symmetric matrix that has this lower triangle. As in PyTorch and JAX, both triangles get the
// same gradient.
Expr symmetric_from_lower(Expr a);
// These three take a symmetric matrix.
Expr cholesky(Expr a);
Expr symmetric_eigenvalues(Expr a);
std::array<Expr, 2> symmetric_eigensystem(Expr a);

// L and U in one matrix, and the swaps that led to them: row i changed places with row swaps[i].
std::array<Expr, 2> lu_factors(Expr a);
// Which of `rows` rows stands in each place after such swaps.
Expr row_order(Expr swaps, int64_t rows);

// Q and R. With `is_complete`, Q is square.
std::array<Expr, 2> qr(Expr a, bool is_complete);

Expr singular_values(Expr a);
// U, the values and the transpose of V. With `is_complete`, U and V are square.
std::array<Expr, 3> singular_system(Expr a, bool is_complete);

// What follows is for the primitives and their derivatives.

// What the backward error of an element is relative to, beside the element itself.
enum class BackwardError : uint8_t {
  kOfTheNorm,      // a typical element of the matrix
  kOfIterations,   // the same, but larger
  kOfTheDiagonal,  // the same, once the matrix is scaled to a diagonal of ones
  kOfEachElement,  // nothing more
};
enum class Guide : uint8_t { kEigenvectors, kSingularVectors, kComplement };

// The primitives themselves, on a matrix that has its backward error already.
Expr eigenvalues_of(Expr a);
Expr eigenvectors_of(Expr a);
Expr singular_values_of(Expr a);
Expr singular_vectors_of(Expr a);

}  // namespace opcheck
