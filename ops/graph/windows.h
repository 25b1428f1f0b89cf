// What slides over the last axes of a tensor: convolution, pooling, padding and resampling.
#pragma once

#include "ops/graph/expr.h"

namespace opcheck {

// One of the three sums of ops/tensor/convolution.h.
Expr convolve(Expr a, Expr b, const Shape& shape, const Convolution& how);

// The windows along one axis.
struct Windows1D {
  Shape first;  // where each starts; it may lie in the padding
  Shape size;
  int64_t dilation = 1;
};

// With `ceil`, a last window may pass the padding, unless it would start there.
Windows1D sliding_windows(int64_t length, int64_t size, int64_t stride, int64_t padding,
                          int64_t dilation, bool ceil);
// `count` windows that cover the axis as evenly as they can.
Windows1D adaptive_windows(int64_t length, int64_t count);

// There is an entry of `windows` for each of the last axes.
Expr max_pool(Expr x, const std::vector<Windows1D>& windows);
// The place of each maximum, counted through those axes in row-major order.
Expr max_pool_indices(Expr x, const std::vector<Windows1D>& windows);
// `counted` is how much of the padding on either side counts toward a window's size.
Expr average_pool(Expr x, const std::vector<Windows1D>& windows, const Shape& counted);

// NumPy's modes: "constant", "edge", "reflect", "symmetric" or "wrap". A negative width cuts.
Expr padded_along(Expr x, int64_t axis, int64_t before, int64_t after, const std::string& mode,
                  Expr filling);

struct Resampling {
  std::string mode;  // "nearest", "nearest-exact", "linear" or "cubic"
  int64_t size = 0;
  bool align_corners = false;
  std::optional<double> scale;  // if it is not the ratio of the sizes
};
Expr resampled(Expr x, int64_t axis, const Resampling& how);

}  // namespace opcheck
