#include "checker/random/outcomes.h"

#include "ops/graph/evaluate.h"

namespace opcheck {
namespace {

constexpr double kSeveral = -1;

bool is_uniform_draw(const Graph& graph, int id) {
  while (graph[id].is("cast")) id = graph[id].arguments[0];
  return graph[id].is("draw") && graph[id].label() == "uniform";
}

bool is_two_way_source(const RandomSamples& samples, int id) {
  const Node& node = samples.graph()[id];
  const auto compares = [&](size_t i) {
    return is_uniform_draw(samples.graph(), node.arguments[i]) &&
           !samples.is_random(node.arguments[1 - i]);
  };
  return node.is_any({"less", "less_equal"}) && (compares(0) || compares(1));
}

bool is_categorical_source(const RandomSamples& samples, int id) {
  const Node& node = samples.graph()[id];
  return node.is("categorical") && !samples.is_random(node.arguments[0]);
}

bool works_on_each_element(const Graph& graph, const Node& node) {
  const std::vector<Link> links = node.primitive->along->links(graph, node);
  const auto is_alike = [&](int id) { return graph[id].shape == node.shape; };
  return !node.arguments.empty() && links.size() == node.shape.size() &&
         std::ranges::count(links, kNoAxis, &Link::own) == 0 &&
         std::ranges::all_of(node.arguments, is_alike);
}

Values lineage_after(const RandomSamples& samples, const Node& node, const Arrays& x) {
  if (node.is(Family::kView) || node.is_any({"concat", "pad"})) return value_of(node, x);
  if (node.is("gather") && !samples.is_random(node.arguments[0])) return x[1];
  if (node.is("gather") && !samples.is_random(node.arguments[1]))
    return value_of(node, {x[0], samples.fixed_value(node.arguments[1])});
  if (!works_on_each_element(samples.graph(), node)) return Values::constant(node.shape, kSeveral);
  Values all = x[0];
  for (const Values& each : x)
    all = map([](double a, double b) { return a == 0 || a == b ? b : (b == 0 ? a : kSeveral); },
              all, each);
  return all;
}

// For each row of the weights, the places of those that are not zero.
std::vector<std::vector<double>> supports_of(const Values& weights) {
  const int64_t count = weights.shape().back();
  std::vector<std::vector<double>> rows(weights.size() / count);
  int64_t at = 0;
  for_each(
      [&](double w) {
        if (w > 0) rows[at / count].push_back(static_cast<double>(at % count));
        ++at;
      },
      weights);
  return rows;
}

bool admits(const Expected& expected, int64_t i, double got) {
  const double value = expected.value.data()[i];
  if (expected.lowest && got >= expected.lowest.data()[i] && got <= expected.highest.data()[i])
    return true;
  const double allowed = limits::kElement * expected.rms_error.data()[i];
  const bool overflows = std::abs(value) + allowed >= expected.format().largest && got * value > 0;
  return !differs(got, value) || !is_finite(allowed) || overflows ||
         std::abs(got - value) <= allowed;
}

}  // namespace

Outcomes::Outcomes(const RandomSamples& samples, const BudgetsGiven& budgets) {
  const Graph& graph = samples.graph();
  NodeValues lineages;
  int64_t count = 0;
  for (const auto is_source : {is_two_way_source, is_categorical_source}) {
    comparisons_ = count;
    for (const int id : samples.random_steps()) {
      if (!is_source(samples, id)) continue;
      lineages[id] = generate(graph[id].shape, [count](int64_t i) { return count + i + 1; });
      count += lineages[id].size();
    }
  }
  const auto lineage_of = [&](int id) {
    if (id < 0) return Values();
    return samples.is_random(id) ? lineages.at(id) : Values::constant(graph[id].shape, 0);
  };
  for (const int id : samples.random_steps()) {
    if (!lineages.contains(id))
      lineages[id] = lineage_after(samples, graph[id], collect(graph[id].arguments, lineage_of));
  }
  lineages_ =
      collect(samples.roots(), [&](int id) { return id < 0 ? Values() : lineage_of(id).dense(); });
  undecided_.resize(lineages_.size());
  sets_ = categorical_sets(samples);
  for (const double extreme : {0.0, std::nextafter(1.0, 0.0)}) {
    NodeValues draws = samples.draws(0);
    for (const int id : samples.random_steps()) {
      if (!is_two_way_source(samples, id)) continue;
      draws[id] = value_of(graph[id], collect(graph[id].arguments, [&](int x) {
                             return samples.is_random(x) ? Values::constant(graph[x].shape, extreme)
                                                         : samples.fixed_value(x);
                           }));
    }
    for (Expected& each : extremes_.emplace_back(budgets(draws))) {
      for (Values* array : each.arrays()) *array = *array ? array->dense() : *array;
    }
  }
}

std::vector<Outcomes::Sets> Outcomes::categorical_sets(const RandomSamples& samples) const {
  const Graph& graph = samples.graph();
  std::map<int, Sets> supports;
  size_t most = 0;
  for (const int id : samples.random_steps()) {
    if (!is_categorical_source(samples, id)) continue;
    for (const auto& row : supports[id] = supports_of(samples.fixed_value(graph[id].arguments[0])))
      most = std::max(most, row.size());
  }
  std::vector<Sets> sets(lineages_.size());
  NodeValues values = samples.draws(0);
  for (size_t outcome = 0; outcome < most && most <= limits::kMostListedOutcomes; ++outcome) {
    for (const auto& [id, rows] : supports) {
      values[id] =
          generate(graph[id].shape, [&, &rows = rows, draws = graph[id].shape.back()](int64_t i) {
            const std::vector<double>& row = rows[i / draws];
            return row.empty() ? 0 : row[std::min(outcome, row.size() - 1)];
          });
    }
    const Arrays results = samples.given(values);
    for (size_t k = 0; k < results.size(); ++k) {
      if (!results[k] || !graph[samples.roots()[k]].discrete) continue;
      sets[k].resize(results[k].size());
      for (int64_t i = 0; i < results[k].size(); ++i) sets[k][i].push_back(results[k][i]);
    }
  }
  for (Sets& result : sets) {
    for (std::vector<double>& set : result) {
      std::ranges::sort(set);
      set.erase(std::ranges::unique(set).begin(), set.end());
    }
  }
  return sets;
}

void Outcomes::leave_out_undecided(const RandomSamples& samples, const Arrays& inputs,
                                   const Precision& precision) {
  if (std::ranges::all_of(sets_, &Sets::empty)) return;
  samples.for_each_rounding(inputs, precision, [&](const RandomSamples& rounded) {
    const std::vector<Sets> others = categorical_sets(rounded);
    for (size_t k = 0; k < sets_.size(); ++k) {
      if (others[k] == sets_[k]) continue;
      undecided_[k] = generate(lineages_[k].shape(), [&](int64_t i) {
        return others[k].empty() || sets_[k].empty() || others[k][i] != sets_[k][i] ||
               (undecided_[k] && undecided_[k][i] != 0);
      });
    }
  });
}

Outcomes::Reading Outcomes::read(const Arrays& results) const {
  constexpr uint8_t kLow = 1;
  constexpr uint8_t kHigh = 2;
  std::vector<uint8_t> excluded(comparisons_ + 1);
  for (size_t k = 0; k < results.size(); ++k) {
    if (!results[k]) continue;
    const Values got = results[k].dense();
    const std::array ends{&extremes_[0][k], &extremes_[1][k]};
    for (int64_t i = 0; i < got.size(); ++i) {
      const auto source = static_cast<int64_t>(lineages_[k].data()[i]);
      const double x = got.data()[i];
      if (source < 0 || (undecided_[k] && undecided_[k].data()[i] != 0)) continue;
      if (source > comparisons_) {
        if (sets_[k].empty() || std::ranges::binary_search(sets_[k][i], x)) continue;
        return {Impossible{k, i, x, sets_[k][i]}};
      }
      const int own = (admits(*ends[0], i, x) ? 0 : kLow) | (admits(*ends[1], i, x) ? 0 : kHigh);
      excluded[source] |= own;
      if (excluded[source] != (kLow | kHigh)) continue;
      std::vector possible{ends[0]->value[i], ends[1]->value[i]};
      if (own != (kLow | kHigh))
        return {Impossible{k, i, x, {possible[own == kLow ? 0 : 1]}, true}};
      if (possible[0] == possible[1]) possible.pop_back();
      return {Impossible{k, i, x, possible}};
    }
  }
  const auto low = static_cast<double>(std::count(excluded.begin() + 1, excluded.end(), kHigh));
  const auto high = static_cast<double>(std::count(excluded.begin() + 1, excluded.end(), kLow));
  return {.low_share = low / std::max(low + high, 1.0)};
}

}  // namespace opcheck
