// The five matrix ops and their hand-written derivatives.
#pragma once

#include "ops/implementations/implementation.h"

namespace opcheck {

// The outputs of one order, by slot. The product and the sum with the bias are rounded to
// `step_format`, as unfused kernels would store them.
template <class T>
std::vector<Array<T>> matrix_kernel(const Program& program, const Call& call,
                                    const std::vector<Array<T>>& inputs, const Format& step_format);

}  // namespace opcheck
