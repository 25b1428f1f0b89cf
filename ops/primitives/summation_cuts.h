// The error of a sum on tensor cores, which cut toward zero (ops/tensor/tensor_core.h).
//
// Each term is cut to the last digit U of the total that it joins, and loses U / 2 on average. So
// the terms lose U / 2 times the sum of their signs, give or take U sqrt(K) / 2, and the total
// loses half a digit of its own at each step. How many terms have bits below U at all depends on
// the data: that factor is measured, by running the cards' arithmetic on some of the sums.
#pragma once

#include "ops/graph/primitive.h"
#include "ops/tensor/tensor_core.h"

namespace opcheck {

// The coarsest arithmetic that the precision admits for this step. Nothing if its sums are not
// those of tensor cores with an f32 total.
std::optional<CoreSums> core_sums_of(const Step& step);

struct CutError {
  double random = 0;
  double systematic = 0;  // signed
};

// Before the measured factor. `signs` is the sum of the terms' signs, and `norm` is sqrt(Q).
CutError cut_error(const CoreSums& sums, double count, double total, double norm, double signs);

// That factor for each row of a product of [B, M, K] by [B, K, N]. Of the shape [B, M, 1].
Values cut_factors(const CoreSums& sums, const Values& a, const Values& b);

}  // namespace opcheck
