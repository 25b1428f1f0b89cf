// The tensors of a failing call, for the reader of its report.
#pragma once

#include "checker/checks/findings.h"

namespace opcheck {

// The inputs that are small enough to show.
std::vector<ShownInput> shown_inputs(const Program& program, const Invocation& invocation);
// Saves the spec, and as .npy files the inputs, results, expected values and budgets.
void dump(const Program& program, const Invocation& invocation, const std::string& spec,
          const std::filesystem::path& folder);

// A name for a file or folder that only the result with this id gets.
std::string file_name_for(const std::string& id);

}  // namespace opcheck
