// Numbers and users' text, as every format shows them.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "reports/result.h"

namespace opcheck {

// 3,790
std::string grouped(int64_t count);
// "1 element", "3,790 elements"
std::string counted(int64_t count, const std::string& noun);
// The first few names, and how many more there are.
std::string some_of(const std::vector<std::string>& names, size_t most = 40);
// A module's path, or words for the empty one.
std::string layer_title(const std::string& path);
std::string figure(double value, int digits = 3);
// Two numbers, with enough digits to tell them apart.
std::pair<std::string, std::string> distinct_figures(double a, double b);

// Valid UTF-8 with no control characters: what is left out is written as \xNN. So text can
// neither steer a terminal nor break XML. Line breaks and tabs stay if `lines`.
std::string printable(std::string_view text, bool lines = false);
// The same, safe in XML and HTML text and attributes.
std::string markup(std::string_view text, bool lines = false);

// What went wrong, or why nothing was verified, as lines of plain text.
std::vector<std::string> explanation(const CaseResult& result);
// "41 passed, 1 failed"
std::string tally(const Report& report);
// The most of its budget that any check used.
double budget_used(const CaseResult& result);

}  // namespace opcheck
