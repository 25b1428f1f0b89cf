// Products are cut into tiles, and each tile goes to BLIS on one thread. OpenBLAS is no faster, and
// is unfit here: its serial build gives wrong products when two threads call it, and its threaded
// build starts threads on loading and maps 128 MiB for each.
#include "ops/tensor/gemm.h"

#include <Eigen/Core>
#include <cstdlib>
#include <string>
#include "ops/tensor/sparse.h"

// Last, since its macros have common names.
#include <blis.h>

namespace opcheck {
namespace {

// The tiles' size follows from the shapes alone, since a library's order of adding follows the
// sizes it sees.
constexpr int64_t kTile = 512;
constexpr int64_t kProductsPerThread = int64_t{1} << 22;
// Below this, a call to BLIS costs more than it saves: it takes 25 times as long as Eigen on
// 2 x 2 x 2, 5 times on 8 x 8 x 8, and as long on 32 x 32 x 32.
constexpr int64_t kProductsForBlis = int64_t{32} * 32 * 32;

#if defined(BLIS_CONFIG_SKX) && defined(BLIS_CONFIG_HASWELL)
// BLIS chooses kernels by the processor's model, and takes slower ones for a model that is newer
// than itself. This chooses by instruction set, unless the user has chosen. It runs before there
// are threads, and leaves the environment as it was for plug-ins.
[[gnu::constructor]] void choose_blis_kernels() {
  constexpr const char* kVariable = "BLIS_ARCH_TYPE";
  __builtin_cpu_init();
  if (std::getenv(kVariable) != nullptr) return;
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return;
  const bool wide = __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
                    __builtin_cpu_supports("avx512vl");
  setenv(kVariable, std::to_string(wide ? BLIS_ARCH_SKX : BLIS_ARCH_HASWELL).c_str(), 1);
  bli_init();
  bli_arch_query_id();
  unsetenv(kVariable);
}
#endif

// A matrix in memory. One of its strides is 1.
template <class T>
struct MatrixView {
  T* first;
  int64_t rows, columns;
  int64_t row_stride, column_stride;
};

template <class T>
bool has_dense_rows(const Array<T>& x) {
  return x.is_dense() || (x.strides()[2] == 1 && x.strides()[1] >= x.shape()[2]);
}

template <class T>
Array<T> readable(const Array<T>& x) {
  const bool dense_columns = x.strides()[1] == 1 && x.strides()[2] >= x.shape()[1];
  return has_dense_rows(x) || dense_columns ? x : x.dense();
}

// One matrix of the batch. BLIS takes no pointers to const, even for what it only reads.
template <class T>
MatrixView<T> matrix_of(const Array<T>& x, int64_t batch = 0) {
  T* first = const_cast<T*>(x.data()) + (batch * x.strides()[0]);
  const int64_t rows = x.shape()[1];
  const int64_t columns = x.shape()[2];
  if (!has_dense_rows(x)) return {first, rows, columns, 1, x.strides()[2]};
  return {first, rows, columns, x.is_dense() ? columns : x.strides()[1], 1};
}

// A factor, in strips along one of its axes. One that is compact and has several strips is never
// widened whole.
template <class T>
class Strips {
 public:
  Strips(const Array<T>& x, int64_t axis, int64_t width)
      : x_(x.is_compact() && x.shape()[axis] > width ? x : readable(x.widened())),
        axis_(axis),
        width_(width) {}

  // It lasts until the next call with that `held`.
  struct Held {
    std::pair<int64_t, int64_t> place{-1, -1};
    Array<T> strip;
  };
  MatrixView<T> at(int64_t batch, int64_t from, Held& held) const {
    const int64_t count = std::min(width_, x_.shape()[axis_] - from);
    if (x_.is_compact()) {
      if (std::exchange(held.place, {batch, from}) != std::pair(batch, from))
        held.strip =
            readable(x_.sliced({0, batch, 1, 1}).sliced({axis_, from, 1, count}).widened());
      return matrix_of(held.strip);
    }
    MatrixView<T> view = matrix_of(x_, batch);
    view.first += from * (axis_ == 1 ? view.row_stride : view.column_stride);
    (axis_ == 1 ? view.rows : view.columns) = count;
    return view;
  }

 private:
  Array<T> x_;
  int64_t axis_;
  int64_t width_;
};

template <int kOrder, class T>
auto eigen_map(const MatrixView<T>& x) {
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, kOrder>;
  const Eigen::OuterStride<> stride(kOrder == Eigen::RowMajor ? x.row_stride : x.column_stride);
  return Eigen::Map<Matrix, 0, Eigen::OuterStride<>>(x.first, x.rows, x.columns, stride);
}

// Calls `use` with the matrix, mapped in the order in which it is stored.
template <class T, class Use>
void with_eigen_map(const MatrixView<T>& x, const Use& use) {
  if (x.column_stride == 1)
    use(eigen_map<Eigen::RowMajor>(x));
  else
    use(eigen_map<Eigen::ColMajor>(x));
}

template <class T>
void multiply_tile(const MatrixView<T>& a, const MatrixView<T>& b, const MatrixView<T>& out) {
  // Eigen is also up to 1.6 times as fast where a factor is a vector.
  if (std::min({a.rows, a.columns, b.columns}) == 1 ||
      a.rows * a.columns * b.columns < kProductsForBlis) {
    with_eigen_map(a, [&](const auto& x) {
      with_eigen_map(b, [&](const auto& y) { eigen_map<Eigen::RowMajor>(out).noalias() = x * y; });
    });
    return;
  }
  const auto blis_gemm =
      std::get<std::is_same_v<T, float> ? 0 : 1>(std::pair{&bli_sgemm, &bli_dgemm});
  T alpha = 1;
  T beta = 0;
  blis_gemm(BLIS_NO_TRANSPOSE, BLIS_NO_TRANSPOSE, a.rows, b.columns, a.columns, &alpha, a.first,
            a.row_stride, a.column_stride, b.first, b.row_stride, b.column_stride, &beta, out.first,
            out.row_stride, out.column_stride);
}

}  // namespace

template <class T>
Array<T> gemm(const Array<T>& a, const Array<T>& b) {
  const int64_t m = a.shape()[1];
  const int64_t k = a.shape()[2];
  const int64_t n = b.shape()[2];
  const Shape shape{a.shape()[0], m, n};
  if (a.size() == 0 || b.size() == 0) return Array<T>::constant(shape, 0);
  if (Array<T> product = sparse_product(a, b)) return product;
  Array<T> result(shape);
  // Larger tiles pack each element less often, and BLIS packs floats slowly.
  const int64_t width = std::min(m, n) >= 4 * kTile ? kTile * (sizeof(T) == 4 ? 4 : 2) : kTile;
  const int64_t height = std::min(width, 2 * kTile);
  const Strips<T> left(a, 1, height);
  const Strips<T> right(b, 2, width);
  const int64_t down = (m + height - 1) / height;
  const int64_t across = (n + width - 1) / width;
  const int64_t grain = kProductsPerThread / (std::min(m, height) * std::min(n, width) * k);
  parallel_for(shape[0] * down * across, grain, [&](int64_t begin, int64_t end) {
    std::array<typename Strips<T>::Held, 2> held;
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t batch = tile / (down * across);
      const int64_t row = tile / across % down * height;
      const int64_t column = tile % across * width;
      const MatrixView<T> x = left.at(batch, row, held[0]);
      const MatrixView<T> y = right.at(batch, column, held[1]);
      multiply_tile(x, y,
                    {result.data() + (((batch * m) + row) * n) + column, x.rows, y.columns, n, 1});
    }
  });
  return result;
}

template Array<float> gemm(const Array<float>&, const Array<float>&);
template Array<double> gemm(const Array<double>&, const Array<double>&);

}  // namespace opcheck
