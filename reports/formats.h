// The files that a report can be written as.
#pragma once

#include <string_view>

#include "reports/gate.h"

namespace opcheck {

std::string json_report(const Report& report);
// Throws std::runtime_error, which says what is wrong.
Report parse_report(std::string_view text);

std::string junit_report(const Report& report, const Verdict& verdict);
std::string markdown_report(const Report& report, const Verdict& verdict);
std::string html_report(const Report& report, const Verdict& verdict);

}  // namespace opcheck
