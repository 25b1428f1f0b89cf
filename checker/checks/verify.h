// Gives one implementation its verdict on one case.
#pragma once

#include "checker/checks/verification.h"

namespace opcheck {

struct Diagnosis {
  std::vector<Cause> causes;  // the likeliest first
  std::string remark;         // what else was seen
};

struct VerifyOptions {
  // Looks for the cause of a failure, if it is set.
  Diagnosis (*diagnose)(const Verification&, const VerifyOptions&) = nullptr;
  // Compares a module with its reference layer by layer, on the inputs of one call, if it is set.
  Findings (*check_layers)(const Verification&, const Invocation&, double memory) = nullptr;
  std::filesystem::path dump;  // where to save a failing call's tensors, if anywhere
  double memory = kInfinity;   // bytes that an order may need
  bool is_trial = false;       // of a hunt, which may have left the op's or the kernel's domain
  bool may_raise = false;  // it goes beyond what the kernel claims, so any exception declines it
  bool has_unusual_values = false;  // they are unlike the case's own
};

// Throws Error if the kernel cannot be loaded.
CaseResult verify(Problem& problem, const Target& target, Harness& harness,
                  const VerifyOptions& options = {});

}  // namespace opcheck
