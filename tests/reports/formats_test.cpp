// Each format against its file in tests/golden. OPCHECK_UPDATE_GOLDEN=1 writes those files anew.
#include "reports/formats.h"

#include <sstream>

#include "reports/terminal.h"
#include "reports/wording.h"
#include "tests/support.h"

namespace opcheck {
namespace {

const std::filesystem::path& golden() {
  static const std::filesystem::path folder = OPCHECK_TESTS_FOLDER "/golden";
  return folder;
}

// A saved report of format version 1, which every release must open whole.
Report saved() { return parse_report(read_file(golden() / "report.json")); }

void expect_golden(const std::string& file, const std::string& text) {
  if (std::getenv("OPCHECK_UPDATE_GOLDEN") != nullptr) write_file(golden() / file, text);
  EXPECT_EQ(text, read_file(golden() / file));
}

TEST(Formats, JsonLosesNothing) {
  EXPECT_EQ(json_report(saved()), read_file(golden() / "report.json"));
}

TEST(Formats, JUnit) { expect_golden("report.xml", junit_report(saved(), judge(saved(), {}))); }

TEST(Formats, Markdown) {
  expect_golden("report.md", markdown_report(saved(), judge(saved(), {})));
}

TEST(Formats, TheDataOfThePage) {
  const std::string page = html_report(saved(), judge(saved(), {}));
  const size_t start = page.find("<script id=\"data\"");
  expect_golden("report_data.html", page.substr(start, page.find("<script>", start) - start));
}

TEST(Formats, Terminal) {
  std::ostringstream text;
  Terminal terminal(text, {});
  const Report report = saved();
  for (const CaseResult& result : report.cases) terminal.add(result);
  terminal.finish(report, judge(report, {}));
  expect_golden("report.txt", text.str());
}

TEST(Formats, ALongCaseShowsItsActivityBesideTheBarOrInTheLog) {
  std::ostringstream out;
  std::ostringstream log;
  Terminal(out, {}).activity("a@cpu", "order 1", log);
  EXPECT_EQ(out.str(), "");
  EXPECT_EQ(log.str(), "...   a@cpu: order 1\n");
  Terminal terminal(out, {.interactive = true});
  terminal.progress(1, 2);
  terminal.activity("a@cpu", "order 1", log);
  EXPECT_THAT(out.str(), testing::ContainsRegex("1/2.*order 1: a@cpu"));
  EXPECT_EQ(log.str(), "...   a@cpu: order 1\n");
}

TEST(Json, RefusesAWholeNumberThatItsFieldCannotHold) {
  for (const std::string number : {"-1e308", "4294967297", "1.5"}) {
    std::string text = json_report(saved());
    const size_t start = text.find("\"order\":") + 8;
    text.replace(start, text.find(',', start) - start, number);
    EXPECT_THROW(parse_report(text), std::runtime_error) << number;
  }
}

TEST(Wording, LeavesNoByteThatCouldSteerATerminalOrBreakXml) {
  EXPECT_EQ(printable("ü\x1b[2J\xff\xc2\x9b\n"), "ü\\x1b[2J\\xff\\xc2\\x9b\\x0a");
  EXPECT_EQ(markup("<a b=\"&\">"), "&lt;a b=&quot;&amp;&quot;&gt;");
}

TEST(Gate, GivesTheContractsExitCodes) {
  using enum Status;
  const auto code = [](const std::vector<Status>& statuses, bool strict = false) {
    Report report;
    for (const Status status : statuses) report.cases.push_back({.status = status});
    return judge(report, {strict}).exit_code;
  };
  EXPECT_EQ(code({kPassed, kSkipped, kKnownFailure}), 0);
  EXPECT_EQ(code({kPassed, kInconclusive, kFailed}), 1);
  EXPECT_EQ(code({kPassed, kInconclusive}), 3);
  EXPECT_EQ(code({kSkipped, kKnownFailure}), 3);
  EXPECT_EQ(code({}), 3);
  EXPECT_EQ(code({kPassed, kSkipped}, true), 3);
}

}  // namespace
}  // namespace opcheck
