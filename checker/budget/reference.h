// The fp64 value of each result of one order, and how far a correct kernel may stray from it.
#pragma once

#include "checker/budget/precision.h"

namespace opcheck {

// An error that whole groups of elements have in common, so that it does not average out.
struct SharedError {
  double share = 0;  // of the spread, as a root mean square over the elements
  double groups = 1;
};

struct Expected {
  Values value;  // none for a result that is absent
  Values spread;
  std::vector<SharedError> shared;
  DType dtype = DType::kF64;
  // The spread that the same steps would have in fp64, over `spread`.
  double fp64_share = 1;
  // Not zero where a decision behind the result could go either way. None if nowhere.
  Values near_kink;
};

using PrecisionOf = std::function<Precision(const Slot&)>;

// By output slot. `inputs` are by input slot, and already rounded to their dtypes.
std::vector<Expected> reference(const Program& program, int order,
                                const std::vector<Values>& inputs, const PrecisionOf& precision_of);

}  // namespace opcheck
