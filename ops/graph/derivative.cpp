#include "ops/graph/derivative.h"

namespace opcheck {

std::vector<Expr> pull_back(const std::vector<std::pair<Expr, Expr>>& seeds,
                            const std::vector<Expr>& inputs) {
  if (inputs.empty()) return {};
  Graph& graph = *inputs.front().graph;
  const int count = graph.size();
  std::vector<bool> reaches_input(count);
  for (const Expr x : inputs) reaches_input[x.id] = true;
  const auto flows = [&](int id, size_t which) {
    const Node& node = graph[id];
    return !node.discrete && node.primitive->derivative->reaches(which) &&
           reaches_input[node.arguments[which]];
  };
  for (int id = 0; id < count; ++id) {
    for (size_t i = 0; i < graph[id].arguments.size(); ++i) {
      if (flows(id, i)) reaches_input[id] = true;
    }
  }

  std::vector<std::optional<Expr>> gradients(count);
  const auto add = [&](int id, Expr g) { gradients[id] = gradients[id] ? *gradients[id] + g : g; };
  for (const auto& [output, cotangent] : seeds) add(output.id, cotangent);
  for (int id = count; id-- > 0;) {
    const std::optional<Expr> g = gradients[id];
    for (size_t i = 0; g && i < graph[id].arguments.size(); ++i) {
      if (flows(id, i))
        add(graph[id].arguments[i], graph[id].primitive->derivative->rule({&graph, id}, *g, i));
    }
  }
  std::vector<Expr> result;
  result.reserve(inputs.size());
  for (const Expr x : inputs) {
    result.push_back(gradients[x.id].value_or(expand(constant(graph, 0), x.shape())));
  }
  return result;
}

}  // namespace opcheck
