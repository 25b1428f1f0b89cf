#include "checker/budget/ranking.h"

#include "checker/limits.h"
#include "ops/graph/evaluate.h"

namespace opcheck {
namespace {

Values seen_from(const Graph& graph, int root, const Values& x) {
  const Node& node = graph[root];
  if (is_ordering(node)) return x;
  const Values inner = seen_from(graph, node.arguments[0], x);
  return node.is(Family::kView) ? value_of(node, {inner}) : inner;
}

}  // namespace

std::optional<int> ordering_behind(const Graph& graph, int root) {
  const Node& node = graph[root];
  if (is_ordering(node)) return root;
  const bool keeps = node.is("to_integer") ? byte_size(node.dtype) >= 4
                                           : node.is(Family::kView) && !node.is("expand");
  return keeps ? ordering_behind(graph, node.arguments[0]) : std::nullopt;
}

Ranking::Ranking(const Graph& graph, int root, const Values& keys, const Values& rms_error)
    : keys_(keys.dense()), rms_error_(rms_error.dense()) {
  const Node& node = graph[ordering_behind(graph, root).value_or(root)];
  stride_ = dense_strides(node.shape)[node.slice().axis];
  length_ = node.shape[node.slice().axis];
  free_ties_ = node.primitive->decision.free_ties;
  lines_ = seen_from(graph, root, generate(node.shape, [this](int64_t i) {
                       return i - (i / stride_ % length_ * stride_);
                     }));
}

Values Ranking::admitted(const Values& got, const Values& expected) const {
  std::vector<bool> is_named(keys_.size());
  Values result(got.shape());
  double* out = result.data();
  const auto is_place = [this](double i) {
    return i >= 0 && i < static_cast<double>(length_) && i == std::trunc(i);
  };
  for_each(
      [&](double g, double e, double line) {
        *out++ = g;
        if (!is_place(g) || !is_place(e)) return;
        const auto theirs = static_cast<int64_t>(line) + (static_cast<int64_t>(g) * stride_);
        const auto ours = static_cast<int64_t>(line) + (static_cast<int64_t>(e) * stride_);
        const double a = keys_.data()[theirs];
        const double b = keys_.data()[ours];
        // A key that is exact has the least RMS error that there is.
        const double reach =
            limits::kElement * quadrature(rms_error_.data()[theirs], rms_error_.data()[ours]);
        const bool is_tie = a == b || (std::isnan(a) && std::isnan(b));
        const bool is_near = reach > kF64.smallest_normal() && std::abs(a - b) <= reach;
        if ((free_ties_ && is_tie) || is_near) out[-1] = e;
        if (is_named[theirs]) out[-1] = g == e ? kNaN : g;
        is_named[theirs] = true;
      },
      got, expected, lines_);
  return result;
}

}  // namespace opcheck
