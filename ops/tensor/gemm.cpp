#include "ops/tensor/gemm.h"

#include <dlfcn.h>

#include "ops/tensor/tile.h"

namespace opcheck {
namespace {

// Work is cut into tiles of a fixed size, since Eigen's order of adding follows the sizes it sees.
constexpr int64_t kTile = 512;
constexpr int64_t kProductsPerThread = int64_t{1} << 22;
// Smaller products would not repay the loading of a module.
constexpr int64_t kProductsForWideTiles = int64_t{1} << 24;

std::string& wide_module() {
  static std::string file;
  return file;
}

void* find_wide([[maybe_unused]] const char* symbol) {
#ifdef OPCHECK_WIDE_TILES
  if (wide_module().empty() || !__builtin_cpu_supports("x86-64-v4")) return nullptr;
  if (void* module = dlopen(wide_module().c_str(), RTLD_NOW | RTLD_LOCAL))
    return dlsym(module, symbol);
#endif
  return nullptr;
}

template <class T>
auto tile_function(int64_t products) {
  using Function = void (*)(const Tile<T>&);
  constexpr bool kSingle = std::is_same_v<T, float>;
  if (products >= kProductsForWideTiles)
    if (void* wide = find_wide(kSingle ? "opcheck_tile_f32" : "opcheck_tile_f64"))
      return reinterpret_cast<Function>(wide);
  if constexpr (kSingle)
    return Function{opcheck_tile_f32};
  else
    return Function{opcheck_tile_f64};
}

template <class T>
bool has_dense_rows(const Array<T>& x) {
  return x.is_dense() || (x.strides()[2] == 1 && x.strides()[1] >= x.shape()[2]);
}

template <class T>
Array<T> readable(const Array<T>& x) {
  const bool dense_columns = x.strides()[1] == 1 && x.strides()[2] >= x.shape()[1];
  return has_dense_rows(x) || dense_columns ? x : x.dense();
}

// One matrix of the batch.
template <class T>
typename Tile<T>::Factor factor_of(const Array<T>& x, int64_t batch) {
  const T* first = x.data() + (batch * x.strides()[0]);
  if (!has_dense_rows(x)) return {first, x.strides()[2], false};
  return {first, x.is_dense() ? x.shape()[2] : x.strides()[1], true};
}

}  // namespace

void use_wide_tiles(std::string module) { wide_module() = std::move(module); }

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
  const int64_t products = std::min(m, kTile) * std::min(n, kTile) * k;
  const auto compute = tile_function<T>(products);
  const int64_t grain = kProductsPerThread / products;
  parallel_for(shape[0] * down * across, grain, [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t batch = tile / (down * across);
      const int64_t row = tile / across % down * kTile;
      const int64_t column = tile % across * kTile;
      const Slice rows{1, row, 1, std::min(kTile, m - row)};
      const Slice columns{2, column, 1, std::min(kTile, n - column)};
      compute({.m = rows.count,
               .k = k,
               .n = columns.count,
               .left = factor_of(left.sliced(rows), batch),
               .right = factor_of(right.sliced(columns), batch),
               .out = result.data() + (((batch * m) + row) * n) + column,
               .out_stride = n});
    }
  });
  return result;
}

template Array<float> gemm(const Array<float>&, const Array<float>&);
template Array<double> gemm(const Array<double>&, const Array<double>&);

}  // namespace opcheck
