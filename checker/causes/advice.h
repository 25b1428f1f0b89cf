// The lines of spec that a report offers. Each has been tried: with it, the whole case passes. A
// line holds all that the case says under its key already, so it can take that key's place. Each
// function gives an empty text if there is no such line.
#pragma once

#include "checker/causes/hypothesis.h"
#include "checker/causes/witnesses.h"
#include "checker/checks/verify.h"

namespace opcheck {

// The narrowest that passes: for one step, for the results that fail, or for the whole op. A cause
// that `is_inferred` was not reproduced, so in a deep graph it gets a line for one step only.
std::string remedy_line(const Symptom& symptom, const Witnesses& witnesses, const Remedy& remedy,
                        bool is_inferred, const VerifyOptions& options);

// The line that states these allowances. This one has not been tried.
std::string precision_line(const Allowances& allowed);

// For inputs that the kernel gives no gradient at all.
std::string no_grad_line(const Verification& verification, const VerifyOptions& options);

// For a kernel that reads a little past the end of an input.
std::string reads_past_line(const Verification& verification, const VerifyOptions& options);

// For a cause that one of kFurtherChecks has named: the line that turns that check off, or that
// allows flushing.
std::string waiver_line(const Verification& verification, const std::string& cause,
                        const VerifyOptions& options);

// For a launcher that takes no stream.
std::string stream_line(const Verification& verification, const VerifyOptions& options);

std::string may_overwrite_line(const Verification& verification, const VerifyOptions& options);

// `read` are the results that are known to depend on what their memory held.
std::string accumulates_line(const Verification& verification, const std::set<std::string>& read,
                             const VerifyOptions& options);

}  // namespace opcheck
