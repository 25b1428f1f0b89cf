#pragma once

#include "checker/budget/sampler.h"

namespace opcheck {

// Whether a right kernel, which holds each node in `format_at(node)`, may overflow on its way to
// the results of one order.
bool may_overflow(const Program& program, int order, const Arrays& inputs,
                  const Precision& precision, const std::function<Format(int)>& format_at);

}  // namespace opcheck
