// Plug-ins that were built with a sanitizer.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace opcheck {

// What a worker needs in its environment to load this library, and to stop at the first finding.
std::map<std::string, std::string> sanitizer_environment(const std::filesystem::path& library);

struct SanitizerReport {
  std::string summary;  // one line
  std::string stacks;   // the few that matter, without opcheck's own frames
};

// Nothing if `printed` holds none.
std::optional<SanitizerReport> find_sanitizer_report(const std::string& printed);

}  // namespace opcheck
