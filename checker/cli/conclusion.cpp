#include "checker/cli/conclusion.h"

#include <unistd.h>

#include <fstream>
#include <iostream>

#include "checker/cli/outputs.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {

std::string hardware() {
  std::ifstream info("/proc/cpuinfo");
  std::string name = "unknown processor";
  for (std::string line; std::getline(info, line) && name.starts_with("unknown");) {
    if (line.starts_with("model name")) name = line.substr(line.find(':') + 2);
  }
  name = cat(name, ", ", counted(processor_count(), "core"));
  std::error_code ignored;
  for (const auto& gpu : std::filesystem::directory_iterator("/proc/driver/nvidia/gpus", ignored)) {
    std::string model;
    std::getline(std::ifstream(gpu.path() / "information").ignore(32, ':') >> std::ws, model);
    name += ", " + model;
  }
  return name;
}

Terminal make_terminal(const Options& options) {
  const bool interactive = isatty(STDOUT_FILENO) != 0 && environment("TERM") != "dumb";
  return {std::cout,
          {interactive, interactive && environment("NO_COLOR").empty(), options.verbose}};
}

int conclude(const Options& options, const Report& report, Terminal& terminal) {
  const Verdict verdict = judge(report, {options.strict, options.command == "report"});
  terminal.finish(report, verdict);
  const std::vector<std::string> failures = write_reports(options, report, verdict);
  for (const std::string& failure : failures) std::cerr << printable(failure) << "\n";
  return failures.empty() ? verdict.exit_code : kExitBadInput;
}

}  // namespace opcheck
