#include "ops/tensor/tile.h"

#include <Eigen/Core>

namespace opcheck {
namespace {

using Stride = Eigen::OuterStride<>;

template <class T, int Order>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Order>;

// Calls `use` with the factor, mapped in the order in which it is stored.
template <class T, class Use>
void with_matrix(const typename Tile<T>::Factor& x, int64_t rows, int64_t columns, const Use& use) {
  const Stride stride(x.stride);
  if (x.by_rows)
    use(Eigen::Map<const Matrix<T, Eigen::RowMajor>, 0, Stride>(x.first, rows, columns, stride));
  else
    use(Eigen::Map<const Matrix<T, Eigen::ColMajor>, 0, Stride>(x.first, rows, columns, stride));
}

template <class T>
void compute_tile(const Tile<T>& tile) {
  Eigen::Map<Matrix<T, Eigen::RowMajor>, 0, Stride> out(tile.out, tile.m, tile.n,
                                                        Stride(tile.out_stride));
  with_matrix<T>(tile.left, tile.m, tile.k, [&](const auto& x) {
    with_matrix<T>(tile.right, tile.k, tile.n, [&](const auto& y) { out.noalias() = x * y; });
  });
}

}  // namespace

void opcheck_tile_f32(const Tile<float>& tile) { compute_tile(tile); }
void opcheck_tile_f64(const Tile<double>& tile) { compute_tile(tile); }

}  // namespace opcheck
