// Each command returns the exit code, or throws Error.
#pragma once

#include "checker/cli/options.h"

namespace opcheck {

// Also `hunt`.
int run_command(const Options& options);
int compare_command(const Options& options);
int report_command(const Options& options);
int list_command(const Options& options);
int trace_command(const Options& options);
int init_command(const Options& options);
// For the pytest plug-in, until its standard input ends.
int serve_audit();

}  // namespace opcheck
