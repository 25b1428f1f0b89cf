#include "checker/data/thresholds.h"

#include "checker/limits.h"
#include "ops/graph/derivative.h"
#include "ops/graph/evaluate.h"

namespace opcheck {
namespace {

// What is zero where the node changes its answer.
std::optional<Expr> margin_of(Expr y) {
  const Node& node = y.node();
  if (node.is_any({"less", "less_equal", "second_is_larger"})) return y.argument(0) - y.argument(1);
  if (node.is("floor")) return y.argument(0) - elementwise("round", {y.argument(0)});
  if (node.is("round")) return y.argument(0) - elementwise("floor", {y.argument(0)}) - 0.5;
  return std::nullopt;
}

bool is_small(double step, double x) { return std::abs(step) <= 1e-12 * std::abs(x); }

}  // namespace

Thresholds::Thresholds(const Program& program, size_t input)
    : graph_(program.graph()), input_(input) {
  const Expr x{&graph_, program.at_order(0).inputs[input].node};
  std::vector<bool> follows(graph_.size());  // each of its elements, one of the input's
  std::vector<bool> mixes(graph_.size());
  follows[x.id] = true;
  for (const int id : graph_.needed_by(program.at_order(0).roots())) {
    const Node& node = graph_[id];
    const auto any = [&](const std::vector<bool>& has) {
      return std::ranges::any_of(node.arguments, [&](int each) { return has[each]; });
    };
    mixes[id] = any(mixes) || (any(follows) && (node.mixes() || node.is(Family::kExtremum)));
    if (mixes[id] || !any(follows)) continue;
    follows[id] = !node.discrete;
    const std::optional<Expr> margin = margin_of({&graph_, id});
    if (!margin || steps_.size() == limits::kMostThresholds) continue;
    const Expr slopes = push_forward({{x, expand(constant(graph_, 1), x.shape())}}, {*margin})[0];
    steps_.push_back(
        (pull_back({{*margin, *margin}}, {x})[0] / pull_back({{*margin, slopes}}, {x})[0]).id);
  }
}

Values Thresholds::nearest(size_t which, Arrays inputs) const {
  constexpr int kSteps = 8;
  Values& x = inputs[input_];
  const auto step = [&] { return evaluate(graph_, std::array{steps_[which]}, inputs)[0]; };
  for (int i = 0; i < kSteps; ++i)
    x = map([](double v, double s) { return is_finite(s) ? v - s : v; }, x, step());
  return map([](double v, double s) { return is_small(s, v) ? v : kNaN; }, x, step());
}

Values Thresholds::touched(const Arrays& inputs, double reach) const {
  Values marks = Values::constant(inputs[input_].shape(), 0);
  for (const Values& step : evaluate(graph_, steps_, inputs))
    marks = map([reach](double mark, double v,
                        double s) { return mark != 0 || is_small(s, v) || std::abs(s) <= reach; },
                marks, inputs[input_], step);
  return marks;
}

}  // namespace opcheck
