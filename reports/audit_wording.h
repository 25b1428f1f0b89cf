// What the audit of a test suite found, in words.
#pragma once

#include "reports/result.h"

namespace opcheck {

// "atol=1e-05, rtol=0.001", or "ratio=0.01". Empty if it is not known.
std::string tolerance_text(const TestTolerance& tolerance);

// The verdict on a comparison that has one, as a sentence.
std::string audit_line(const Audit& audit);

// By test function and line, the worst first, and then one line of totals. Without `in_full`, only
// the first few dozen. Empty if the report is no audit.
std::vector<std::string> audit_summary(const Report& report, bool in_full);

}  // namespace opcheck
