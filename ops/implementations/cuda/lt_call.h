// One call of cublasLtMatmul as plain data: D = epilogue(alpha op(A) op(B) + beta C), column-major.
#pragma once

#include <array>
#include <cstdint>

#include "ops/tensor/dtype.h"

namespace opcheck::cuda {

// As it is stored, before any transposition.
struct LtMatrix {
  void* data = nullptr;
  DType dtype = DType::kF32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t leading = 0;
  int64_t batch_stride = 0;  // in elements; 0 shares one matrix

  // The power of two, up to 256, that the start of every column is a multiple of.
  uint32_t alignment() const {
    const uint64_t width =
        dtype == DType::kF64 ? 8 : (dtype == DType::kF32 ? 4 : (is_fp8(dtype) ? 1 : 2));
    const uint64_t all =
        reinterpret_cast<uintptr_t>(data) | (leading * width) | (batch_stride * width) | 256;
    return static_cast<uint32_t>(all & (~all + 1));
  }
};

enum class LtCompute : uint8_t { kF64, kF32, kTF32 };

enum class LtEpilogue : uint8_t {
  kDefault,
  kBias,
  kReluBias,
  kGeluBias,
  kReluAuxBias,
  kGeluAuxBias,
  kBgradA,
  kBgradB
};

inline const char* epilogue_name(LtEpilogue epilogue) {
  constexpr std::array kNames{"DEFAULT",       "BIAS",          "RELU_BIAS", "GELU_BIAS",
                              "RELU_AUX_BIAS", "GELU_AUX_BIAS", "BGRADA",    "BGRADB"};
  return kNames.at(static_cast<size_t>(epilogue));
}

// Which elements of an fp8 operand share a scale: all, a row or column of the result, 128 along K,
// or 128 x 128.
enum class LtScale : uint8_t { kTensor, kOuter, kVector128, kTile128 };

struct LtCall {
  LtMatrix a;
  LtMatrix b;
  LtMatrix c;  // its data may be null if beta is 0
  LtMatrix d;
  bool trans_a = false;
  bool trans_b = false;
  int32_t batch = 1;
  LtCompute compute = LtCompute::kF32;
  double alpha = 1;
  double beta = 0;
  LtEpilogue epilogue = LtEpilogue::kDefault;
  void* bias = nullptr;  // in D's type; the bias gradient's epilogues write it
  void* aux = nullptr;   // ReLU's bit mask, or GELU's argument in D's type
  int64_t aux_leading = 0;
  void* a_scale = nullptr;  // floats on the device, for fp8
  void* b_scale = nullptr;
  LtScale a_mode = LtScale::kTensor;
  LtScale b_mode = LtScale::kTensor;
};

}  // namespace opcheck::cuda
