// Which implementations run on which cases, and on which machine.
#pragma once

#include <set>

#include "checker/worker/compile.h"
#include "reports/result.h"
#include "specs/spec.h"

namespace opcheck {

struct Selection {
  std::vector<std::string> implementations;  // in place of the cases' own
  std::vector<std::string> filters;
  std::optional<Device> device;
  std::optional<uint64_t> seed;
  std::optional<Shard> shard;
};

struct Job {
  std::unique_ptr<const Case> spec;
  std::vector<Target> targets;
  int64_t position = 0;   // of its first result in the whole run
  double cost = 0;        // about its multiplications
  double bytes = 0;       // about its peak memory, at the order that it is known to reach
  double most_bytes = 0;  // the same, at the highest that it may reach

  bool uses_gpu() const { return std::ranges::count(targets, Device::kCuda, &Target::device) > 0; }
};

struct Plan {
  std::vector<Job> jobs;
  std::vector<std::string> ids;              // of every result, before filters and shards
  std::set<std::filesystem::path> inputs;    // the specs, and the files that any case names
  std::vector<std::string> unselected;       // what was asked for, and gives no case
  std::optional<Shard> shard;                // none if there is no case to share out
  std::map<std::string, std::string> users;  // the first id of each build, in any shard
};

// Targets are only named here. Nothing is compiled until `prepare_targets`.
Plan make_plan(const std::vector<std::string>& specs, const ReadOptions& reading,
               const Selection& selection);
void prepare_targets(Plan& plan);

// The machine's memory, or this process's share if it has a limit.
double memory_available();

}  // namespace opcheck
