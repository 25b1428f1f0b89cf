// The error of adding many terms, in whatever order.
//
// A sum of K terms with total S and sum of squares Q rounds each partial sum. Averaged over all
// orders of adding, that gives an RMS error of u sqrt(K (S^2 / 3 + Q / 2)), as long as the
// roundings are independent. They are not where terms repeat, or are so small that the total
// absorbs them: then they share a bias, and grow as K. That bias is measured, by adding the terms
// up.
#pragma once

#include "ops/graph/primitive.h"

namespace opcheck {

OwnError sum_error(const Step& step);
OwnError contraction_error(const Step& step);
OwnError convolution_error(const Step& step);
OwnError scatter_error(const Step& step);
OwnError running_sum_error(const Step& step);

// Of a sum that is formed tile by tile: the terms of two parts together, and the error of them all.
std::shared_ptr<const Terms> both_terms(const Terms& a, const Terms& b);
OwnError total_error(const Step& step, const Terms& terms);

// For a product of [B, M, K] by [B, K, N] whose sums are rounded to `format`: the bias of each
// row's sums, in RMS errors of independent roundings. Of the shape [B, M, 1]. The terms hold the
// factor `moved_in`, which a kernel may as well apply to their sum.
Values bias_of_rows(const Values& a, const Values& b, const Format& format, double moved_in);

// For a convolution's result: the norm of terms that would, in a random order, take the partial
// sums as far as a kernel's own order does. No array if it is no more than that of the real terms.
Values swing_of_partial_sums(const Values& image, const Values& filter, const Node& node);

}  // namespace opcheck
