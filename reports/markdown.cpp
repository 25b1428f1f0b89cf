// A summary short enough for a comment on a pull request. Users' text stands only in code.
#include <algorithm>
#include <sstream>

#include "reports/formats.h"
#include "reports/model_wording.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

constexpr size_t kLongest = 50'000;  // GitHub refuses a comment past 65,536 characters

// More backticks than `text` has in a row.
std::string guard_page(const std::string& text, size_t least) {
  std::string ticks(least, '`');
  while (text.find(ticks) != std::string::npos) ticks += '`';
  return ticks;
}

std::string code(const std::string& text) {
  return guard_page(text, 1) + " " + printable(text) + " " + guard_page(text, 1);
}

std::string entry(const CaseResult& result) {
  std::string body;
  for (const std::string& line : explanation(result)) body += printable(line.substr(0, 500)) + "\n";
  if (!result.repro.empty()) body += "rerun: " + printable(result.repro) + "\n";
  const std::string word = result.change == "newly_failing"
                               ? "Newly failing"
                               : (result.status == Status::kFailed ? "Failed" : "Inconclusive");
  return "\n**" + word + ":** " + code(result.id) + "\n\n" + guard_page(body, 3) + "text\n" + body +
         guard_page(body, 3) + "\n";
}

}  // namespace

std::string markdown_report(const Report& report, const Verdict& verdict) {
  const char* word = verdict.exit_code == kExitVerified
                         ? "verified"
                         : (verdict.exit_code == kExitFailed ? "failed" : "not verified");
  std::string text = "### opcheck: " + std::string(word) + "\n\n" + tally(report) + ".\n";
  if (!verdict.gaps.empty()) text += "\n";
  for (const std::string& gap : verdict.gaps) text += "- Not verified: " + code(gap) + "\n";
  for (const std::string& line : model_summary(report)) text += "\n" + code(line) + "\n";
  int64_t left_out = 0;
  const auto add = [&](const std::string& more) {
    if (text.size() + more.size() <= kLongest) {
      text += more;
    } else {
      ++left_out;
    }
  };
  for (const Status status : {Status::kFailed, Status::kInconclusive}) {
    for (const CaseResult& result : report.cases) {
      if (result.status == status) add(entry(result));
    }
  }
  for (const CaseResult& result : report.cases) {
    if (result.change == "fixed") add("\n**Fixed:** " + code(result.id) + "\n");
  }
  for (const std::string& id : report.gone) add("\n**Gone:** " + code(id) + "\n");
  return left_out > 0
             ? text + "\nAnd " + grouped(left_out) + " more; see the HTML or JSON report.\n"
             : text;
}

}  // namespace opcheck
