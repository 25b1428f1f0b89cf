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

// The values of matrix products on one set of inputs, by node, kept while they take little memory.
class Products {
 public:
  // As the graph's `value_of`.
  Values value_of(const Graph& graph, int id, const std::vector<Values>& arguments,
                  const std::vector<Values>& inputs);
  Values find(int id) const { return kept_.contains(id) ? kept_.at(id) : Values(); }

 private:
  std::map<int, Values> kept_;
  int64_t elements_ = 0;
};

// By output slot. `inputs` are by input slot, and already rounded to their dtypes.
std::vector<Expected> reference(const Program& program, int order,
                                const std::vector<Values>& inputs, const PrecisionOf& precision_of,
                                Products* products = nullptr);

// Whether a right kernel, which holds each node in `format_at(node)`, may overflow on its way to
// the results of one order.
bool may_overflow(const Program& program, int order, const std::vector<Values>& inputs,
                  const Precision& precision, const std::function<Format(int)>& format_at);

}  // namespace opcheck
