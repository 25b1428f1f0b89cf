// Checks one comparison that a test has made. python/opcheck/audit/program.py writes the request:
//
//   "id", "function", "place"   which comparison it is
//   "held"                      whether the test's own comparison did; null if this is the test's
//   "tolerance"                 "atol" and "rtol", or "ratio", as far as they are known
//   "precision"                 as in a spec
//   "memory"                    the bytes that the check may take
//   "data"                      the file that holds the tensors
//   "skipped"                   why there is no reference; or else
//   "readings"                  one for each side that may be the reference
//
// A reading has "unchecked", which says why it has no formula, or else:
//
//   "statements", "inputs"      the reference's trace, which assigns "out"
//   "own", "got"                the reference's result, and the kernel's
//   "computed"                  the dtypes of all that the kernel's side was seen to compute
//   "order", "source", "device" for the report
#pragma once

#include "checker/worker/harness.h"
#include "reports/result.h"
#include "specs/writing.h"

namespace opcheck {

// With two readings, the kernel is wrong only if it is so in both. Throws Error if "precision" is.
CaseResult audit_comparison(const Json& request, Harness& harness);

}  // namespace opcheck
