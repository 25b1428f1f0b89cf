#include "reports/terminal.h"

#include <array>
#include <cmath>

#include "reports/audit_wording.h"
#include "reports/model_wording.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

// A run this short shows its passes on a terminal too.
constexpr size_t kFewCases = 40;

std::string ulps_text(double ulps) { return "worst error " + figure(ulps, 3) + " ulp"; }

std::string pass_note(const CaseResult& result) {
  if (result.hunt) return "";
  const bool is_rough = std::ranges::any_of(result.checks, &Check::is_rough);
  double ulps = 0;
  for (const Check& check : result.checks) ulps = std::fmax(ulps, check.worst_ulps);
  return "  order " + std::to_string(result.order) + (is_rough ? ", at most " : ", ") +
         std::to_string(std::lround(100 * budget_used(result))) + "% of budget" +
         (ulps > 0 ? ", " + ulps_text(ulps) : "");
}

std::string check_line(const Check& check) {
  std::string line = "order " + std::to_string(check.order) + " " + check.kind +
                     (check.tensor.empty() ? "" : " " + check.tensor) + ": " +
                     status_name(check.status);
  if (check.kind != "memory")
    line += (check.is_rough ? ", at most " : ", ") + figure(check.worst_ratio, 2) + " of budget";
  if (std::isfinite(check.worst_ulps)) line += ", " + ulps_text(check.worst_ulps);
  if (std::isfinite(check.smallest_fault))
    line += "; would catch a relative error of " + figure(check.smallest_fault, 2) + " overall";
  if (std::isfinite(check.smallest_lone_fault))
    line += ", " + figure(check.smallest_lone_fault, 2) + " on one element";
  return line;
}

std::vector<std::string> hunt_lines(const HuntSummary& hunt, bool verbose) {
  std::vector<std::string> lines{counted(hunt.trials, "trial") + ", " + grouped(hunt.discarded) +
                                 " discarded; " + grouped(hunt.pairs_covered) + " of " +
                                 grouped(hunt.pairs) + " pairs of variations covered"};
  // A few trials are always discarded. Where many are, the reasons say what to state.
  for (const auto& [reason, count] : hunt.discarded_for) {
    if (verbose || 10 * count > hunt.trials)
      lines.push_back("  " + grouped(count) + " discarded: " + reason);
  }
  for (const auto& [what, choices] : hunt.covered) {
    if (!verbose) break;
    lines.push_back(what + ":");
    for (const std::string& choice : choices)
      lines.back() += (&choice == choices.data() ? " " : ", ") + choice;
  }
  return lines;
}

}  // namespace

std::string Terminal::painted(const std::string& text, Status status) const {
  constexpr std::array kColours{"32", "1;31", "33", "2", "33"};
  return options_.colour ? "\x1b[" + std::string(kColours.at(static_cast<size_t>(status))) + "m" +
                               text + "\x1b[0m"
                         : text;
}

void Terminal::clear_bar() {
  if (std::exchange(bar_shown_, false)) out_ << "\r\x1b[K";
}

void Terminal::add(const CaseResult& result) {
  constexpr std::array kWords{"PASS", "FAIL", "INCONCLUSIVE", "SKIP", "KNOWN"};
  const Status status = result.status;
  failures_ += status == Status::kFailed ? 1 : 0;
  if (status == Status::kSkipped && !result.audit) ++skips_[result.reason];
  const bool is_routine =
      (status == Status::kPassed || status == Status::kSkipped) && result.change.empty();
  if (is_routine && options_.interactive && !options_.verbose && total_ > kFewCases) return;
  // A machine without a GPU skips hundreds of cases, which the summary counts.
  const bool lacks_gpu = status == Status::kSkipped && result.device == "cuda";
  if (is_routine && lacks_gpu && !options_.verbose && total_ > kFewCases) return;
  clear_bar();
  out_ << painted(kWords.at(static_cast<size_t>(status)), status) << "  " << printable(result.id);
  if (status == Status::kPassed) out_ << pass_note(result);
  if (status == Status::kSkipped) out_ << "  " << printable(result.reason);
  if (!result.change.empty())
    out_ << (result.change == "fixed" ? "  (fixed)" : "  (newly failing)");
  out_ << "\n";
  const bool is_explained =
      status != Status::kSkipped && (status != Status::kPassed || result.audit);
  std::vector<std::string> lines = is_explained ? explanation(result) : std::vector<std::string>{};
  for (const std::string& line :
       result.hunt ? hunt_lines(*result.hunt, options_.verbose) : std::vector<std::string>{})
    lines.push_back(line);
  if (options_.verbose) lines.insert(lines.end(), result.notes.begin(), result.notes.end());
  if (!result.dump.empty() && !options_.verbose) lines.push_back("tensors saved in " + result.dump);
  if (result.hunt && !result.hunt->found.empty() && result.hunt->spec_file.empty()) {
    const std::string& shrunk = result.hunt->shrunk_case;
    lines.push_back(shrunk.empty() ? "The shrunk case is the \"spec\" in the report."
                                   : "The shrunk case: " + shrunk);
  }
  for (const Check& check : result.checks) {
    if (options_.verbose) lines.push_back(check_line(check));
  }
  const bool is_one_of_several = result.hunt && !result.hunt->further.empty();
  if (is_explained && !result.repro.empty())
    lines.push_back((is_one_of_several ? "rerun the first: " : "rerun: ") + result.repro);
  for (const std::string& line : lines) out_ << "  " << printable(line, true) << "\n";
  out_.flush();
}

void Terminal::add_all(const Report& report) {
  constexpr int kMostShown = 3;
  progress(0, report.cases.size());
  if (!(report.model || report.is_audit()) || options_.verbose) {
    for (const CaseResult& result : report.cases) add(result);
    return;
  }
  // The summary names all the others.
  for (const Status status : {Status::kFailed, Status::kInconclusive}) {
    if (report.is_audit() && status != Status::kFailed) continue;
    int shown = 0;
    for (const CaseResult& result : report.cases) {
      if (result.status == status && shown++ < kMostShown) add(result);
    }
  }
}

void Terminal::progress(size_t done, size_t total) {
  constexpr size_t kWidth = 30;
  done_ = done;
  total_ = total;
  if (!options_.interactive || total == 0) return;
  const size_t full = kWidth * done / total;
  out_ << "\r[" << std::string(full, '#') << std::string(kWidth - full, '.') << "] " << done << "/"
       << total;
  if (failures_ > 0) out_ << ", " << failures_ << " failed";
  out_ << "\x1b[K" << std::flush;
  bar_shown_ = true;
}

void Terminal::activity(const std::string& id, const std::string& text, std::ostream& log) {
  if (!options_.interactive) {
    log << "...   " << printable(id) << ": " << printable(text) << "\n" << std::flush;
    return;
  }
  progress(done_, total_);
  // A line that wraps could not be redrawn, so wrapping is off for it.
  out_ << "\x1b[?7l  " << printable(text) << ": " << printable(id) << "\x1b[?7h" << std::flush;
}

void Terminal::finish(const Report& report, const Verdict& verdict) {
  clear_bar();
  for (const std::string& id : report.gone) out_ << "GONE  " << printable(id) << "\n";
  out_ << "\n";
  for (const std::string& line : model_summary(report)) out_ << printable(line) << "\n";
  for (const std::string& line : audit_summary(report, options_.verbose))
    out_ << printable(line) << "\n";
  for (const auto& [reason, count] : skips_)
    out_ << grouped(count) << " skipped: " << printable(reason) << "\n";
  for (const std::string& gap : verdict.gaps)
    out_ << painted("not verified: ", Status::kInconclusive) << printable(gap) << "\n";
  if (report.is_audit()) return;  // Its summary has the totals.
  Status overall = verdict.exit_code == kExitFailed ? Status::kFailed : Status::kInconclusive;
  if (verdict.exit_code == kExitVerified) overall = Status::kPassed;
  out_ << painted(tally(report), overall) << "\n" << std::flush;
}

}  // namespace opcheck
