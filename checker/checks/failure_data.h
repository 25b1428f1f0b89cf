// The tensors of a failing call, for the reader of its report.
#pragma once

#include "checker/checks/verification.h"

namespace opcheck {

// Puts the small inputs into the result.
void show_inputs(const Verification& verification, const Invocation& invocation);
// Saves inputs, results, expected values and budgets as .npy files, in a folder under `root`.
void dump(const Verification& verification, const Invocation& invocation,
          const std::filesystem::path& root);

}  // namespace opcheck
