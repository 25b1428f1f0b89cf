// Splits a run into parts, each for a process of its own.
#pragma once

#include "checker/run/plan.h"

namespace opcheck {

// "2/8", or "auto" for the rank that MPI or Slurm gave this process.
Shard parse_shard(const std::string& text);

// The dearest job goes to the shard with the least so far. Every machine comes to the same split.
void keep_shard(std::vector<Job>& jobs, const Shard& shard);

}  // namespace opcheck
