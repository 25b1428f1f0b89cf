// Says in words how a random kernel's results differ from the reference's.
#pragma once

#include "checker/random/experiment.h"
#include "reports/result.h"

namespace opcheck {

struct RandomFault {
  size_t result = 0;
  double score = kInfinity;
  std::string message;
  Cause cause;
};

// `slots` are the experiment's results, of which those from `first_gradient` on are gradients.
RandomFault described(const Impossible& outcome, const std::vector<Slot>& slots,
                      size_t first_gradient);
// The failed test that explains the most, if any failed.
std::optional<RandomFault> described(const std::vector<TestResult>& tests,
                                     const std::vector<Slot>& slots, size_t first_gradient);

}  // namespace opcheck
