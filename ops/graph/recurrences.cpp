#include "ops/graph/recurrences.h"

namespace opcheck {
namespace {

// A decay must meet the results of this many earlier ones.
constexpr int kShortestRecurrence = 3;

int behind_moves(const Graph& graph, int id) {
  while (is_whole_view(graph[id]) || graph[id].is("cast")) id = graph[id].arguments[0];
  return id;
}

bool is_one_step(const Node& node) { return node.is("slice") && node.slice().count == 1; }

// For exp(g[t]) or exp(g)[t]: g and the axis of t.
std::optional<std::pair<int, int64_t>> log_decay_behind(const Graph& graph, int factor) {
  const Node& outer = graph[behind_moves(graph, factor)];
  if (!outer.is("exp") && !is_one_step(outer)) return std::nullopt;
  const int inside = outer.is("exp") ? behind_moves(graph, outer.arguments[0]) : outer.arguments[0];
  const Node& inner = graph[inside];
  if (outer.is("exp") ? !is_one_step(inner) : !inner.is("exp")) return std::nullopt;
  return std::pair(inner.arguments[0], (outer.is("exp") ? inner : outer).slice().axis);
}

}  // namespace

std::map<int, int64_t> log_decays_in(const Graph& graph, const std::vector<int>& order) {
  using Decay = std::pair<int, int64_t>;
  // By node: the latest decay that reaches it, and how often in a row that one was applied.
  std::vector<std::pair<Decay, int>> chains(graph.size(), {{-1, 0}, 0});
  std::map<int, int64_t> found;
  for (const int id : order) {
    const Node& node = graph[id];
    for (const int argument : node.arguments) chains[id] = std::max(chains[id], chains[argument]);
    for (size_t i = 0; i < 2 && node.is("multiply"); ++i) {
      const std::optional<Decay> decay = log_decay_behind(graph, node.arguments[i]);
      if (!decay || graph[decay->first].discrete) continue;
      const auto& [before, count] = chains[node.arguments[1 - i]];
      chains[id] = {*decay, before == *decay ? count + 1 : 1};
      if (chains[id].second > kShortestRecurrence) found.insert(*decay);
    }
  }
  return found;
}

}  // namespace opcheck
