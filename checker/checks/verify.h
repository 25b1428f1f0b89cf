// Gives one implementation its verdict on one case.
#pragma once

#include "checker/checks/verification.h"

namespace opcheck {

struct VerifyOptions {
  bool diagnose = true;        // look for the cause of a failure
  std::filesystem::path dump;  // where to save a failing call's tensors, if anywhere
  double memory = kInfinity;   // bytes that an order may need
  bool is_trial = false;       // of a hunt, which may have left the op's or the kernel's domain
  bool may_raise = false;  // it goes beyond what the kernel claims, so any exception declines it
};

// A name for a file or folder that only this result gets.
std::string file_name_for(const std::string& id);

// Throws Error if the kernel cannot be loaded.
CaseResult verify(Problem& problem, const Target& target, Harness& harness,
                  const VerifyOptions& options = {});

}  // namespace opcheck
