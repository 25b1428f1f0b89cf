#include "checker/run/shards.h"

#include <charconv>

#include "checker/support/process.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

std::optional<int> whole_number(std::string_view text) {
  int value = 0;
  const auto [end, failed] = std::from_chars(text.begin(), text.end(), value);
  return failed == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

std::optional<int> variable(const char* name) { return whole_number(environment(name)); }

// This process among those that were started with it.
std::optional<Shard> launched_rank() {
  for (const auto& [rank, size] : {std::pair{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                   {"PMI_RANK", "PMI_SIZE"},
                                   {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}}) {
    if (const auto count = variable(size)) return Shard{variable(rank).value_or(-1) + 1, *count};
  }
  const auto rank = variable("SLURM_PROCID");
  const auto count = variable("SLURM_NTASKS");
  if (!rank || !count) return std::nullopt;
  // A batch script has these two as well, though it runs once. srun numbers its step.
  return Shard{*rank + 1, *count, "", *rank == 0 && *count > 1 && !variable("SLURM_STEP_ID")};
}

Shard scheduler_shard() {
  const std::optional<Shard> rank = launched_rank();
  const std::optional<int> tasks = variable("SLURM_ARRAY_TASK_COUNT");
  if (!rank && !tasks) {
    throw Error(
        "--shard auto found no rank from MPI or Slurm. Start it with mpirun or srun, or give "
        "--shard I/N.");
  }
  Shard shard = rank.value_or(Shard{});
  if (!tasks || shard.index < 1 || shard.index > shard.count) return shard;
  // An array's tasks may each run several processes.
  const int task = (variable("SLURM_ARRAY_TASK_ID").value_or(-1) -
                    variable("SLURM_ARRAY_TASK_MIN").value_or(0)) /
                   std::max(1, variable("SLURM_ARRAY_TASK_STEP").value_or(1));
  shard.index += task * shard.count;
  shard.count *= *tasks;
  return shard;
}

}  // namespace

Shard parse_shard(const std::string& text) {
  Shard shard{0, 0};
  const bool is_auto = lower_case(text) == "auto";
  if (is_auto) {
    shard = scheduler_shard();
  } else if (const size_t slash = text.find('/'); slash != std::string::npos) {
    shard = {whole_number(text.substr(0, slash)).value_or(0),
             whole_number(text.substr(slash + 1)).value_or(0)};
  }
  if (shard.index >= 1 && shard.index <= shard.count) return shard;
  if (is_auto) {
    throw Error(cat("--shard auto comes to part ", shard.index, " of ", shard.count,
                    ". Number an array's tasks in even steps, or give --shard I/N."));
  }
  throw Error(cat("--shard takes I/N with I from 1 to N, or auto, but is \"", text, "\"."));
}

void keep_shard(std::vector<Job>& jobs, const Shard& shard) {
  std::ranges::stable_sort(jobs, std::greater(), &Job::cost);
  std::vector<double> loads(std::min<size_t>(shard.count, jobs.size()));
  std::vector<Job> kept;
  for (Job& job : jobs) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest += job.cost;
    if (lightest - loads.begin() + 1 == shard.index) kept.push_back(std::move(job));
  }
  std::ranges::sort(kept, {}, &Job::position);
  jobs = std::move(kept);
}

}  // namespace opcheck
