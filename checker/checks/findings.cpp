#include "checker/checks/findings.h"

namespace opcheck {

void Findings::add(const std::string& kind, const Invocation& call, const std::string& tensor,
                   Check check) {
  check.kind = kind;
  check.order = call.order;
  check.tensor = tensor;
  check.run = call.run;
  if (check.status == Status::kFailed && !failure) failure = call;
  checks.push_back(std::move(check));
}

Findings& Findings::operator+=(Findings later) {
  std::ranges::move(later.checks, std::back_inserter(checks));
  for (const auto list : {&Findings::notes, &Findings::gaps, &Findings::hints})
    std::ranges::move(later.*list, std::back_inserter(this->*list));
  unchecked.merge(later.unchecked);
  if (!failure) failure = std::move(later.failure);
  if (!broke) std::tie(crash, crash_output) = std::tie(later.crash, later.crash_output);
  broke = broke || later.broke;
  expected_something = expected_something || later.expected_something;
  if (not_implemented.empty()) not_implemented = std::move(later.not_implemented);
  if (!no_verdict) no_verdict = std::move(later.no_verdict);
  if (!wrong_layer) wrong_layer = std::move(later.wrong_layer);
  return *this;
}

}  // namespace opcheck
