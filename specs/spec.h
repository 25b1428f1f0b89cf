// Reads specs into cases. Every error names the file, the line and the column.
#pragma once

#include "specs/case.h"

namespace opcheck {

struct ReadOptions {
  std::shared_ptr<References> references;  // without them, an op cannot have one
  // In place of the cases' own.
  std::optional<int> order;
  std::optional<DType> dtype;
  std::map<std::string, Source> sources;  // by slot
  std::string changes;                    // to each file, as specs/front_ends.h has them
  bool is_from_front_end = false;         // which wrote the file from the arguments of a call
};

// `file` names the spec in messages, and its folder is where relative paths start.
std::vector<Case> parse_spec(const std::string& text, const std::filesystem::path& file,
                             const ReadOptions& options = {});

// Gets what is read as it comes, so that the cases need not all be held.
struct SpecSink {
  std::function<void(Case)> take_case;
  std::function<void(const std::filesystem::path&, const std::string& text)> take_file;
  std::function<void(std::string)> take_gap;  // what was named, and gives no case
};

// A folder stands for every .json file under it or linked into it, in the order of their names, but
// for hidden ones. A .py file is a problem as KernelBench writes them.
void read_specs(const std::vector<std::filesystem::path>& paths, const ReadOptions& options,
                const SpecSink& sink);
std::vector<Case> read_specs(const std::vector<std::filesystem::path>& paths,
                             const ReadOptions& options = {});

// The keys of a case, and of `defaults`.
const std::vector<std::string>& case_keys();

}  // namespace opcheck
