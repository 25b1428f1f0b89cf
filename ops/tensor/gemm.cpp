#include "ops/tensor/gemm.h"

#include <Eigen/Core>

namespace opcheck {
namespace {

// Work is cut into tiles of a fixed size, since Eigen's order of adding follows the sizes it sees.
constexpr int64_t kTile = 512;
constexpr int64_t kProductsPerThread = int64_t{1} << 22;

template <class T, int Order>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Order>;

template <class T>
bool has_dense_rows(const Array<T>& x) {
  return x.is_dense() || (x.strides()[2] == 1 && x.strides()[1] >= x.shape()[2]);
}

template <class T>
Array<T> readable(const Array<T>& x) {
  const bool dense_columns = x.strides()[1] == 1 && x.strides()[2] >= x.shape()[1];
  return has_dense_rows(x) || dense_columns ? x : x.dense();
}

// Calls `use` with one matrix of the batch, mapped in the order in which it is stored.
template <class T, class Use>
void with_matrix(const Array<T>& x, int64_t batch, const Use& use) {
  using Stride = Eigen::OuterStride<>;
  const T* first = x.data() + (batch * x.strides()[0]);
  const int64_t rows = x.shape()[1];
  const int64_t columns = x.shape()[2];
  if (has_dense_rows(x)) {
    const Stride stride(x.is_dense() ? columns : x.strides()[1]);
    use(Eigen::Map<const Matrix<T, Eigen::RowMajor>, 0, Stride>(first, rows, columns, stride));
  } else {
    const Stride stride(x.strides()[2]);
    use(Eigen::Map<const Matrix<T, Eigen::ColMajor>, 0, Stride>(first, rows, columns, stride));
  }
}

}  // namespace

template <class T>
Array<T> gemm(const Array<T>& a, const Array<T>& b) {
  const int64_t m = a.shape()[1];
  const int64_t k = a.shape()[2];
  const int64_t n = b.shape()[2];
  const Shape shape{a.shape()[0], m, n};
  if (a.size() == 0 || b.size() == 0) return Array<T>::constant(shape, 0);
  const Array<T> left = readable(a);
  const Array<T> right = readable(b);
  Array<T> result(shape);
  const int64_t down = (m + kTile - 1) / kTile;
  const int64_t across = (n + kTile - 1) / kTile;
  const int64_t grain = kProductsPerThread / (std::min(m, kTile) * std::min(n, kTile) * k);
  parallel_for(shape[0] * down * across, grain, [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t batch = tile / (down * across);
      const int64_t row = tile / across % down * kTile;
      const int64_t column = tile % across * kTile;
      const Slice rows{1, row, 1, std::min(kTile, m - row)};
      const Slice columns{2, column, 1, std::min(kTile, n - column)};
      Eigen::Map<Matrix<T, Eigen::RowMajor>, 0, Eigen::OuterStride<>> out(
          result.data() + (((batch * m) + row) * n) + column, rows.count, columns.count,
          Eigen::OuterStride<>(n));
      with_matrix(left.sliced(rows), batch, [&](const auto& x) {
        with_matrix(right.sliced(columns), batch, [&](const auto& y) { out.noalias() = x * y; });
      });
    }
  });
  return result;
}

template Array<float> gemm(const Array<float>&, const Array<float>&);
template Array<double> gemm(const Array<double>&, const Array<double>&);

}  // namespace opcheck
