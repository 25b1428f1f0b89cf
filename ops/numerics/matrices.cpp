#include "ops/numerics/matrices.h"

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/LU>
#include <Eigen/QR>
#include <Eigen/SVD>
#include <functional>
#include <numeric>

#include "ops/tensor/dtype.h"

namespace opcheck::matrices {
namespace {

using Eigen::Index;
using Matrix = Eigen::MatrixXd;
using RowMajor = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

Index rows_of(const Values& a) { return a.shape().end()[-2]; }
Index columns_of(const Values& a) { return a.shape().back(); }

Matrix matrix_at(const Values& dense, int64_t i) {
  const Index size = rows_of(dense) * columns_of(dense);
  return Eigen::Map<const RowMajor>(dense.data() + (i * size), rows_of(dense), columns_of(dense));
}

// `work` gets each matrix of `a` with its number, and gives one of these sizes.
Values for_each_matrix(const Values& a, Index rows, Index columns,
                       const std::function<Matrix(Matrix, int64_t)>& work) {
  Shape shape = a.shape();
  shape.end()[-2] = rows;
  shape.back() = columns;
  Values result(shape);
  if (result.size() == 0) return result;
  const Values dense = a.dense();
  const Index size = rows * columns;
  const int64_t grain = 1 + (detail::kThreadGrain / (1 + (size * rows_of(a))));
  parallel_for(result.size() / size, grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      Eigen::Map<RowMajor>(result.data() + (i * size), rows, columns) =
          work(matrix_at(dense, i), i);
    }
  });
  return result;
}

// The same for an algorithm that iterates, or that needs an element.
Values for_finite_matrices(const Values& a, Index rows, Index columns,
                           Matrix (*work)(const Matrix&)) {
  return for_each_matrix(a, rows, columns, [&](const Matrix& m, int64_t) -> Matrix {
    return m.allFinite() ? work(m) : Matrix::Constant(rows, columns, kNaN);
  });
}

// `reduce` gets numbers whose product is the determinant.
Values from_pivots(const Values& a, double (*reduce)(const Eigen::ArrayXd&)) {
  return for_each_matrix(a, 1, 1, [reduce](const Matrix& m, int64_t) -> Matrix {
    Eigen::ArrayXd pivots(m.rows());
    if (m.size() > 0) {
      const Eigen::PartialPivLU<Matrix> factors(m);
      pivots = factors.matrixLU().diagonal();
      pivots[0] *= static_cast<double>(factors.permutationP().determinant());
    }
    return Matrix::Constant(1, 1, reduce(pivots));
  });
}

// One step of Gaussian elimination. Eigen's own takes only square matrices, and always pivots.
void eliminate_column(Matrix& m, Index k) {
  const Index below = m.rows() - k - 1;
  const Index right = m.cols() - k - 1;
  if (m(k, k) != 0) m.col(k).tail(below) /= m(k, k);
  for (Index j = m.cols() - right; j < m.cols(); ++j)
    m.col(j).tail(below) -= m(k, j) * m.col(k).tail(below);
}

Matrix symmetric_part(const Matrix& m) { return (m + m.transpose()) / 2; }

Matrix stacked(const Matrix& top, const Matrix& bottom) {
  Matrix both(top.rows() + bottom.rows(), top.cols());
  both.topRows(top.rows()) = top;
  both.bottomRows(bottom.rows()) = bottom;
  return both;
}

Matrix first_columns(const Eigen::HouseholderQR<Matrix>& factors, Index count) {
  Matrix q = Matrix::Identity(factors.rows(), count);
  q.applyOnTheLeft(factors.householderQ());
  return q;
}

Matrix q_above_r(const Matrix& m) {
  const Eigen::HouseholderQR<Matrix> factors(m);
  Matrix q = first_columns(factors, m.cols());
  Matrix r = factors.matrixQR().topRows(m.cols()).triangularView<Eigen::Upper>();
  for (Index j = 0; j < m.cols(); ++j) {
    if (r(j, j) >= 0) continue;
    q.col(j) *= -1;
    r.row(j) *= -1;
  }
  return stacked(q, r);
}

Eigen::SelfAdjointEigenSolver<Matrix> eigensystem(const Matrix& m, int options) {
  return Eigen::SelfAdjointEigenSolver<Matrix>(symmetric_part(m), options);
}

// Jacobi's method is the most accurate, but slow from a cold start. In the eigenvectors of M'M, the
// matrix is nearly diagonal already.
struct SingularSystem {
  explicit SingularSystem(const Matrix& m) {
    const Matrix scaled = m / std::max(m.cwiseAbs().maxCoeff(), kF64.smallest_normal());
    const Matrix transposed = scaled.transpose();
    const Matrix start = eigensystem(transposed * scaled, Eigen::ComputeEigenvectors)
                             .eigenvectors()
                             .rowwise()
                             .reverse();
    const Matrix factors = q_above_r(m * start);
    const Matrix q = factors.topRows(m.rows());
    const Eigen::JacobiSVD<Matrix, Eigen::NoQRPreconditioner> rest(
        factors.bottomRows(m.cols()), Eigen::ComputeFullU | Eigen::ComputeFullV);
    values = rest.singularValues().transpose();
    vectors = stacked(q * rest.matrixU(), start * rest.matrixV());
  }
  Matrix values;
  Matrix vectors;
};

}  // namespace

Values solve(const Values& a, const Values& b) {
  return for_each_matrix(a, rows_of(b), columns_of(b),
                         [sides = b.dense()](const Matrix& m, int64_t i) -> Matrix {
                           return m.partialPivLu().solve(matrix_at(sides, i));
                         });
}

Values solve_triangular(const Values& a, const Values& b, bool is_upper) {
  return for_each_matrix(a, rows_of(b), columns_of(b),
                         [is_upper, sides = b.dense()](const Matrix& m, int64_t i) {
                           Matrix x = matrix_at(sides, i);
                           if (is_upper) {
                             m.triangularView<Eigen::Upper>().solveInPlace(x);
                           } else {
                             m.triangularView<Eigen::Lower>().solveInPlace(x);
                           }
                           return x;
                         });
}

Values determinant(const Values& a) {
  return from_pivots(a, [](const Eigen::ArrayXd& pivots) { return pivots.prod(); });
}

Values log_abs_determinant(const Values& a) {
  return from_pivots(a, [](const Eigen::ArrayXd& pivots) {
    return std::transform_reduce(pivots.begin(), pivots.end(), 0.0, std::plus(),
                                 [](double x) { return std::log(std::abs(x)); });
  });
}

Values determinant_sign(const Values& a) {
  return from_pivots(a, [](const Eigen::ArrayXd& pivots) { return pivots.sign().prod(); });
}

Values cholesky(const Values& a) {
  return for_finite_matrices(a, rows_of(a), rows_of(a), [](const Matrix& m) -> Matrix {
    const Eigen::LLT<Matrix> factors(symmetric_part(m));
    if (factors.info() != Eigen::Success) return Matrix::Constant(m.rows(), m.rows(), kNaN);
    return factors.matrixL();
  });
}

Values row_swaps(const Values& a) {
  const Index count = std::min(rows_of(a), columns_of(a));
  return for_each_matrix(a, 1, count, [count](Matrix m, int64_t) {
    Matrix swaps(1, count);
    for (Index k = 0; k < count; ++k) {
      Index largest = 0;
      m.col(k).tail(m.rows() - k).cwiseAbs().maxCoeff(&largest);
      m.row(k).swap(m.row(k + largest));
      swaps(k) = static_cast<double>(k + largest);
      eliminate_column(m, k);
    }
    return swaps;
  });
}

Values row_order(const Values& swaps, int64_t rows) {
  return for_each_matrix(swaps, 1, rows, [rows](const Matrix& m, int64_t) {
    Matrix order(1, rows);
    std::iota(order.data(), order.data() + rows, 0.0);
    for (Index k = 0; k < std::min(m.size(), rows); ++k) {
      if (m(k) >= 0 && m(k) < static_cast<double>(rows))
        std::swap(order(k), order(static_cast<Index>(m(k))));
    }
    return order;
  });
}

Values lu(const Values& a) {
  return for_each_matrix(a, rows_of(a), columns_of(a), [](Matrix m, int64_t) {
    for (Index k = 0; k < std::min(m.rows(), m.cols()); ++k) eliminate_column(m, k);
    return m;
  });
}

Values qr(const Values& a) {
  return for_finite_matrices(a, rows_of(a) + columns_of(a), columns_of(a), q_above_r);
}

Values complement(const Values& q) {
  return for_finite_matrices(q, rows_of(q), rows_of(q) - columns_of(q),
                             [](const Matrix& m) -> Matrix {
                               return first_columns(Eigen::HouseholderQR<Matrix>(m), m.rows())
                                   .rightCols(m.rows() - m.cols());
                             });
}

Values eigenvalues(const Values& a) {
  return for_finite_matrices(a, 1, rows_of(a), [](const Matrix& m) -> Matrix {
    return eigensystem(m, Eigen::EigenvaluesOnly).eigenvalues().transpose();
  });
}

Values eigenvectors(const Values& a) {
  return for_finite_matrices(a, rows_of(a), rows_of(a), [](const Matrix& m) -> Matrix {
    return eigensystem(m, Eigen::ComputeEigenvectors).eigenvectors();
  });
}

Values singular_values(const Values& a) {
  return for_finite_matrices(a, 1, columns_of(a),
                             [](const Matrix& m) { return SingularSystem(m).values; });
}

Values singular_vectors(const Values& a) {
  return for_finite_matrices(a, rows_of(a) + columns_of(a), columns_of(a),
                             [](const Matrix& m) { return SingularSystem(m).vectors; });
}

}  // namespace opcheck::matrices
