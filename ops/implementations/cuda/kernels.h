// The outputs of one order on a GPU, by slot.
#pragma once

#include "ops/implementations/cuda/device_array.h"

namespace opcheck::cuda {

// The five matrix ops, on cuBLASLt.
std::vector<DeviceArray> matrix_kernel(const Program& program, const Call& call,
                                       const std::vector<DeviceArray>& inputs);

// scaled_matmul on cuBLASLt. No array for another op, or for scales that an H100 does not take.
DeviceArray scaled_product(const Program& program, const std::vector<DeviceArray>& inputs);

// Any op, with one generated kernel for each primitive.
std::vector<DeviceArray> execute_graph(Context& context, const Program& program,
                                       std::span<const int> roots,
                                       const std::vector<DeviceArray>& inputs);

}  // namespace opcheck::cuda
