// Makes the call that an LtCall describes.
#pragma once

#include <cublasLt.h>

#include <memory>
#include <type_traits>

#include "ops/implementations/cuda/lt_call.h"

namespace opcheck::cuda {

template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

// Throws std::runtime_error.
void check(cublasStatus_t status);

class LtDescriptors {
 public:
  // This needs no device.
  explicit LtDescriptors(const LtCall& call);

  static constexpr uint64_t kWorkspaceBytes = uint64_t{32} << 20;

  // False if there is no algorithm.
  bool run(cublasLtHandle_t library, void* workspace, cudaStream_t stream) const;

 private:
  const LtCall& call_;
  Owned<cublasLtMatmulDesc_t> operation_;
  Owned<cublasLtMatmulPreference_t> preference_;
  Owned<cublasLtMatrixLayout_t> a_, b_, c_, d_;
};

}  // namespace opcheck::cuda
