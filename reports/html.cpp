// One page that holds its style, its script and the results. The script draws only what is shown.
#include "embedded/reports/page/page.css.h"
#include "embedded/reports/page/page.html.h"
#include "embedded/reports/page/page.js.h"
#include "embedded/reports/page/plots.js.h"
#include "reports/formats.h"
#include "reports/json_model.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

std::string data_of(const Report& report, const Verdict& verdict) {
  ReportJson json = report_json(report);
  json["exit_code"] = verdict.exit_code;
  json["gaps"] = verdict.gaps;
  for (size_t i = 0; i < report.cases.size(); ++i) {
    ReportJson& each = json["cases"][i];
    each.erase("spec");  // it may hold whole tensors
    for (const std::string& line : explanation(report.cases[i]))
      each["lines"].push_back(printable(line, true));
  }
  std::string text;
  // Inside a script element, only "<" can end the data or start a comment.
  for (const char c : json.dump(-1, ' ', false, ReportJson::error_handler_t::replace)) {
    text += c == '<' ? "\\u003c" : std::string(1, c);
  }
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
