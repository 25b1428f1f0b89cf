// One page that holds its style, its script and the results. The script draws only what is shown.
#include "embedded/reports/page/page.css.h"
#include "embedded/reports/page/page.html.h"
#include "embedded/reports/page/page.js.h"
#include "embedded/reports/page/plots.js.h"
#include "reports/audit_wording.h"
#include "reports/formats.h"
#include "reports/json_model.h"
#include "reports/model_wording.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

// Plots take some 20 kB for each failure.
constexpr int kMostPlotted = 200;

void drop_plots(CaseResult& result) {
  for (Check& check : result.checks) {
    check.heat_map = {};
    check.histogram = {};
    check.convergence = {};
    check.worst = {};
  }
  result.inputs = {};
  result.notes.push_back("Only the first " + std::to_string(kMostPlotted) +
                         " failures have plots here. The JSON report has the data of all.");
}

std::string data_of(const Report& report, const Verdict& verdict) {
  std::string text;
  // Inside a script element, only "<" can end the data or start a comment.
  const auto add = [&](std::string_view json) {
    for (const char c : json)
      text += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  };
  add(json_line(head_json(report)));
  text.back() = ',';
  add("\"cases\":[");
  int64_t failures = 0;
  for (const CaseResult& result : report.cases) {
    CaseResult shown = result;
    shown.spec.clear();                           // it may hold whole tensors
    if (shown.hunt) shown.hunt->further.clear();  // the lines have them
    const auto is_plotted = [](const Check& x) {
      return !x.worst.empty() || !x.convergence.empty();
    };
    if (std::ranges::any_of(shown.checks, is_plotted) && ++failures > kMostPlotted)
      drop_plots(shown);
    ReportJson each = case_json(std::move(shown));
    each.erase("spec");
    for (const std::string& line : explanation(result))
      each["lines"].push_back(printable(line, true));
    add((&result == report.cases.data() ? "" : ",") + json_line(each));
  }
  add("],\"exit_code\":" + std::to_string(verdict.exit_code) +
      ",\"model_lines\":" + json_line(model_summary(report)) + ",\"audit_lines\":" +
      json_line(audit_summary(report, true)) + ",\"gaps\":" + json_line(verdict.gaps) + "}");
  return text;
}

}  // namespace

std::string html_report(const Report& report, const Verdict& verdict) {
  std::string page(embedded::page_html);
  // From the end, so that nothing that was put in is searched.
  size_t end = page.size();
  const auto fill = [&](std::string_view mark, std::string_view text) {
    end = page.rfind(mark, end - 1);
    page.replace(end, mark.size(), text);
  };
  fill("@SCRIPT@", std::string(embedded::plots_js) + std::string(embedded::page_js));
  fill("@DATA@", data_of(report, verdict));
  fill("@TALLY@", tally(report));
  fill("@STYLE@", embedded::page_css);
  return page;
}

}  // namespace opcheck
