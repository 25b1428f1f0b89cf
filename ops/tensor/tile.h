#pragma once

#include <cstdint>

// One block of a matrix product. tile.cpp is built twice: into the program, and for AVX-512 into a
// module of its own, since Eigen's objects for two instruction sets crash when linked together.
namespace opcheck {

template <class T>
struct Tile {
  struct Factor {
    const T* first;
    int64_t stride;  // Between rows if `by_rows`, else between columns.
    bool by_rows;
  };
  int64_t m, k, n;
  Factor left, right;
  T* out;
  int64_t out_stride;
};

extern "C" {
[[gnu::visibility("default")]] void opcheck_tile_f32(const Tile<float>& tile);
[[gnu::visibility("default")]] void opcheck_tile_f64(const Tile<double>& tile);
}

}  // namespace opcheck
