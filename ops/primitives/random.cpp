// Random numbers. The checker gives them new values for each sample of the reference, or those that
// a kernel is known to have drawn.
#include <numeric>

#include "ops/graph/choices.h"
#include "ops/primitives/parts.h"

namespace opcheck {
namespace {

// The first place at which the running total of the weights passes that share of their sum.
Values categorical_value(const Node& node, const Arrays& x) {
  const Values weights = x[0].dense();
  const Values shares = x[1].dense();
  const int64_t count = weights.shape().back();
  const int64_t draws = node.shape.back();
  Values places(shares.shape());
  std::vector<double> totals(count);
  for (int64_t row = 0; row * draws < places.size(); ++row) {
    std::partial_sum(weights.data() + (row * count), weights.data() + ((row + 1) * count),
                     totals.begin());
    const auto last = std::ranges::lower_bound(totals, totals.back());
    for (int64_t i = row * draws; i < (row + 1) * draws; ++i) {
      const auto found = std::upper_bound(totals.begin(), last, shares.data()[i] * totals.back());
      places.data()[i] = static_cast<double>(std::min(found - totals.begin(), count - 1));
    }
  }
  return places;
}

void require_weights(const Node& /*node*/, const Arrays& x) {
  const Values totals = sum_over(x[0], axis_bit(x[0].shape().size() - 1));
  if (count_if([](double w) { return !(w >= 0); }, x[0]) > 0 ||
      count_if([](double total) { return !(total > 0 && is_finite(total)); }, totals) > 0)
    throw UnfitData("the weights of a categorical draw must be finite, not negative and not all 0");
}

}  // namespace

Primitives random_primitives() {
  return {
      // Its label is "uniform" or "normal", and `number` tells the draws apart.
      {.name = "draw",
       .example = "x * (random_uniform(x.shape) < 0.7)",
       .family = Family::kLeaf,
       .along = kByPosition,
       .type = as_given,
       .value = [](const Node& node, const Arrays&) { return values_drawn_for(node, 0); },
       .derivative = Derivative{},
       .error = no_error,
       .cuda = kNotOnDevice},
      // Places in the last axis of the weights, one for each uniform number in that row.
      {.name = "categorical",
       .example = "gather(x, 1, categorical(exp(x), 2))",
       .family = Family::kDecision,
       .along = AlongAxes{[](const Graph& graph, const Node& node) {
                            return links_except(graph, node, axis_bit(node.shape.size() - 1));
                          },
                          false},
       .type =
           [](const Graph& graph, Node& node) {
             node.shape = graph[node.arguments[1]].shape;
             node.dtype = DType::kI64;
             node.discrete = true;
           },
       .value = categorical_value,
       .derivative = Derivative{},
       .error = no_error,
       .cuda = kNotOnDevice,
       .decision = {first_value, same_answer},
       .validate = require_weights},
  };
}

}  // namespace opcheck
