#include "ops/graph/tiles.h"

#include <functional>
#include <set>

namespace opcheck {
namespace {

using Role = Tiles::Role;
using LoopAxes = std::vector<int>;  // a node's axis for each loop, or none

std::vector<Link> links_of(const Graph& graph, const Node& node) {
  return node.arguments.empty() ? std::vector<Link>{} : node.primitive->along->links(graph, node);
}

// The steps that follow from a seed, as far as they carry or sum over some of its axes.
class Region {
 public:
  Region(const Tiles& tiles, const std::vector<int>& order, int seed, const LoopAxes& axes)
      : graph_(tiles.graph), is_after_(graph_.size()) {
    if (const auto own = links_to(graph_, seed, axes)) links_[seed] = *own;
    for (const int id : order) {
      if (id <= seed || links_.empty()) continue;
      const std::vector<int>& arguments = graph_[id].arguments;
      const bool waits =
          std::ranges::any_of(arguments, [&](int x) { return is_after_[x] || sums(x); });
      const bool follows = std::ranges::any_of(arguments, [&](int x) { return holds(x); });
      is_after_[id] =
          waits || (follows && !(tiles.roles[id] == Role::kPlain && join(id, axes.size())));
    }
  }

  // How a node that has these axes gets them. Nothing if it needs its arguments whole.
  static std::optional<std::vector<Link>> links_to(const Graph& graph, int id,
                                                   const LoopAxes& axes) {
    const std::vector<Link> all = links_of(graph, graph[id]);
    std::vector<Link> links;
    for (const int axis : axes) {
      const auto found = std::ranges::find(all, axis, &Link::own);
      if (axis != kNoAxis && found == all.end()) return std::nullopt;
      links.push_back(axis != kNoAxis
                          ? *found
                          : Link{kNoAxis, std::vector(graph[id].arguments.size(), kNoAxis)});
    }
    return links;
  }

  const std::map<int, std::vector<Link>>& links() const { return links_; }
  bool holds(int id) const { return links_.contains(id); }
  bool sums(int id) const {
    return holds(id) && std::ranges::count(links_.at(id), kNoAxis, &Link::own) > 0;
  }
  // Whether it has to wait for the last tile.
  bool is_after(int id) const { return is_after_[id]; }

 private:
  bool join(int id, size_t loops) {
    const std::vector<int>& arguments = graph_[id].arguments;
    const std::vector<Link> all = links_of(graph_, graph_[id]);
    std::vector<Link> links;
    for (size_t loop = 0; loop < loops; ++loop) {
      const auto found = std::ranges::find_if(all, [&](const Link& link) {
        for (size_t i = 0; i < arguments.size(); ++i) {
          if (holds(arguments[i]) && links_.at(arguments[i])[loop].own != link.arguments[i])
            return false;
        }
        return true;
      });
      if (found == all.end()) return false;
      links.push_back(*found);
    }
    // No join may hold sums that are not complete.
    if (!std::ranges::is_partitioned(links, [](const Link& link) { return link.own != kNoAxis; }))
      return false;
    links_[id] = links;
    return true;
  }

  const Graph& graph_;
  std::map<int, std::vector<Link>> links_;
  std::vector<bool> is_after_;
};

struct Loop {
  int64_t length = 0;
  int64_t step = 0;
};

// One pass, which tiles one region.
class Tiler {
 public:
  Tiler(const Tiles& from, const Region& region, std::vector<Loop> loops, int64_t large,
        int64_t largest_whole)
      : from_(from),
        graph_(from.graph),
        region_(region),
        loops_(std::move(loops)),
        large_(large),
        largest_whole_(largest_whole),
        wholes_(graph_.size(), -1),
        tile_(loops_.size()),
        task_(std::ranges::max(from.tasks)) {
    to_.graph.has_step_dtypes = graph_.has_step_dtypes;
  }

  Tiles run(const std::vector<int>& order) {
    // The tiles come as early as they can, so that those of other passes stay together.
    int last_needed = 0;
    for (const auto& [id, links] : region_.links()) {
      for (const int x : graph_[id].arguments)
        last_needed = region_.holds(x) ? last_needed : std::max(last_needed, x);
    }
    for (const int id : order) {
      if (id <= last_needed && !region_.holds(id) && !region_.is_after(id)) wholes_[id] = copy(id);
    }
    find_exits(order);
    for (const auto& [id, node] : tiles_from(0)) wholes_[id] = node;
    for (const int id : order) {
      if (wholes_[id] < 0 && is_wanted_[id]) wholes_[id] = copy(id);
    }
    for (const int root : from_.roots) to_.roots.push_back(root < 0 ? root : wholes_[root]);
    return std::move(to_);
  }

 private:
  bool is_large(int id) const { return element_count(graph_[id].shape) > large_; }

  // Views are made of what they show. A large step is made again, unless a result shows it.
  void find_exits(const std::vector<int>& order) {
    is_wanted_.resize(graph_.size());
    std::set<int> shown;
    for (const int root : from_.roots) {
      if (root < 0) continue;
      is_wanted_[root] = true;
      shown.insert(graph_.behind_views(root));
    }
    for (auto id = order.rbegin(); id != order.rend(); ++id) {
      if (!is_wanted_[*id]) continue;
      if (region_.holds(*id) && !graph_[*id].is(Family::kView) &&
          (!is_large(*id) || region_.sums(*id) || shown.contains(*id))) {
        exits_.insert(*id);
        continue;
      }
      for (const int argument : graph_[*id].arguments) is_wanted_[argument] = true;
    }
  }

  int add(Node node, int id, Role role, std::optional<int> task = {}) {
    to_.origins.push_back(from_.origins[id]);
    to_.roles.push_back(role);
    to_.tasks.push_back(task.value_or(task_));
    return to_.graph.append(std::move(node));
  }

  int copy(int id) {
    Node node = graph_[id];
    for (int& argument : node.arguments) argument = wholes_[argument];
    return add(node, id, from_.roles[id], from_.tasks[id]);
  }

  // Each exit, for the present tile of the outer loops and for all of the others.
  std::map<int, int> tiles_from(size_t loop) {
    std::map<int, int> results;
    if (loop == loops_.size()) {
      parts_.clear();
      ++task_;
      for (const auto& [id, links] : region_.links()) {
        LoopAxes axes;
        for (const Link& link : links) axes.push_back(link.own);
        const int node = parts_[{id, axes}] = computed(id, links);
        if (exits_.contains(id)) results[id] = node;
      }
      return results;
    }
    std::map<int, std::vector<int>> pieces;
    const auto [length, step] = loops_[loop];
    for (int64_t start = 0; start < length; start += step) {
      tile_[loop] = {.start = start, .count = std::min(step, length - start)};
      for (const auto& [id, node] : tiles_from(loop + 1)) {
        std::vector<int>& so_far = pieces[id];
        so_far.push_back(node);
        if (region_.links().at(id)[loop].own == kNoAxis && so_far.size() == 2)
          so_far = {added(id, so_far, start + step >= length && is_outermost_sum(id, loop))};
      }
    }
    for (const auto& [id, nodes] : pieces)
      results[id] = nodes.size() == 1 ? nodes[0] : concatenated(id, nodes, loop);
    return results;
  }

  bool is_outermost_sum(int id, size_t loop) const {
    const auto outer = std::span(region_.links().at(id)).first(loop);
    return std::ranges::count(outer, kNoAxis, &Link::own) == 0;
  }

  Node like(int id, PrimitiveName primitive, const std::vector<int>& arguments) const {
    const Node& own = graph_[id];
    return {.primitive = &primitive_named(primitive),
            .arguments = arguments,
            .shape = to_.graph[arguments[0]].shape,
            .dtype = own.dtype,
            .discrete = own.discrete,
            .on_grid = own.on_grid,
            .terms = own.terms,
            .fused = own.fused,
            .step = own.step};
  }

  int added(int id, const std::vector<int>& both, bool is_last) {
    Node node = like(id, "add", both);
    node.fused = node.fused || !is_last;
    return add(node, id, is_last ? Role::kTotal : Role::kSubtotal);
  }

  int concatenated(int id, const std::vector<int>& nodes, size_t loop) {
    Node node = like(id, "concat", nodes);
    node.parameter = Slice{region_.links().at(id)[loop].own};
    node.shape[node.slice().axis] = loops_[loop].length;
    return add(node, id, Role::kJoin, loop == 0 ? Tiles::kWhole : task_);
  }

  int computed(int id, const std::vector<Link>& links) {
    Node node = graph_[id];
    for (size_t i = 0; i < node.arguments.size(); ++i) {
      LoopAxes axes;
      for (const Link& link : links) axes.push_back(link.arguments[i]);
      node.arguments[i] = part(node.arguments[i], axes);
    }
    for (size_t loop = 0; loop < links.size(); ++loop) {
      if (links[loop].own != kNoAxis) {
        node.shape[links[loop].own] = tile_[loop].count;
      } else if (region_.sums(id)) {
        node.terms = node.terms / loops_[loop].length * tile_[loop].count;
        node.fused = true;
      }
    }
    if (region_.sums(id)) return add(node, id, Role::kPartial);
    return add(node, id, is_large(id) && !node.is(Family::kView) ? Role::kLarge : Role::kSmall);
  }

  // The present tile of any node. A large one outside the region, such as a mask, is made in tiles
  // too.
  int part(int id, const LoopAxes& axes) {
    if (parts_.contains({id, axes})) return parts_.at({id, axes});
    if (std::ranges::count(axes, kNoAxis) == std::ssize(axes)) return wholes_[id];
    if ((element_count(graph_[id].shape) > largest_whole_ / 2 && from_.roles[id] == Role::kPlain) ||
        graph_[id].is(Family::kView)) {
      if (const auto links = Region::links_to(graph_, id, axes))
        return parts_[{id, axes}] = computed(id, *links);
    }
    int cut = wholes_[id];
    for (size_t loop = 0; loop < axes.size(); ++loop) {
      if (axes[loop] == kNoAxis) continue;
      Node node = like(id, "slice", {cut});
      node.parameter = Slice{axes[loop], tile_[loop].start, 1, tile_[loop].count};
      node.shape[axes[loop]] = node.slice().count;
      cut = add(node, id, Role::kCut);
    }
    return parts_[{id, axes}] = cut;
  }

  const Tiles& from_;
  const Graph& graph_;
  const Region& region_;
  std::vector<Loop> loops_;
  int64_t large_;  // about the size of the seed
  int64_t largest_whole_;
  Tiles to_;
  std::vector<int> wholes_;
  std::vector<bool> is_wanted_;  // whole
  std::set<int> exits_;
  std::vector<Slice> tile_;
  int task_;
  std::map<std::pair<int, LoopAxes>, int> parts_;
};

// The axes along which the most large steps follow the seed, the outermost first.
LoopAxes best_axes(const Tiles& from, const std::vector<int>& order, int seed, int64_t large) {
  const Graph& graph = from.graph;
  LoopAxes best;
  int64_t most = 0;
  for (int axis = 0; axis < std::ssize(graph[seed].shape); ++axis) {
    if (graph[seed].shape[axis] < 2) continue;
    const Region region(from, order, seed, {axis});
    const int64_t count = std::ranges::count_if(region.links(), [&](const auto& entry) {
      const Node& node = graph[entry.first];
      return !node.is(Family::kView) && std::ranges::any_of(node.arguments, [&](int x) {
        return region.holds(x) && element_count(graph[x].shape) > large;
      });
    });
    if (count > most) best.clear();
    most = std::max(most, count);
    if (count == most && count > 0) best.push_back(axis);
  }
  return best;
}

std::optional<Tiles> with_seed_tiled(const Tiles& from, const std::vector<int>& order, int seed,
                                     const TileSizes& sizes) {
  const Graph& graph = from.graph;
  int64_t elements = element_count(graph[seed].shape);
  const int64_t large = elements / 2;
  const LoopAxes good = best_axes(from, order, seed, large);
  if (good.empty()) return std::nullopt;
  const Region first(from, order, seed, {good[0]});
  const bool multiplies = std::ranges::any_of(
      first.links(), [&](const auto& entry) { return graph[entry.first].is("contract"); });
  const int64_t tile =
      std::max(multiplies ? sizes.product_tile : sizes.tile, elements / sizes.most_tiles);
  LoopAxes axes;
  std::vector<Loop> loops;
  for (const int axis : good) {
    const int64_t length = graph[seed].shape[axis];
    const int64_t rest = elements / length;
    const bool is_row = multiplies && axis + 2 >= std::ssize(graph[seed].shape);
    const int64_t step = std::max<int64_t>({1, tile / rest, is_row ? sizes.product_rows : 1});
    if (step >= length) continue;
    axes.push_back(axis);
    loops.push_back({length, step});
    elements = rest * step;
    if (step > 1) break;
  }
  if (axes.empty()) return std::nullopt;
  const Region region(from, order, seed, axes);
  return Tiler(from, region, loops, large, sizes.largest_whole).run(order);
}

}  // namespace

Tiles as_one_tile(const Graph& graph, std::span<const int> roots,
                  const std::map<int, int>& inputs) {
  Tiles tiles{.roots = {roots.begin(), roots.end()}, .is_whole = true};
  tiles.graph.has_step_dtypes = graph.has_step_dtypes;
  const auto add = [&](Node node, int origin) {
    const bool is_step = !node.is(Family::kView) && !node.is(Family::kLeaf);
    tiles.origins.push_back(origin);
    tiles.roles.push_back(is_step ? Role::kLarge : Role::kPlain);
    tiles.tasks.push_back(Tiles::kWhole);
    return tiles.graph.append(std::move(node));
  };
  std::vector<int> computed;
  std::vector<int> read;
  for (int id = 0, last = roots.empty() ? -1 : std::ranges::max(roots); id <= last; ++id) {
    Node node = graph[id];
    for (int& argument : node.arguments) argument = read[argument];
    read.push_back(computed.emplace_back(add(std::move(node), id)));
    if (!inputs.contains(id)) continue;
    read[id] = add({.primitive = &primitive_named("input"),
                    .shape = graph[id].shape,
                    .dtype = graph[id].dtype,
                    .discrete = graph[id].discrete,
                    .on_grid = graph[id].on_grid,
                    .number = static_cast<double>(inputs.at(id))},
                   id);
  }
  // A view of a replaced node is the same result as that node, so it shows the computed one too.
  const std::function<int(int)> result = [&](int id) {
    if (!is_whole_view(graph[id]) || !inputs.contains(behind_whole_views(graph, id)))
      return computed[id];
    Node view = graph[id];
    view.arguments = {result(view.arguments[0])};
    return add(std::move(view), id);
  };
  for (int& root : tiles.roots) root = root < 0 ? root : result(root);
  return tiles;
}

std::optional<Tiles> in_tiles(const Graph& graph, std::span<const int> roots,
                              const TileSizes& sizes, const std::map<int, int>& inputs) {
  constexpr int kMostPasses = 64;
  const auto size_of = [](const Node& node) {
    return node.is(Family::kView) || node.arguments.empty() ? 0 : element_count(node.shape);
  };
  const auto is_small = [&](int id) { return size_of(graph[id]) <= sizes.largest_whole; };
  if (std::ranges::all_of(graph.needed_by(roots), is_small)) return std::nullopt;
  Tiles tiles = as_one_tile(graph, roots, inputs);
  tiles.is_whole = false;
  std::ranges::fill(tiles.roles, Role::kPlain);
  std::map<int, int> tries;  // by origin: one that is needed again and again stays whole
  for (int pass = 0; pass < kMostPasses; ++pass) {
    const std::vector<int> order = tiles.graph.needed_by(tiles.roots);
    const auto size_to_tile = [&](int id) {
      const bool is_open = tiles.roles[id] == Role::kPlain && tries[tiles.origins[id]] < 4;
      return is_open ? size_of(tiles.graph[id]) : 0;
    };
    const int seed = *std::ranges::max_element(order, {}, size_to_tile);
    if (size_to_tile(seed) <= sizes.largest_whole) break;
    std::optional<Tiles> next = with_seed_tiled(tiles, order, seed, sizes);
    tries[tiles.origins[seed]] += next ? 1 : 4;
    if (next) tiles = std::move(*next);
  }
  std::vector<int> parts;
  for (const int root : tiles.roots) {
    if (root < 0) continue;
    for (const TilePart& part : parts_of(tiles, tiles.graph.behind_views(root)))
      parts.push_back(part.node);
  }
  double results = 0;
  for (const int part : parts) {
    if (tiles.roles[part] == Role::kLarge)
      results += static_cast<double>(element_count(tiles.graph[part].shape));
  }
  tiles.peak = tiles.graph.peak_elements(parts) - results;
  if (2 * tiles.peak > graph.peak_elements(roots)) return std::nullopt;
  return tiles;
}

std::vector<TilePart> parts_of(const Tiles& tiles, int id) {
  if (tiles.roles[id] != Role::kJoin) return {{id}};
  std::vector<TilePart> parts;
  Slice place{.axis = tiles.graph[id].slice().axis};
  for (const int argument : tiles.graph[id].arguments) {
    place.start += std::exchange(place.count, tiles.graph[argument].shape[place.axis]);
    for (TilePart& part : parts_of(tiles, argument)) {
      part.place.push_back(place);
      parts.push_back(std::move(part));
    }
  }
  return parts;
}

}  // namespace opcheck
