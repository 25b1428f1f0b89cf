// Values that reach into the tails of activations, where kernels switch to other formulas.
#pragma once

#include "checker/data/dataset.h"

namespace opcheck {

struct TailValues {
  std::vector<Case> cases;  // each with one input scaled
  int64_t unreached = 0;    // activations
};

// `dataset` is the case's own. Arguments of activations get no larger than `reach`.
TailValues tail_values(const Case& c, const Program& program, Dataset& dataset, double reach);

}  // namespace opcheck
