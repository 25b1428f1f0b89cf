// The files that a command writes: none may replace an input, or be left from an earlier run.
#pragma once

#include "checker/cli/options.h"
#include "reports/gate.h"

namespace opcheck {

// Throws Error.
Report read_report(const std::string& file);

// Replaces each earlier report at the paths in `options` by one that says that this run has not
// finished. So however the run ends, no verdict there is taken for its own. Throws nothing.
void retire_reports(const Options& options);

// Each throws Error if an output cannot be written, or would replace something that is not a
// report.
void require_safe_outputs(const Options& options, const Plan& plan);
void require_safe_outputs(const Options& options, const Report& merged);

// One that cannot be written does not cost the others. Gives a message for each such.
std::vector<std::string> write_reports(const Options& options, const Report& report,
                                       const Verdict& verdict);

}  // namespace opcheck
