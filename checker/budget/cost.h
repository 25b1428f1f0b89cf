// What it takes to check a graph, in work and in memory.
#pragma once

#include "ops/library/program.h"

namespace opcheck {

// About the multiplications and additions of one node, and of all those behind some roots.
double work_of(const Graph& graph, const Node& node);
double work_of(const Graph& graph, const std::vector<int>& roots);

// Such a case gets fewer calls, and a rough budget first.
bool is_large(const Program& program);

// About the bytes that checking up to `order` takes.
double memory_needed(const Program& program, int order);

}  // namespace opcheck
