// Which implementations run on which cases, and on which machine.
#pragma once

#include "checker/worker/compile.h"
#include "reports/result.h"

namespace opcheck {

struct Selection {
  std::vector<std::string> implementations;  // in place of the cases' own
  std::vector<std::string> filters;
  std::optional<Device> device;
  std::optional<uint64_t> seed;
  std::optional<Shard> shard;
};

struct Job {
  Case spec;
  std::vector<Target> targets;
  int64_t position = 0;   // of its first result in the whole run
  double cost = 0;        // about its multiplications
  double bytes = 0;       // about its peak memory, at the order that it is known to reach
  double most_bytes = 0;  // the same, at the highest that it may reach
};

struct Plan {
  std::vector<Job> jobs;
  std::vector<std::string> ids;  // of every result, before filters and shards
  std::optional<Shard> shard;    // none if there is no case to share out
};

// Targets are only named here. Nothing is compiled until `prepare_targets`.
Plan make_plan(std::vector<Case> cases, const Selection& selection);
void prepare_targets(Plan& plan);

// "2/8", or "auto" for the rank that Open MPI or Slurm gave this process.
Shard parse_shard(const std::string& text);

// About the bytes that checking up to `order` takes.
double memory_needed(const Program& program, int order);
// The machine's memory, or this process's share if it has a limit.
double memory_available();

}  // namespace opcheck
