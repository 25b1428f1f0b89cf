// The result types as JSON. report.schema.json describes the same.
#pragma once

#include <nlohmann/json.hpp>

#include "reports/result.h"

namespace opcheck {

using ReportJson = nlohmann::ordered_json;

ReportJson report_json(const Report& report);

}  // namespace opcheck
