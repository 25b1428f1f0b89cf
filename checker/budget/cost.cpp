#include "checker/budget/cost.h"

#include "checker/budget/sampler.h"
#include "ops/graph/tile_tasks.h"

namespace opcheck {

double work_of(const Graph& graph, const Node& node) {
  int64_t terms = node.is("convolve") ? node.terms : 0;
  if (node.is("contract"))
    terms = extent(graph[node.arguments[0]].shape, node.contraction().summed());
  return node.is_move() ? 0
                        : static_cast<double>(element_count(node.shape)) *
                              (limits::kWorkPerElement + static_cast<double>(terms));
}

double work_of(const Graph& graph, const std::vector<int>& roots) {
  double work = 0;
  for (const int id : graph.needed_by(roots)) work += work_of(graph, graph[id]);
  return work;
}

bool is_large(const Program& program) {
  return work_of(program.graph(), program.at_order(0).roots()) > limits::kLargeCase;
}

double memory_needed(const Program& program, int order) {
  constexpr double kPerKeptElement = 8 * 3.0;  // two datasets, the arena and the kernel's own copy
  const Graph& graph = program.graph();
  const DerivativeOrder& tensors = program.at_order(order);
  double kept = 0;
  for (const auto* slots : {&tensors.inputs, &tensors.outputs}) {
    for (const Slot& slot : *slots) kept += static_cast<double>(element_count(slot.shape));
  }
  const std::optional<Tiles> tiles = in_tiles(graph, tensors.roots());
  // In tiles, the results are put together as they come.
  if (tiles) {
    const double one_thread = 5 * tiles->peak;
    const double others = std::min(kRoomForTileTasks, (processor_count() - 1) * one_thread);
    return (sizeof(double) * (one_thread + others)) + (kPerKeptElement * kept);
  }
  const double peak = graph.peak_elements(tensors.roots());
  // The exact value, its own error and the runs.
  const double copies = 2 + std::min(runs_at_once(peak), limits::kSamples + 1);
  return (sizeof(double) * copies * peak) + (kPerKeptElement * kept);
}

}  // namespace opcheck
