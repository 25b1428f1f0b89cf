// Row-major products as calls of cuBLASLt, which is column-major: (x y)^T = y^T x^T, so A is y.
#pragma once

#include "ops/implementations/cuda/device_array.h"

namespace opcheck::cuda {

struct LtScales {
  DeviceArray values;
  LtScale mode = LtScale::kTensor;
};

// What is fused into a product of [M, K] by [K, N].
struct Fusion {
  double alpha = 1;
  double beta = 0;
  DeviceArray c;  // [M, N]
  LtEpilogue epilogue = LtEpilogue::kDefault;
  DeviceArray bias;  // [N]
  // Of fp8 operands, in place of alpha.
  LtScales x_scales;
  LtScales y_scales;
};

struct Product {
  DeviceArray value;
  DeviceArray aux;            // [M, N]: ReLU's slope, or GELU's argument
  DeviceArray bias_gradient;  // the sum over K: of y for BGRADA, of x for BGRADB
};

// Whether cuBLASLt can write this dtype from the context's operands.
bool can_write(const Context& context, DType dtype);
// The dtype that it accumulates in.
DType sum_dtype(const Context& context);

// Batches of matrices with one batch shape. Nothing if cuBLASLt does not take it.
std::optional<Product> lt_product(const DeviceArray& x, const DeviceArray& y, DType dtype,
                                  const Fusion& fusion);

// alpha x y, on cuBLASLt or else on a generated kernel.
DeviceArray product(const DeviceArray& x, const DeviceArray& y, double alpha);

}  // namespace opcheck::cuda
