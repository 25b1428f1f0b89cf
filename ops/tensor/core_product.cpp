#include "ops/tensor/core_product.h"

namespace opcheck {

Values core_product(const CoreSums& sums, const Values& a, const Values& b) {
  const int64_t height = a.shape()[1];
  const int64_t length = a.shape()[2];
  const int64_t width = b.shape()[2];
  const Values rows = a.dense();
  const Values matrices = b.dense();
  Values result({a.shape()[0], height, width});
  parallel_for(a.shape()[0] * height, 1 + (detail::kThreadGrain / (1 + (length * width))),
               [&](int64_t begin, int64_t end) {
                 for (int64_t i = begin; i < end; ++i) {
                   multiply_row(sums, std::span(rows.data() + (i * length), length),
                                matrices.data() + (i / height * length * width),
                                std::span(result.data() + (i * width), width));
                 }
               });
  return result;
}

}  // namespace opcheck
