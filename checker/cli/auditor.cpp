// Answers each line of JSON on standard input with one on standard output. The first line that it
// writes is the head of a report. checker/audit/audit.h describes a request.
#include <iostream>

#include "checker/audit/audit.h"
#include "checker/cli/commands.h"
#include "checker/cli/conclusion.h"
#include "ops/support/text.h"
#include "reports/json_model.h"
#include "reports/wording.h"

namespace opcheck {

int serve_audit() {
  const Report empty{{.program_version = OPCHECK_VERSION, .hardware = hardware()}};
  std::cout << json_line(head_json(empty)) << "\n" << std::flush;
  Harness harness(kInfinity);
  for (std::string line; std::getline(std::cin, line);) {
    ReportJson answer;
    try {
      const CaseResult result = audit_comparison(Json::parse(line), harness);
      answer = {{"case", case_json(result)},
                {"text", printable(join(explanation(result), "\n"), true)}};
    } catch (const Error& error) {
      answer = {{"error", error.what()}};
    }
    std::cout << json_line(answer) << "\n" << std::flush;
  }
  return 0;
}

}  // namespace opcheck
