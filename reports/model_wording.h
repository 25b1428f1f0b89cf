// The conclusion of a comparison of two models.
#pragma once

#include "reports/result.h"

namespace opcheck {

// Lines of plain text; none for any other report.
std::vector<std::string> model_summary(const Report& report);

}  // namespace opcheck
