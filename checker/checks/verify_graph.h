// Runs all checks on a case that has one graph for all data.
#pragma once

#include "checker/checks/verify.h"

namespace opcheck {

// `written` is the case before its kernel or its trace changed anything about it.
CaseResult verify_graph(Problem& problem, const Case& written, const Target& target,
                        Harness& harness, const VerifyOptions& options);

// The result of a case that is inconclusive before the kernel is called.
CaseResult without_calls(Problem& problem, const Target& target, Harness& harness,
                         std::string reason);

}  // namespace opcheck
