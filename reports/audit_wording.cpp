#include "reports/audit_wording.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "reports/wording.h"

namespace opcheck {
namespace {

// How many times wider the test's tolerance is than it needs to be.
double excess_of(const Audit& audit) { return audit.accepted / audit.needed; }

bool is_too_wide(double excess) { return excess >= 2; }

std::string times_text(double excess) {
  if (std::isinf(excess)) return "infinitely many times";
  const std::string rounded = figure(excess, excess < 10 ? 1 : 2);
  return (excess < 1e9 ? grouped(std::llround(std::stod(rounded))) : rounded) + " times";
}

std::string fit_text(const TestTolerance& tolerance, const TestTolerance& tightest, double excess) {
  const std::string own = tolerance_text(tolerance);
  std::string advice = "a right kernel would meet " + tolerance_text(tightest);
  if (std::isnan(excess)) return advice;
  if (std::isinf(excess)) return own + " is not needed, since the result must be exact";
  if (is_too_wide(excess)) return own + " is " + times_text(excess) + " too wide; " + advice;
  return own + " leaves little or no room for rounding; " + advice;
}

std::string failure_text(const std::string& verdict) {
  if (verdict == "too_tight") return "its tolerance is too tight";
  if (verdict == "reference_inaccurate") return "its reference is the less accurate side";
  return "something else differs, such as a dtype or another tensor";
}

// The comparisons that one line of one test function made.
struct Group {
  std::vector<const CaseResult*> cases;

  template <class Predicate>
  int64_t count(const Predicate& holds) const {
    return std::ranges::count_if(cases, [&](const CaseResult* each) { return holds(*each); });
  }
  auto severity() const {
    double widest = 0;
    for (const CaseResult* each : cases) widest = std::fmax(widest, excess_of(*each->audit));
    return std::tuple(
        count([](const CaseResult& x) { return x.status == Status::kFailed; }) > 0,
        count([](const CaseResult& x) { return x.status == Status::kPassed && !x.audit->held; }) >
            0,
        count([](const CaseResult& x) { return x.audit->accepts_zeros; }) > 0,
        count([](const CaseResult& x) { return x.status == Status::kInconclusive; }) > 0, widest);
  }
};

// For right kernels of one dtype. The advice suits them all, and the excess is the least.
std::string right_line(const std::vector<const Audit*>& audits) {
  TestTolerance tightest;
  const Audit* nearest = audits[0];
  for (const Audit* each : audits) {
    tightest = {std::fmax(tightest.atol, each->tightest.atol),
                std::fmax(tightest.rtol, each->tightest.rtol),
                std::fmax(tightest.ratio, each->tightest.ratio)};
    if (excess_of(*each) < excess_of(*nearest)) nearest = each;
  }
  return grouped(std::ssize(audits)) + " right; " +
         fit_text(nearest->tolerance, tightest, excess_of(*nearest));
}

std::string wrong_text(const CaseResult& result) {
  std::string text = result.audit->held ? "WRONG, though the test passed" : "WRONG";
  return text + (result.causes.empty() ? "" : ": " + result.causes[0].cause);
}

void add_group(const Group& group, std::vector<std::string>& lines) {
  const Audit& first = *group.cases[0]->audit;
  lines.push_back(first.function + ", at " + first.place);
  std::map<std::pair<int, std::string>, int64_t> remarks;  // by rank
  std::map<std::string, std::vector<const Audit*>> right;  // by dtype
  for (const CaseResult* each : group.cases) {
    const Audit& audit = *each->audit;
    if (each->status == Status::kPassed) right[each->dtype].push_back(&audit);
    if (each->status == Status::kFailed) {
      ++remarks[{0, wrong_text(*each)}];
    } else if (each->status != Status::kPassed) {
      ++remarks[{3, each->reason.substr(0, each->reason.find('\n'))}];
    } else if (!audit.held) {
      ++remarks[{1, "failed, though the kernel is right: " + failure_text(audit.verdict)}];
    }
    if (audit.accepts_zeros) ++remarks[{2, "would pass a tensor of ZEROS"}];
  }
  for (const auto& [remark, count] : remarks)
    lines.push_back("  " + grouped(count) + " " + remark.second);
  for (const auto& [dtype, audits] : right)
    lines.push_back("  " + dtype + ": " + right_line(audits));
}

std::string totals(const Report& report) {
  const Group all{[&] {
    std::vector<const CaseResult*> cases;
    for (const CaseResult& each : report.cases) {
      if (each.audit) cases.push_back(&each);
    }
    return cases;
  }()};
  std::string text = counted(std::ssize(all.cases), "comparison") + ": " +
                     grouped(report.count(Status::kPassed)) + " right, " +
                     grouped(report.count(Status::kFailed)) + " wrong, " +
                     grouped(report.count(Status::kInconclusive) + report.count(Status::kSkipped)) +
                     " not checked.";
  std::vector<double> excesses;
  for (const CaseResult* each : all.cases) {
    if (std::isfinite(excess_of(*each->audit))) excesses.push_back(excess_of(*each->audit));
  }
  std::ranges::sort(excesses);
  if (!excesses.empty() && is_too_wide(excesses[excesses.size() / 2]))
    text += " The median tolerance is " + times_text(excesses[excesses.size() / 2]) + " too wide.";
  const int64_t blind = all.count([](const CaseResult& x) { return x.audit->accepts_zeros; });
  return blind > 0 ? text + " " + grouped(blind) + " would pass a tensor of zeros." : text;
}

}  // namespace

std::string tolerance_text(const TestTolerance& tolerance) {
  if (!std::isnan(tolerance.ratio)) return "ratio=" + figure(tolerance.ratio);
  if (std::isnan(tolerance.atol)) return "";
  return "atol=" + figure(tolerance.atol) + ", rtol=" + figure(tolerance.rtol);
}

std::string audit_line(const Audit& audit) {
  const std::string own = tolerance_text(audit.tolerance);
  std::string line;
  if (audit.verdict == "wrong") {
    line = "the kernel is wrong";
    if (audit.held) line += ", though the test passed" + (own.empty() ? "" : " with " + own);
  } else if (audit.held) {
    line = "the kernel is right; " + fit_text(audit.tolerance, audit.tightest, excess_of(audit));
  } else {
    line = "the kernel is right, and the test failed because " + failure_text(audit.verdict) +
           "; a right kernel would meet " + tolerance_text(audit.tightest);
  }
  return line + (audit.accepts_zeros ? ". The test would pass a tensor of zeros" : "");
}

std::vector<std::string> audit_summary(const Report& report, bool in_full) {
  constexpr size_t kMostGroups = 30;
  if (!report.is_audit()) return {};
  std::map<std::pair<std::string, std::string>, Group> by_line;
  for (const CaseResult& each : report.cases) {
    if (each.audit) by_line[{each.audit->function, each.audit->place}].cases.push_back(&each);
  }
  std::vector<std::pair<decltype(Group().severity()), Group>> groups;
  groups.reserve(by_line.size());
  for (const auto& [line, group] : by_line) groups.emplace_back(group.severity(), group);
  std::ranges::stable_sort(groups, std::greater(), [](const auto& each) { return each.first; });
  std::vector<std::string> lines;
  for (size_t i = 0; i < groups.size(); ++i) {
    // A wrong kernel is never left out.
    if (!in_full && i >= kMostGroups && !std::get<0>(groups[i].first)) {
      lines.push_back("and " + counted(static_cast<int64_t>(groups.size() - i), "more line") +
                      " of tests, which the page lists");
      break;
    }
    add_group(groups[i].second, lines);
  }
  lines.push_back(totals(report));
  return lines;
}

}  // namespace opcheck
