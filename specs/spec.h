// Reads specs into cases. Every error names the file, the line and the column.
#pragma once

#include "specs/case.h"

namespace opcheck {

struct ReadOptions {
  int threads = 1;
  std::shared_ptr<References> references;  // without them, an op cannot have one
  // In place of the cases' own.
  std::optional<int> order;
  std::optional<DType> dtype;
};

// `file` names the spec in messages, and its folder is where relative paths start.
std::vector<Case> parse_spec(const std::string& text, const std::filesystem::path& file,
                             const ReadOptions& options = {});

// A folder stands for every .json file under it, in the order of their names. A .py file is a
// problem as KernelBench writes them.
std::vector<Case> read_specs(const std::vector<std::filesystem::path>& paths,
                             const ReadOptions& options = {});

// The keys of a case, and of `defaults`.
const std::vector<std::string>& case_keys();

}  // namespace opcheck
