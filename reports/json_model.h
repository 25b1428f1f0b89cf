// The result types as JSON. report.schema.json describes the same.
#pragma once

#include <nlohmann/json.hpp>

#include "reports/result.h"

namespace opcheck {

using ReportJson = nlohmann::ordered_json;

// All but the cases.
ReportJson head_json(const Report& report);
ReportJson case_json(CaseResult result);
std::string json_line(const ReportJson& value);

}  // namespace opcheck
