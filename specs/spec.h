// Reads specs into cases. Every error names the file, the line and the column.
#pragma once

#include "specs/case.h"

namespace opcheck {

// `file` names the spec in messages, and its folder is where relative paths start.
std::vector<Case> parse_spec(const std::string& text, const std::filesystem::path& file,
                             int threads = 1);

// A folder stands for every .json file under it, in the order of their names.
std::vector<Case> read_specs(const std::vector<std::filesystem::path>& paths, int threads = 1);

// The keys of a case, and of `defaults`.
const std::vector<std::string>& case_keys();

}  // namespace opcheck
