#include "checker/budget/reference.h"

#include "checker/budget/scores.h"
#include "checker/budget/tally.h"
#include "checker/budget/tiled.h"
#include "ops/graph/evaluate.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

std::optional<int> keys_behind(const Graph& graph, int root) {
  const std::optional<int> ordering = ordering_behind(graph, root);
  return ordering ? std::optional(graph[*ordering].arguments[0]) : std::nullopt;
}

// Whether no rounding can change a node on a grid, such as a mask that is made of indices.
bool is_certain(const Graph& graph, const Node& node, const std::vector<bool>& certain) {
  const auto is_infinite = [&](int x) { return std::isinf(graph.constant_at(x).value_or(0)); };
  if (node.is("equal") && std::ranges::any_of(node.arguments, is_infinite)) return true;
  return node.on_grid && std::ranges::all_of(node.arguments, [&](int x) {
           return certain[x] && !(node.is(Family::kDecision) && is_float(graph[x].dtype));
         });
}

// Kinks and performed roundings need their samples. So few steps as one for each result cost none.
bool may_be_rough(const Graph& graph, const std::vector<int>& roots) {
  int64_t steps = 0;
  std::vector<bool> certain(graph.size());
  for (const int id : graph.needed_by(roots)) {
    const Node& node = graph[id];
    certain[id] = is_certain(graph, node, certain);
    if (node.on_grid && contains(roots, id)) return false;  // Only samples show that it is exact.
    if (node.is(Family::kView) || node.is(Family::kLeaf) || certain[id]) continue;
    if (node.is(Family::kDecision) || node.on_grid) return false;
    ++steps;
  }
  return steps > std::ranges::count_if(roots, [](int root) { return root >= 0; });
}

Values changed(const Values& other, const Expected& expected) {
  const auto moves = [noise = limits::kElement * expected.fp64_share](double o, double v,
                                                                      double s) {
    return is_finite(v) && !(std::abs(o - v) <= noise * s);
  };
  const Values marks = other ? map(moves, other, expected.value, expected.spread) : Values();
  return marks && largest_size(std::identity(), marks) > 0 ? marks : Values();
}

}  // namespace

bool is_rough_by_choice(const std::vector<Expected>& results) {
  return std::ranges::any_of(results,
                             [](const Expected& each) { return each.is_rough && !each.is_tiled; });
}

bool are_all_zero(const std::vector<Expected>& results) {
  return std::ranges::all_of(results, [](const Expected& each) {
    return !each.value || count_if([](double v) { return v != 0; }, each.value) == 0;
  });
}

std::vector<Expected> reference(const Program& program, int order, const Arrays& inputs,
                                const PrecisionOf& precision_of, int samples, Products* products) {
  Products own;
  const int asked = std::exchange(samples, samples <= kRoughly ? limits::kSamples : samples);
  const Graph& graph = program.graph();
  const std::vector<Slot>& slots = program.level(order).outputs;
  std::vector<Expected> results(slots.size());
  for (size_t first = 0; first < slots.size(); ++first) {
    if (!slots[first].present() || results[first].value) continue;
    // Results with the same allowances share their samples.
    const Precision precision = precision_of(slots[first]);
    std::vector<int> roots(slots.size(), -1);
    std::multimap<int, std::pair<size_t, Tally>> tallies;
    std::map<int, Tally> keys;  // of orderings, and packed codes, as they are computed
    for (size_t i = first; i < slots.size(); ++i) {
      if (!slots[i].present() || precision_of(slots[i]) != precision) continue;
      roots[i] = slots[i].node;
      tallies.emplace(behind_whole_views(graph, roots[i]),
                      std::pair(i, Tally(graph[roots[i]], slots[i].dtype, precision, samples)));
      if (const std::optional<int> sorted = keys_behind(graph, roots[i]))
        keys.try_emplace(behind_whole_views(graph, *sorted), graph[*sorted], DType::kI64, precision,
                         samples);
      if (const std::optional<int> codes = codes_behind(graph, roots[i]))
        keys.try_emplace(behind_whole_views(graph, *codes), graph[*codes], DType::kF64, precision,
                         samples);
    }
    const bool has_pins = products != nullptr && products->has_pins();
    if (!has_pins && sample_tiles(program, order, roots, inputs, precision,
                                  asked == kTilesRoughly ? kRoughly : asked, {}, results))
      continue;
    Sampler sampler(program, order, roots, inputs, precision,
                    products != nullptr ? *products : own);
    const bool is_rough = asked == kRoughly && may_be_rough(graph, roots);
    if (is_rough) {
      sampler.be_rough();
      sampler.fuse();
    }
    sampler.run(samples, [&](int id, const Arrays&, std::span<const Run> runs, const Sampled& y) {
      for (auto [at, end] = tallies.equal_range(id); at != end; ++at)
        at->second.second.add(runs, y);
      if (keys.contains(id)) keys.at(id).add(runs, y);
    });
    const Arrays across = sampler.across_kinks();
    for (auto& [id, entry] : tallies) {
      const size_t i = entry.first;
      results[i] = entry.second.finish();
      results[i].is_rough = is_rough;
      move_to(graph, roots[i], results[i]);
      if (!across.empty()) results[i].near_kink = changed(across[i], results[i]);
      if (const std::optional<int> codes = codes_behind(graph, roots[i])) {
        Expected each = keys.at(behind_whole_views(graph, *codes)).finish();
        move_to(graph, *codes, each);
        results[i].packing =
            std::make_shared<const Packing>(graph, roots[i], each.value, each.lowest, each.highest);
      }
      if (const std::optional<int> sorted = keys_behind(graph, roots[i])) {
        Expected key = keys.at(behind_whole_views(graph, *sorted)).finish();
        move_to(graph, *sorted, key);
        // Whole numbers that may tip have their range, and no spread.
        if (!key.lowest)
          results[i].ranking =
              std::make_shared<const Ranking>(graph, roots[i], key.value, key.spread);
      }
    }
  }
  return results;
}

std::vector<Expected> following(const Program& program, const Arrays& inputs,
                                const PrecisionOf& precision_of, std::vector<Expected> results,
                                const Arrays& got) {
  const Graph& graph = program.graph();
  const std::vector<int> roots = program.level(0).roots();
  std::map<int, size_t> choices;  // by the node that a result shows
  for (size_t i = 0; i < roots.size(); ++i) {
    if (got[i] && results[i].lowest && !results[i].ranking)
      choices[behind_whole_views(graph, codes_behind(graph, roots[i]).value_or(roots[i]))] = i;
  }
  Products pins;
  for (const auto& [id, i] : choices) {
    std::vector<size_t> followers;
    for (size_t k = 0; k < roots.size(); ++k) {
      if (k != i && std::ranges::binary_search(graph.needed_by(std::array{roots[k]}), id))
        followers.push_back(k);
    }
    const Expected& own = results[i];
    if (followers.empty() || !own.lowest) continue;
    const Values taken =
        map([](double g, double as, double v) { return as == v && g == g ? g : v; }, got[i],
            admitted(got[i], {&own}), own.value);
    const Values chosen = own.packing ? before_views(graph, *codes_behind(graph, roots[i]),
                                                     own.packing->unpacked(taken))
                                      : before_views(graph, roots[i], taken);
    if (chosen.shape() != graph[id].shape) continue;
    pins.pin(id, chosen);
    Products products = pins;
    const std::vector<Expected> again =
        reference(program, 0, inputs, precision_of, own.samples, &products);
    for (const size_t k : followers) results[k] = again[k];
  }
  return results;
}

bool may_overflow(const Program& program, int order, const Arrays& inputs,
                  const Precision& precision, const std::function<Format(int)>& format_at) {
  std::atomic<bool> found = false;
  const std::vector<int> roots = program.level(order).roots();
  const std::optional<Tiles> tiles = in_tiles(program.graph(), roots);
  const auto watch = [&](int id, Arrays arguments, std::span<const Run>, const Sampled& y) {
    const auto is_beyond = [largest = format_at(tiles ? tiles->origins[id] : id).largest](
                               double v, double e, double own) {
      const double s = quadrature(v - e, own);
      return is_finite(e) && std::abs(e) + (is_finite(s) ? limits::kElement * s : 0) > largest;
    };
    const auto seek = [&found](const auto& is_met, const auto&... arrays) {
      if (!found && count_if(is_met, arrays...) > 0) found = true;
    };
    const Values own = spread_of(y.exact, y.error, precision);
    for (const Values& value : y.runs) seek(is_beyond, value ? value : y.exact, y.exact, own);
    const Node& node = (tiles ? tiles->graph : program.graph())[id];
    // An exponential can leave fp64 itself.
    const auto is_lost = [](double x, double e) { return is_finite(x) && std::isinf(e); };
    if (node.is("exp") || node.is("expm1")) seek(is_lost, arguments[0], y.exact);
    // A reference may hide log(0) behind a zero, but it has no derivative there.
    if (order > 0 && program.graph().typed && node.is("log"))
      seek([](double x) { return x == 0; }, arguments[0]);
    if (found || !node.is(Family::kSum)) return;
    // In some order of adding, a partial sum holds all the terms of one sign.
    for (Values& each : arguments) each = map([](double x) { return std::abs(x); }, each);
    const auto is_too_much = [largest = precision.of_named_step(node.step).accumulate.largest](
                                 double all, double total) {
      return is_finite(all) && (all / 2) + (std::abs(total) / 2) > largest;
    };
    seek(is_too_much, value_of(node, arguments), y.exact);
  };
  Products products;
  Sampler sampler(program, order, roots, inputs, precision, products);
  if (tiles) sampler.use_tiles(*tiles, tiles->roots);
  if (tiles) sampler.be_rough();
  sampler.run(limits::kSamples, watch);
  return found;
}

}  // namespace opcheck
