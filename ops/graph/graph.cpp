#include "ops/graph/graph.h"

#include <bit>
#include <tuple>

#include "ops/support/text.h"

namespace opcheck {

constexpr int kMaxNodes = 1'000'000;

bool Graph::Before::operator()(const Node& a, const Node& b) const {
  const auto key = [](const Node& n, const uint64_t& bits) {
    return std::tie(n.arguments, n.primitive, bits, n.shape, n.discrete, n.fused, n.dtype,
                    n.parameter);
  };
  return key(a, std::bit_cast<uint64_t>(a.number)) < key(b, std::bit_cast<uint64_t>(b.number));
}

static bool lies_on_grid(const Graph& graph, const Node& node) {
  if (node.discrete || node.is_any({"round_to", "bitcast"})) return true;
  if (node.is("straight_through")) return graph[node.arguments[2]].on_grid;
  const bool keeps = node.is_move() || node.is(Family::kSelection) ||
                     node.is_any({"cast", "stop_gradient", "custom_gradient", "recorded"});
  return keeps && std::ranges::all_of(node.arguments, [&](int id) { return graph[id].on_grid; });
}

int Graph::add(Node node) {
  node.primitive->type(*this, node);
  node.on_grid = lies_on_grid(*this, node);
  element_count(node.shape);
  if (size() >= kMaxNodes) {
    throw UnfitData(
        cat("the op and its derivatives pass the graph limit of ", kMaxNodes, " steps"));
  }
  if (node.step < 0) node.step = step_;
  const auto [place, is_new] = known_.try_emplace(node, size());
  if (is_new) nodes_.push_back(std::move(node));
  return place->second;
}

NamedStep::NamedStep(Graph& graph, int step) : graph_(graph), before_(graph.step_) {
  if (before_ < 0) graph.step_ = step;
}

NamedStep::NamedStep(Graph& graph, const std::string& name) : NamedStep(graph, -1) {
  if (before_ >= 0) return;
  const auto [place, is_new] = graph.step_numbers_.try_emplace(name, graph.step_names_.size());
  if (is_new) graph.step_names_.push_back(name);
  graph.step_ = place->second;
}

int Graph::behind_views(int id) const {
  while (nodes_[id].is(Family::kView)) id = nodes_[id].arguments[0];
  return id;
}

std::optional<double> Graph::constant_at(int id) const {
  const Node& node = nodes_[behind_views(id)];
  return node.is("constant") ? std::optional(node.number) : std::nullopt;
}

std::vector<int> Graph::needed_by(std::span<const int> roots) const {
  std::vector<bool> needed(nodes_.size());
  for (const int root : roots) {
    if (root >= 0) needed[root] = true;
  }
  std::vector<int> order;
  order.reserve(nodes_.size());
  for (int id = size(); id-- > 0;) {
    if (!needed[id]) continue;
    order.push_back(id);
    for (const int argument : nodes_[id].arguments) needed[argument] = true;
  }
  std::ranges::reverse(order);
  return order;
}

std::vector<bool> Graph::used_by(std::span<const int> roots) const {
  std::vector<bool> is_used(nodes_.size());
  for (const int id : needed_by(roots)) {
    for (const int argument : nodes_[id].arguments) is_used[argument] = true;
  }
  return is_used;
}

double Graph::peak_elements(std::span<const int> roots) const {
  double live = 0;
  double peak = 0;
  using Lease = std::shared_ptr<double>;
  traverse<Lease>(*this, roots, [&](int id, const std::vector<Lease>& arguments) {
    const Node& node = nodes_[id];
    if (node.is(Family::kView)) return arguments[0];
    const double size = node.is("input") ? 0 : static_cast<double>(element_count(node.shape));
    peak = std::max(peak, live += size);
    return Lease(&live, [size](double* total) { *total -= size; });
  });
  return peak;
}

}  // namespace opcheck
