// Sums that leave terms out.
#include <bit>

#include "checker/causes/hypothesis.h"
#include "ops/graph/derivative.h"
#include "ops/graph/evaluate.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

// Terms [first, last), every `step`-th.
struct Gap {
  int64_t first = 0;
  int64_t last = 0;
  int64_t step = 1;
  auto operator<=>(const Gap&) const = default;
};

// How well leaving out each term would account for the error: the error pulled back to the sum's
// terms, times those terms. One pass serves every k.
Values blame(const Symptom& symptom, int id, Axes axes) {
  Graph graph = symptom.graph();
  Inputs inputs = symptom.invocation.inputs;
  const Expr error =
      input(graph, static_cast<int>(inputs.size() + 64), symptom.slot().shape, DType::kF64);
  inputs.resize(inputs.size() + 64);
  inputs.push_back(map([](double v, double g) { return is_finite(v - g) ? v - g : 0; },
                       symptom.expected().value, symptom.got()));
  const Expr sum_node{&graph, id};
  const Expr terms = sum_node.argument(0);
  Expr weight = pull_back({{{&graph, symptom.slot().node}, error}}, {sum_node})[0];
  if (graph[id].is("contract")) {
    const Contraction how = graph[id].contraction();
    weight = contract(weight, sum_node.argument(1), {how.result, how.right, how.left});
  }
  return evaluate(graph, std::array{sum(weight * terms, all_axes(terms.shape()) & ~axes).id},
                  inputs)[0]
      .dense();
}

std::vector<Gap> likely_gaps(int64_t length, const Values& blames) {
  constexpr int64_t kSingles = 8;
  std::vector<std::pair<double, int64_t>> ranked;
  ranked.reserve(length);
  for (int64_t k = 0; k < length; ++k)
    ranked.emplace_back(is_finite(blames[k]) ? -blames[k] : 0, k);
  std::ranges::sort(ranked);
  std::set<Gap> gaps{{0, length},          {0, 1},        {1, length}, {0, length - 1},
                     {length / 2, length}, {1, length, 2}};
  for (int64_t i = 0; i < std::min(kSingles, length); ++i)
    gaps.insert({ranked[i].second, ranked[i].second + 1});
  for (int64_t count = 1; count <= std::min<int64_t>(4, length - 1); ++count)
    gaps.insert({length - count, length});
  for (int64_t tile = 2; tile < length; tile *= 2) {
    const int64_t last_tile = (length - 1) / tile * tile;
    const int64_t worst_tile = ranked[0].second / tile * tile;
    gaps.insert({{last_tile, length},
                 {tile, length},
                 {0, last_tile},
                 {worst_tile, std::min(worst_tile + tile, length)}});
  }
  return {gaps.begin(), gaps.end()};
}

std::string gap_text(const Gap& gap, int64_t length, bool is_batch) {
  const int64_t count = gap.last - gap.first;
  const std::string all =
      is_batch ? cat(grouped(length), " batches") : cat("K = ", grouped(length), " terms");
  if (count == length) return "all of " + all;
  if (gap.step > 1) return "every other one of " + all;
  if (count > 1 && count == length - 1)
    return cat("all of ", all, " but the ", gap.first == 1 ? "first" : "last");
  if (gap.last == length)
    return cat("the last ", count == 1 ? "" : grouped(count) + " ", "of ", all);
  if (gap.first == 0) return cat("the first ", count == 1 ? "" : grouped(count) + " ", "of ", all);
  return count == 1 ? cat("number ", gap.first, " of ", all)
                    : cat("numbers ", gap.first, " to ", gap.last - 1, " of ", all);
}

void add_gaps(const Symptom& symptom, int id, Axes axes, std::vector<Hypothesis>& all) {
  const Node& node = symptom.graph()[id];
  const Shape& shape = symptom.graph()[node.arguments[0]].shape;
  const int64_t length = extent(shape, axes);
  const bool is_batch = shape.size() > 2 && axes < axis_bit(shape.size() - 2);
  for (const Gap& gap : likely_gaps(length, blame(symptom, id, axes))) {
    const auto change = [=, &node](int at, std::vector<Values> arguments) {
      if (at != id) return Values();
      const Values kept = generate(collapsed(shape, ~axes), [gap](int64_t k) {
        return k < gap.first || k >= gap.last || (k - gap.first) % gap.step != 0;
      });
      arguments[0] = map([](double x, double keep) { return times(x, keep); }, arguments[0],
                         kept.expanded(shape));
      return value_of(node, arguments);
    };
    all.push_back({{{"missing_terms", cat("a sum in ", symptom.slot().name, " leaves out ",
                                          gap_text(gap, length, is_batch), ".")}},
                   [&symptom, change](const Inputs& inputs) {
                     return evaluate_with(symptom, inputs, change);
                   }});
  }
}

// The name of the input that a node only moves; empty if it is computed.
std::string input_behind(const Symptom& symptom, int id) {
  const Graph& graph = symptom.graph();
  id = graph.behind_views(id);
  if (!graph[id].is("input")) return "";
  return symptom.order().inputs[static_cast<size_t>(graph[id].number)].name;
}

void add_dropped_operands(const Symptom& symptom, int id, std::vector<Hypothesis>& all) {
  for (const size_t kept : {0, 1}) {
    const std::string name = input_behind(symptom, symptom.graph()[id].arguments[1 - kept]);
    const std::string text =
        name.empty() ? cat("one term of the formula for ", symptom.slot().name, " is left out.")
                     : cat(name, " is not added.");
    all.push_back({{{"missing_terms", text}}, [&symptom, id, kept](const Inputs& inputs) {
                     return evaluate_with(symptom, inputs,
                                          [=](int at, const std::vector<Values>& x) {
                                            return at == id ? x[kept] : Values();
                                          });
                   }});
  }
}

}  // namespace

std::vector<Hypothesis> missing_term_hypotheses(const Symptom& symptom) {
  constexpr int kMostSums = 24;
  std::vector<Hypothesis> all;
  std::vector<int> nodes = symptom.nodes();
  std::ranges::reverse(nodes);
  int sums = 0;
  const double affordable = symptom.affordable();
  for (const int id : nodes) {
    if (static_cast<double>(all.size()) > affordable) break;
    const Node& node = symptom.graph()[id];
    if (node.is_addition()) add_dropped_operands(symptom, id, all);
    if (!node.adds_along_axes() || node.discrete || ++sums > kMostSums) continue;
    const Shape& shape = symptom.graph()[node.arguments[0]].shape;
    if (element_count(shape) == 0) continue;
    const Axes summed = node.summed_axes() & long_axes(shape);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (has_axis(summed, axis)) add_gaps(symptom, id, axis_bit(axis), all);
    }
    if (std::popcount(summed) > 1) add_gaps(symptom, id, summed, all);
  }
  return all;
}

}  // namespace opcheck
