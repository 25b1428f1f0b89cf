// Compares values that a kernel has produced with the reference. No kernel is called.
//
// Each value is compared with the graph as computed from the nearest recorded intermediates before
// it, and from the inputs where there are none. So errors do not pile up, and a late step is tested
// as sharply as the first. A gradient is likewise computed from the nearest recorded gradients.
#pragma once

#include "checker/budget/measurement.h"
#include "reports/result.h"

namespace opcheck {

struct Comparison {
  std::vector<Check> checks;  // one for each value of the standard's order
  // By output, and then by intermediate. Left empty if results in tiles have all passed.
  std::vector<Expected> expected;

  bool failed() const { return std::ranges::count(checks, Status::kFailed, &Check::status) > 0; }
};

// `outputs` are by slot, and one without an array is left out. `intermediates` are by name, of the
// standard's order or of a lower one. Throws Error if the graph has none of that name and shape.
Comparison compare_recorded(Standard standard, Arrays outputs,
                            const std::map<std::string, Values>& intermediates = {});

// Where a node comes from in a reference, as in ", in mlp, at model.py:31". Empty if unknown.
std::string place_text(const Program& program, int node);

// Whether those outputs pass, without the evidence.
bool would_pass(const Standard& standard, const Arrays& outputs);

}  // namespace opcheck
