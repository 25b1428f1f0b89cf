// Products whose left factor is nearly all zeros, as thinned integers and one-hot rows are. This
// takes a fifth off the check of a 4,096-cubed product.
#pragma once

#include "ops/tensor/array.h"

namespace opcheck {

// As `gemm`. No array if that is the quicker way, or if a zero could meet an infinity or a NaN.
template <class T>
Array<T> sparse_product(const Array<T>& a, const Array<T>& b);

}  // namespace opcheck
