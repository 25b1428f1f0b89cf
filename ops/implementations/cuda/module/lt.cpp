// Each attribute is passed in exactly the type that cublasLt.h names, since sizes are checked.
#include "ops/implementations/cuda/module/lt.h"

#include <array>
#include <stdexcept>
#include <string>

#include "ops/implementations/cuda/errors.h"

namespace opcheck::cuda {
namespace {

// In the order of DType, LtCompute and LtEpilogue.
constexpr std::array kTypes{CUDA_R_64F,  CUDA_R_32F,     CUDA_R_16F,
                            CUDA_R_16BF, CUDA_R_8F_E4M3, CUDA_R_8F_E5M2};
constexpr std::array kComputeTypes{CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_32F,
                                   CUBLAS_COMPUTE_32F_FAST_TF32};
constexpr std::array kEpilogues{CUBLASLT_EPILOGUE_DEFAULT,       CUBLASLT_EPILOGUE_BIAS,
                                CUBLASLT_EPILOGUE_RELU_BIAS,     CUBLASLT_EPILOGUE_GELU_BIAS,
                                CUBLASLT_EPILOGUE_RELU_AUX_BIAS, CUBLASLT_EPILOGUE_GELU_AUX_BIAS,
                                CUBLASLT_EPILOGUE_BGRADA,        CUBLASLT_EPILOGUE_BGRADB};

Owned<cublasLtMatrixLayout_t> layout_of(const LtMatrix& matrix, int32_t batch) {
  cublasLtMatrixLayout_t layout = nullptr;
  check(cublasLtMatrixLayoutCreate(&layout, kTypes.at(static_cast<size_t>(matrix.dtype)),
                                   matrix.rows, matrix.columns, matrix.leading));
  Owned<cublasLtMatrixLayout_t> owned(layout, cublasLtMatrixLayoutDestroy);
  if (batch == 1) return owned;
  check(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch,
                                         sizeof batch));
  check(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                         &matrix.batch_stride, sizeof matrix.batch_stride));
  return owned;
}

Owned<cublasLtMatmulDesc_t> operation_of(const LtCall& call) {
  cublasLtMatmulDesc_t operation = nullptr;
  check(cublasLtMatmulDescCreate(&operation, kComputeTypes.at(static_cast<size_t>(call.compute)),
                                 call.compute == LtCompute::kF64 ? CUDA_R_64F : CUDA_R_32F));
  Owned<cublasLtMatmulDesc_t> owned(operation, cublasLtMatmulDescDestroy);
  const auto set = [operation](cublasLtMatmulDescAttributes_t name, auto value) {
    check(cublasLtMatmulDescSetAttribute(operation, name, static_cast<const void*>(&value),
                                         sizeof(decltype(value))));
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, int32_t{call.trans_a ? CUBLAS_OP_T : CUBLAS_OP_N});
  set(CUBLASLT_MATMUL_DESC_TRANSB, int32_t{call.trans_b ? CUBLAS_OP_T : CUBLAS_OP_N});
  set(CUBLASLT_MATMUL_DESC_EPILOGUE,
      static_cast<uint32_t>(kEpilogues.at(static_cast<size_t>(call.epilogue))));
  // A pointer that the epilogue does not use is an error.
  if (call.bias != nullptr) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.bias);
  if (call.aux != nullptr) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, call.aux);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, call.aux_leading);
  }
  if (call.a_scale != nullptr) set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, call.a_scale);
  if (call.b_scale != nullptr) set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, call.b_scale);
#if CUBLAS_VERSION >= 120900
  constexpr std::array<int32_t, 4> kModes{
      CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F,
      CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F, CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F};
  if (call.a_mode != LtScale::kTensor) {
    set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, kModes.at(static_cast<size_t>(call.a_mode)));
    set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, kModes.at(static_cast<size_t>(call.b_mode)));
  }
#endif
  return owned;
}

Owned<cublasLtMatmulPreference_t> preference_of(const LtCall& call) {
  cublasLtMatmulPreference_t preference = nullptr;
  check(cublasLtMatmulPreferenceCreate(&preference));
  Owned<cublasLtMatmulPreference_t> owned(preference, cublasLtMatmulPreferenceDestroy);
  const auto set = [preference](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(preference, name, &value, sizeof value));
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, LtDescriptors::kWorkspaceBytes);
  // By default a split sum may be added up in the output's type.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, call.a.alignment());
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, call.b.alignment());
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, call.c.alignment());
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, call.d.alignment());
  return owned;
}

// The heuristic calls some shapes with a size of 1 invalid. Any other invalid call is our fault.
bool is_refusal(cublasStatus_t status, const LtCall& call) {
  const bool is_thin = std::min({call.a.rows, call.a.columns, call.b.rows, call.b.columns}) == 1;
  return status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_ARCH_MISMATCH ||
         (status == CUBLAS_STATUS_INVALID_VALUE && is_thin);
}

}  // namespace

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw OutOfMemory();
  if (status != CUBLAS_STATUS_SUCCESS)
    throw std::runtime_error(std::string("cuBLASLt: ") + cublasLtGetStatusString(status));
}

LtDescriptors::LtDescriptors(const LtCall& call)
    : call_(call),
      operation_(operation_of(call)),
      preference_(preference_of(call)),
      a_(layout_of(call.a, call.batch)),
      b_(layout_of(call.b, call.batch)),
      c_(layout_of(call.c, call.batch)),
      d_(layout_of(call.d, call.batch)) {}

bool LtDescriptors::run(cublasLtHandle_t library, void* workspace, cudaStream_t stream) const {
#if CUBLAS_VERSION < 120900
  if (call_.a_mode != LtScale::kTensor) return false;
#endif
  cublasLtMatmulHeuristicResult_t best{};
  int count = 0;
  cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(library, operation_.get(), a_.get(), b_.get(), c_.get(),
                                     d_.get(), preference_.get(), 1, &best, &count);
  if (is_refusal(status, call_)) return false;
  check(status);
  if (count == 0 || best.state != CUBLAS_STATUS_SUCCESS) return false;
  const auto alpha = static_cast<float>(call_.alpha);
  const auto beta = static_cast<float>(call_.beta);
  const bool is_wide = call_.compute == LtCompute::kF64;
  status = cublasLtMatmul(
      library, operation_.get(), is_wide ? static_cast<const void*>(&call_.alpha) : &alpha,
      call_.a.data, a_.get(), call_.b.data, b_.get(),
      is_wide ? static_cast<const void*>(&call_.beta) : &beta, call_.c.data, c_.get(), call_.d.data,
      d_.get(), &best.algo, workspace, kWorkspaceBytes, stream);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
  check(status);
  return true;
}

}  // namespace opcheck::cuda
