// From results to an exit code: baselines, shards and what counts as verified.
#pragma once

#include "reports/result.h"

namespace opcheck {

constexpr int kExitVerified = 0;
constexpr int kExitFailed = 1;
constexpr int kExitBadInput = 2;
constexpr int kExitUnverified = 3;

struct GateOptions {
  bool strict = false;
  bool whole = false;  // the report should hold every shard
};

struct Verdict {
  int exit_code = kExitVerified;
  std::vector<std::string> gaps;  // what was not verified; some count only with `strict`
};

Verdict judge(const Report& report, const GateOptions& options);

// An earlier run to compare with. It never waives a failure.
class Baseline {
 public:
  explicit Baseline(const Report& report);
  // "newly_failing", "fixed" or nothing.
  std::string change(const CaseResult& result) const;
  // Its cases that are not among `ids`.
  std::vector<std::string> gone(const std::vector<std::string>& ids) const;

 private:
  std::map<std::string, Status> before_;
};

// Where two reports hold one case, the worse result stands. Throws std::runtime_error if they are
// shards of different runs.
Report merge(std::vector<Report> reports);

}  // namespace opcheck
