// Solves and factorisations of the matrices in an array's last two axes. Every result keeps the
// rank of its argument. A matrix that holds a NaN or an infinity gives NaN.
#pragma once

#include "ops/tensor/array.h"

namespace opcheck::matrices {

Values solve(const Values& a, const Values& b);
// Reads only that triangle.
Values solve_triangular(const Values& a, const Values& b, bool is_upper);

// Each is [..., 1, 1].
Values determinant(const Values& a);
Values log_abs_determinant(const Values& a);
Values determinant_sign(const Values& a);

// The lower factor of the symmetric part. NaN unless that is positive definite.
Values cholesky(const Values& a);

// The swaps of partial pivoting, as [..., 1, min(m, n)]: row i changes places with row swaps[i].
Values row_swaps(const Values& a);
// Which of `rows` rows stands in each place after those swaps, as [..., 1, rows].
Values row_order(const Values& swaps, int64_t rows);
// L and U in one matrix, without pivoting. The diagonal is that of U.
Values lu(const Values& a);

// For m >= n: Q above R, as [..., m + n, n]. The diagonal of R is not negative.
Values qr(const Values& a);
// m - n more orthonormal columns for those of `q`.
Values complement(const Values& q);

// Of the symmetric part. The values rise, and are [..., 1, n]. The vectors are columns.
Values eigenvalues(const Values& a);
Values eigenvectors(const Values& a);

// For m >= n. The values fall, and are [..., 1, n]. The vectors are U above V, as [..., m + n, n].
Values singular_values(const Values& a);
Values singular_vectors(const Values& a);

}  // namespace opcheck::matrices
