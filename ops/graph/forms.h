// Brings the usual spellings of one function to one form.
//
// The budget knows only the graph, yet kernels use other algorithms than the formula: Welford's
// variance, online softmax, flash attention. Each form below carries such a freedom as the own
// error of a primitive, and still admits a kernel that follows the spelling step by step.
//
//   sum(a * b)                a product, which `precision.multiply` reaches
//   sum(x) * c, (a @ b) * c   the factor goes inside the sum
//   x - mean(x)               the mean may be rounded anew at each element
//   sum((x - mean(x)) ** 2)   a variance, whose gradient need not be centred again
//   sum(exp(x - max(x)))      a normaliser, which `precision.logsumexp` reaches
//   e / sum(e), e = exp(x)    a softmax
//   log(sum(exp(x)))          a logsumexp
//   softmax(s) @ v            the division comes last
//   h = exp(g[t]) * h + ...   a scan, which may go in chunks
#pragma once

#include "ops/graph/expr.h"

namespace opcheck {

// The same results. Their new nodes join the same graph.
std::vector<Expr> in_standard_form(std::vector<Expr> results);

// factor * x, with the factor inside, if x is a sum or a product of matrices, or a total of such.
// convolutions.
std::optional<Expr> with_factor_on_terms(Expr x, double factor);

}  // namespace opcheck
