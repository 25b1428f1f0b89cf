// JUnit XML. An inconclusive case is an error there, so that no dashboard shows it green.
#include <sstream>

#include "reports/formats.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

void write_case(std::ostream& out, const CaseResult& result) {
  out << "    <testcase classname=\"" << markup(result.op) << "\" name=\"" << markup(result.id)
      << "\" time=\"" << std::fixed << result.seconds << "\"";
  if (result.status == Status::kPassed) {
    out << "/>\n";
    return;
  }
  const char* tag = "skipped";
  if (result.status == Status::kFailed) tag = "failure";
  if (result.status == Status::kInconclusive) tag = "error";
  const std::vector<std::string> lines = explanation(result);
  const std::string prefix = result.status == Status::kKnownFailure ? "known failure: " : "";
  out << ">\n      <" << tag << " message=\"" << prefix
      << markup(lines.empty() ? "" : lines.front()) << "\">";
  for (const std::string& line : lines) out << markup(line, true) << "\n";
  out << "rerun: " << markup(result.repro) << "</" << tag << ">\n    </testcase>\n";
}

}  // namespace

std::string junit_report(const Report& report, const Verdict& verdict) {
  // What was not verified, where no case shows it.
  const bool has_gap =
      verdict.exit_code == kExitUnverified && report.count(Status::kInconclusive) == 0;
  std::ostringstream counts;
  counts << R"(name="opcheck" tests=")" << report.cases.size() + (has_gap ? 1 : 0)
         << "\" failures=\"" << report.count(Status::kFailed) << "\" errors=\""
         << report.count(Status::kInconclusive) + (has_gap ? 1 : 0) << "\" skipped=\""
         << report.count(Status::kSkipped) + report.count(Status::kKnownFailure) << "\"";
  std::ostringstream out;
  out.precision(3);
  out << "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites " << counts.str()
      << ">\n  <testsuite " << counts.str() << ">\n";
  for (const CaseResult& result : report.cases) write_case(out, result);
  if (has_gap) {
    out << R"(    <testcase classname="opcheck" name="the whole run">)"
        << "\n      <error message=\"" << markup(verdict.gaps.at(0)) << "\"/>\n    </testcase>\n";
  }
  out << "  </testsuite>\n</testsuites>\n";
  return out.str();
}

}  // namespace opcheck
