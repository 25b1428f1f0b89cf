// Reverse-mode differentiation. Each rule builds graph nodes, so it can be applied to its own
// result, and derivatives of any order follow.
#pragma once

#include <utility>

#include "ops/graph/expr.h"

namespace opcheck {

// For pairs (output, cotangent), the gradient of sum <output, cotangent> with respect to each of
// `inputs`.
std::vector<Expr> pull_back(const std::vector<std::pair<Expr, Expr>>& seeds,
                            const std::vector<Expr>& inputs);

// For pairs (input, tangent), the derivative of each of `outputs` along all the tangents.
std::vector<Expr> push_forward(const std::vector<std::pair<Expr, Expr>>& tangents,
                               const std::vector<Expr>& outputs);

}  // namespace opcheck
