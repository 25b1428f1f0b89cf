// What the commands that give verdicts share.
#pragma once

#include "checker/cli/options.h"
#include "reports/terminal.h"

namespace opcheck {

// The processor and the GPUs, for the head of a report.
std::string hardware();

Terminal make_terminal(const Options& options);

// Prints the summary, writes the reports, and returns the exit code.
int conclude(const Options& options, const Report& report, Terminal& terminal);

}  // namespace opcheck
