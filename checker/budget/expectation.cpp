#include "checker/budget/expectation.h"

#include <mutex>
#include <numeric>

#include "checker/budget/cost.h"
#include "checker/budget/tally.h"
#include "ops/support/text.h"
#include "ops/tensor/storage.h"

namespace opcheck {
namespace {

// Whether no rounding can change a node on a grid, such as a mask that is made of indices.
bool is_certain(const Graph& graph, const Node& node, const std::vector<bool>& certain) {
  const auto is_infinite = [&](int x) { return std::isinf(graph.constant_at(x).value_or(0)); };
  if (node.is("equal") && std::ranges::any_of(node.arguments, is_infinite)) return true;
  return node.on_grid && std::ranges::all_of(node.arguments, [&](int x) {
           return certain[x] && !(node.is(Family::kDecision) && is_float(graph[x].dtype));
         });
}

// Kinks and performed roundings need their samples. So few steps as one for each result cost none.
bool suits_a_rough_budget(const Graph& graph, const std::vector<int>& roots) {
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

void put(const Values& values, const Values& whole, const std::vector<Slice>& place) {
  Values part = part_of(whole, place);
  store(values,
        {reinterpret_cast<std::byte*>(part.data()), DType::kF64, part.shape(), part.strides()});
}

}  // namespace

Expectation::Expectation(const Program& program, int order, Arrays inputs,
                         const PrecisionOf& precision_of, bool may_be_rough,
                         std::map<int, Values> recorded)
    : program_(&program),
      order_(order),
      inputs_(std::move(inputs)),
      recorded_(std::move(recorded)),
      may_be_rough_(may_be_rough),
      slots_(program.at_order(order).outputs) {
  for (const Slot& slot : slots_) precisions_[slot.name] = precision_of(slot);
  for (const Slot& slot : program.at_order(order).intermediates) {
    precisions_[slot.name] = precision_of(slot);
    if (recorded_.contains(slot.node)) slots_.push_back(slot);
  }
  std::map<int, int> recorded_slots;
  for (const auto& [node, values] : recorded_) {
    recorded_slots[node] = static_cast<int>(inputs_.size());
    inputs_.push_back(values);
  }
  double elements = 0;
  for (const Slot& slot : slots_) {
    if (!slot.present()) continue;
    elements += static_cast<double>(element_count(slot.shape));
    const Precision& precision = precisions_.at(slot.name);
    if (std::ranges::count(groups_, precision, &Group::precision) > 0) continue;
    const std::vector<int> roots = collect(slots_, [&](const Slot& each) {
      return precisions_.at(each.name) == precision ? each.node : -1;
    });
    add_group(precision, roots, recorded_slots);
  }
  keeps_tiles_ = !is_tiled() || elements <= limits::kMostHeldElements;
}

Expectation::Expectation(const Program& program, int order, std::vector<Expected> known)
    : program_(&program), order_(order), slots_(program.at_order(order).outputs) {
  for (size_t i = 0; i < known.size(); ++i) {
    if (known[i].value)
      tiles_.push_back({.result = i,
                        .first_effort = Effort::kThorough,
                        .kept = {{Effort::kThorough, std::move(known[i])}}});
  }
}

Expectation Expectation::given(std::map<int, Values> recorded) const {
  recorded.insert(recorded_.begin(), recorded_.end());
  return {*program_,     order_,
          inputs_,       [&](const Slot& slot) { return precisions_.at(slot.name); },
          may_be_rough_, std::move(recorded)};
}

void Expectation::add_group(const Precision& precision, const std::vector<int>& roots,
                            const std::map<int, int>& recorded_slots) {
  const Graph& graph = program_->graph();
  // These are compared by way of other nodes than their own.
  const auto is_indirect = [&](int root) {
    return root >= 0 && (ordering_behind(graph, root) || codes_behind(graph, root));
  };
  std::optional<Tiles> cut;
  if (std::ranges::none_of(roots, is_indirect)) cut = in_tiles(graph, roots, {}, recorded_slots);
  const bool is_rough =
      may_be_rough_ && (cut || (is_large(*program_) && suits_a_rough_budget(graph, roots)));
  groups_.push_back({precision, cut ? std::move(*cut) : as_one_tile(graph, roots, recorded_slots)});
  const Tiles& tiles = groups_.back().tiles;
  for (size_t i = 0; i < roots.size(); ++i) {
    if (roots[i] < 0) continue;
    const int node = behind_whole_views(tiles.graph, tiles.roots[i]);
    // A result that repeats its elements has no one place for a tile.
    const bool repeats = element_count(tiles.graph[node].shape) != element_count(slots_[i].shape);
    for (const TilePart& part : repeats ? std::vector{TilePart{node}} : parts_of(tiles, node))
      tiles_.push_back({i, groups_.size() - 1, part, is_rough ? Effort::kRough : Effort::kSampled});
  }
}

std::vector<Effort> Expectation::first_efforts() const {
  return collect(tiles_, &Tile::first_effort);
}

std::vector<size_t> Expectation::all_tiles() const {
  std::vector<size_t> all(tiles_.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

bool Expectation::is_tiled() const {
  return std::ranges::any_of(groups_, [](const Group& each) { return !each.tiles.is_whole; });
}

Values Expectation::arranged_for(const Tile& tile, const Values& whole) const {
  if (tile.part.place.empty()) return whole;
  const Tiles& tiles = groups_[tile.group].tiles;
  return before_views(tiles.graph, tiles.roots[tile.result], whole);
}

void Expectation::visit(const std::vector<size_t>& chosen, const std::vector<Effort>& efforts,
                        const Visitor& visitor) {
  std::vector<bool> is_chosen(tiles_.size());
  std::vector<size_t> known;
  std::map<std::pair<size_t, Effort>, std::vector<size_t>> missing;  // by group and effort
  for (const size_t k : chosen) is_chosen[k] = true;
  for (size_t k = 0; k < tiles_.size(); ++k) {
    const Tile& tile = tiles_[k];
    // The results share steps, so those that a later call may ask for are worked out together.
    const bool comes_along = keeps_tiles_ && efforts[k] == tile.first_effort;
    if (tile.kept.contains(efforts[k])) {
      if (is_chosen[k]) known.push_back(k);
    } else if (is_chosen[k] || comes_along) {
      missing[{tile.group, efforts[k]}].push_back(k);
    }
  }
  parallel_for(std::ssize(known), is_tiled() ? 1 : std::ssize(known),
               [&](int64_t begin, int64_t end) {
                 for (int64_t i = begin; i < end; ++i)
                   visitor(known[i], tiles_[known[i]].kept.at(efforts[known[i]]));
               });
  for (const auto& [key, some] : missing) {
    sample(some, key.second, [&](size_t k, Expected expected) {
      std::map<Effort, Expected>& kept = tiles_[k].kept;
      if (!kept.empty()) expected.value = kept.begin()->second.value;
      if ((is_chosen[k] && visitor(k, expected)) || keeps_tiles_)
        kept[efforts[k]] = std::move(expected);
    });
  }
}

void Expectation::for_each_value(const std::function<void(size_t, const Values&)>& see) {
  std::mutex one_at_a_time;
  visit(all_tiles(), first_efforts(), [&](size_t k, const Expected& expected) {
    const std::scoped_lock lock(one_at_a_time);
    see(tiles_[k].result, expected.value);
    return false;
  });
}

std::vector<Expected> Expectation::whole(const std::vector<Effort>& efforts) {
  std::vector<Expected> by_tile(tiles_.size());
  visit(all_tiles(), efforts, [&](size_t k, const Expected& expected) {
    by_tile[k] = expected;
    return false;
  });
  std::map<size_t, std::vector<size_t>> parts;
  for (size_t k = 0; k < tiles_.size(); ++k) parts[tiles_[k].result].push_back(k);
  std::vector<Expected> results(slots_.size());
  for (const auto& [i, own] : parts) results[i] = joined(own, by_tile);
  return results;
}

// Takes the parts out of `by_tile`, so that each is freed as soon as it is copied.
Expected Expectation::joined(const std::vector<size_t>& parts,
                             std::vector<Expected>& by_tile) const {
  const Tile& first = tiles_[parts[0]];
  if (first.part.place.empty()) return std::move(by_tile[parts[0]]);
  const Graph& graph = groups_[first.group].tiles.graph;
  const int root = groups_[first.group].tiles.roots[first.result];
  const Shape& shape = graph[behind_whole_views(graph, root)].shape;
  const Expected& like = by_tile[parts[0]];
  Expected whole{Values(shape), Values(shape), {}, like.dtype, like.fp64_share, like.is_exact};
  if (std::ranges::any_of(parts, [&](size_t k) { return static_cast<bool>(by_tile[k].lowest); })) {
    whole.lowest = Values(shape);
    whole.highest = Values(shape);
  }
  for (const size_t k : parts) {
    const Expected part = std::move(by_tile[k]);
    const std::vector<Slice>& place = tiles_[k].part.place;
    put(part.value, whole.value, place);
    put(part.rms_error, whole.rms_error, place);
    if (whole.lowest) put(part.lowest ? part.lowest : part.value, whole.lowest, place);
    if (whole.lowest) put(part.highest ? part.highest : part.value, whole.highest, place);
    whole.averages.join(part.averages);
  }
  move_to(graph, root, whole);
  return whole;
}

}  // namespace opcheck
