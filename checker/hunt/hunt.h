// Searches around a case for an input that fails, and shrinks it.
#pragma once

#include "checker/checks/verify.h"

namespace opcheck {

struct HuntOptions {
  std::optional<int64_t> trials;
  std::optional<double> seconds;
  std::filesystem::path folder;            // for the specs of failures
  std::set<std::filesystem::path> inputs;  // of the run; nothing is written over them
};

CaseResult hunt(Problem& problem, const Target& target, Harness& harness,
                const HuntOptions& options, const VerifyOptions& verifying);

}  // namespace opcheck
