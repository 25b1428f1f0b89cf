// Runs jobs side by side, within the machine's memory.
#pragma once

#include "checker/checks/verification.h"
#include "checker/run/plan.h"

namespace opcheck {

struct ScheduleOptions {
  int jobs = 1;
  int gpu_jobs = 1;      // how many of them may use a GPU
  double timeout = 120;  // of one kernel call, in seconds
  double memory = 0;     // bytes, for all running jobs together
};

using Work = std::function<CaseResult(Problem&, const Target&, Harness&)>;
// Gets each result, one at a time and in the plan's order.
using Deliver = std::function<void(const Job&, const Target&, CaseResult)>;

// Each job is freed once it is delivered. Throws Interrupted, or Error, after delivering whatever
// finished.
void run_jobs(std::vector<Job> jobs, const ScheduleOptions& options, const Work& work,
              const Deliver& deliver);

}  // namespace opcheck
