#include "checker/budget/packing.h"

#include <ranges>

#include "ops/graph/evaluate.h"
#include "ops/tensor/storage.h"

namespace opcheck {
namespace {

bool can_be_undone(const Node& node) { return node.is_any({"reshape", "permute"}); }

Values undone(const Node& view, const Values& values, const Shape& before) {
  return view.is("permute") ? values.permuted(inverse_order(view.order()))
                            : values.reshaped(before);
}

}  // namespace

std::optional<int> codes_behind(const Graph& graph, int root) {
  while (can_be_undone(graph[root])) root = graph[root].arguments[0];
  if (!graph[root].is("bitcast") || !graph[graph[root].arguments[0]].on_grid) return std::nullopt;
  return graph[root].arguments[0];
}

Values before_views(const Graph& graph, int root, Values values) {
  for (; can_be_undone(graph[root]); root = graph[root].arguments[0])
    values = undone(graph[root], values, graph[graph[root].arguments[0]].shape);
  return values;
}

Packing::Packing(const Graph& graph, int root, Values codes, Values lowest, Values highest)
    : codes_(std::move(codes)),
      lowest_(lowest ? std::move(lowest) : codes_),
      highest_(highest ? std::move(highest) : codes_) {
  for (; can_be_undone(graph[root]); root = graph[root].arguments[0])
    steps_.insert(steps_.begin(), graph[root]);
  steps_.insert(steps_.begin(), graph[root]);
}

Values Packing::unpacked(const Values& got) const {
  Values words = got;
  for (size_t i = steps_.size(); i-- > 1;) words = undone(steps_[i], words, steps_[i - 1].shape);
  return reinterpreted(words, steps_[0].dtype, static_cast<DType>(steps_[0].number),
                       codes_.shape());
}

Values Packing::admitted(const Values& got) const {
  Values values =
      map([](double g, double exact, double low,
             double high) { return (g >= low && g <= high) || std::isnan(exact) ? exact : g; },
          unpacked(got), codes_, lowest_, highest_);
  for (const Node& step : steps_) values = value_of(step, {values});
  return values;
}

}  // namespace opcheck
