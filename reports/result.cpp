#include "reports/result.h"

#include <algorithm>

namespace opcheck {

const std::vector<std::string>& status_names() {
  static const std::vector<std::string> names{"passed", "failed", "inconclusive", "skipped",
                                              "known_failure"};
  return names;
}

const std::string& status_name(Status status) {
  return status_names().at(static_cast<size_t>(status));
}

int64_t Report::count(Status status) const {
  return std::ranges::count(cases, status, &CaseResult::status);
}

}  // namespace opcheck
