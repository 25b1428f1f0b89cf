#include "checker/budget/tiled.h"

#include <mutex>

#include "checker/budget/tally.h"
#include "checker/run/progress.h"
#include "checker/worker/process.h"
#include "ops/support/text.h"
#include "ops/tensor/storage.h"

namespace opcheck {
namespace {

void put(const Values& values, const Values& whole, const std::vector<Slice>& place) {
  Values part = part_of(whole, place);
  store(values,
        {reinterpret_cast<std::byte*>(part.data()), DType::kF64, part.shape(), part.strides()});
}

// One result, at the node behind its views, as its parts come in.
class Assembly {
 public:
  // `earlier` may be empty.
  Assembly(const Graph& graph, int root, const Expected& earlier) : whole_(earlier) {
    const Shape& shape = graph[behind_whole_views(graph, root)].shape;
    const auto writable = [&](const Values& x) { return before_views(graph, root, x).copy(); };
    if (!earlier.value) {
      whole_ = {.value = Values(shape), .spread = Values(shape)};
      return;
    }
    has_values_ = true;
    whole_.value = before_views(graph, root, earlier.value);
    whole_.spread = writable(earlier.spread);
    if (earlier.lowest) whole_.lowest = writable(earlier.lowest);
    if (earlier.lowest) whole_.highest = writable(earlier.highest);
  }

  // Parts may come in any order, and from several threads.
  void add(size_t number, const Expected& part, const std::vector<Slice>& place) {
    if (!has_values_) put(part.value, whole_.value, place);
    put(part.spread, whole_.spread, place);
    const std::scoped_lock lock(mutex_);
    averages_[number] = part.averages;
    elements_ += part.value.size();
    whole_.samples = std::max(whole_.samples, part.samples);
    whole_.dtype = part.dtype;
    whole_.fp64_share = part.fp64_share;
    whole_.is_exact = part.is_exact;
    if (part.lowest)
      ranges_.emplace_back(Expected{.lowest = part.lowest, .highest = part.highest}, place);
  }

  Expected finish() {
    // Some parts alone say too little of the whole.
    if (elements_ == whole_.value.size()) {
      whole_.averages = {};
      for (const auto& [number, each] : averages_) whole_.averages.join(each);
    }
    if (!ranges_.empty() && !whole_.lowest) {
      whole_.lowest = whole_.value.copy();
      whole_.highest = whole_.value.copy();
    }
    for (const auto& [range, place] : ranges_) {
      put(range.lowest, whole_.lowest, place);
      put(range.highest, whole_.highest, place);
    }
    return whole_;
  }

 private:
  Expected whole_;
  bool has_values_ = false;
  std::mutex mutex_;
  std::map<size_t, Averages> averages_;
  int64_t elements_ = 0;
  std::vector<std::pair<Expected, std::vector<Slice>>> ranges_;
};

}  // namespace

TiledResults::TiledResults(const Program& program, int order, std::vector<int> roots, Tiles tiles)
    : program_(&program), order_(order), roots_(std::move(roots)), tiles_(std::move(tiles)) {
  for (size_t i = 0; i < roots_.size(); ++i) {
    if (roots_[i] < 0) continue;
    for (TilePart& tile : parts_of(tiles_, behind_whole_views(tiles_.graph, tiles_.roots[i])))
      parts_.push_back({i, std::move(tile)});
  }
}

std::optional<TiledResults> TiledResults::of(const Program& program, int order,
                                             std::vector<int> roots) {
  const Graph& graph = program.graph();
  std::optional<Tiles> tiles = in_tiles(graph, roots);
  // These are judged by other nodes than their own.
  const auto is_indirect = [&](int root) {
    return root >= 0 && (ordering_behind(graph, root) || codes_behind(graph, root));
  };
  if (!tiles || std::ranges::any_of(roots, is_indirect)) return std::nullopt;
  return TiledResults(program, order, std::move(roots), std::move(*tiles));
}

Values TiledResults::behind_views(size_t slot, const Values& whole) const {
  const Graph& graph = tiles_.graph;
  const Shape& shape = graph[behind_whole_views(graph, tiles_.roots[slot])].shape;
  return element_count(shape) == whole.size() ? before_views(graph, tiles_.roots[slot], whole)
                                              : Values();
}

void TiledResults::sample(const std::vector<size_t>& chosen, const Arrays& inputs,
                          const Precision& precision, int samples,
                          const std::function<void(size_t, Expected)>& take) const {
  const bool roughly = samples == kRoughly;
  if (roughly) samples = limits::kSamples;
  std::multimap<int, std::pair<size_t, std::optional<Tally>>> tallies;
  std::vector<int> nodes;
  for (const size_t k : chosen) {
    const int node = nodes.emplace_back(parts_[k].tile.node);
    const DType dtype = program_->level(order_).outputs[parts_[k].slot].dtype;
    tallies.emplace(node, std::pair(k, Tally(tiles_.graph[node], dtype, precision, samples,
                                             static_cast<int>(k))));
  }
  const std::vector<int> steps = tiles_.graph.needed_by(nodes);
  Products none;
  Sampler sampler(*program_, order_, roots_, inputs, precision, none);
  sampler.use_tiles(tiles_, nodes);
  if (roughly) {
    sampler.be_rough();
    sampler.fuse();
  }
  sampler.run(samples, [&](int id, const Arrays&, std::span<const Run> runs, const Sampled& y) {
    if (interrupted()) throw Interrupted();
    Progress::report([&] {
      const int64_t within = std::ranges::lower_bound(steps, id) - steps.begin();
      const int64_t done =
          ((runs[0].sample - Run::kRounded) * std::ssize(steps)) + (std::ssize(runs) * within);
      return cat("order ", order_, ", ", 100 * done / (samples + 1) / std::ssize(steps),
                 "% of the ", roughly ? "reference" : "samples");
    });
    for (auto [at, end] = tallies.equal_range(id); at != end; ++at) {
      auto& [k, tally] = at->second;
      tally.value().add(runs, y);
      if (runs.back().sample + 1 == samples) take(k, std::exchange(tally, {}).value().finish());
    }
  });
}

std::vector<std::pair<Precision, std::vector<int>>> by_precision(
    const std::vector<Slot>& slots, const PrecisionOf& precision_of,
    const std::function<bool(size_t)>& is_wanted) {
  std::vector<std::pair<Precision, std::vector<int>>> sets;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (!slots[i].present() || !is_wanted(i)) continue;
    const Precision precision = precision_of(slots[i]);
    auto set =
        std::ranges::find_if(sets, [&](const auto& each) { return each.first == precision; });
    if (set == sets.end()) set = sets.emplace(set, precision, std::vector(slots.size(), -1));
    set->second[i] = slots[i].node;
  }
  return sets;
}

bool is_tiled(const Program& program, int order) {
  return TiledResults::of(program, order, program.level(order).roots()).has_value();
}

bool sample_tiles(const Program& program, int order, const std::vector<int>& roots,
                  const Arrays& inputs, const Precision& precision, int samples,
                  const Arrays& doubts, std::vector<Expected>& results) {
  const std::optional<TiledResults> tiled = TiledResults::of(program, order, roots);
  if (!tiled) return false;
  const Tiles& tiles = tiled->tiles();
  std::map<size_t, Assembly> assemblies;
  Arrays marks(roots.size());
  for (size_t i = 0; i < roots.size(); ++i) {
    if (roots[i] < 0) continue;
    if (results[i].value) marks[i] = tiled->behind_views(i, doubts[i]);
    assemblies.try_emplace(i, tiles.graph, tiles.roots[i], marks[i] ? results[i] : Expected{});
  }
  std::vector<size_t> chosen;
  std::vector<bool> is_rough(roots.size(), samples == kRoughly);
  for (size_t k = 0; k < tiled->parts().size(); ++k) {
    const auto& [i, tile] = tiled->parts()[k];
    if (!marks[i] || largest_size(std::identity(), part_of(marks[i], tile.place)) != 0) {
      chosen.push_back(k);
    } else if (results[i].is_rough) {
      is_rough[i] = true;
    }
  }
  tiled->sample(chosen, inputs, precision, samples, [&](size_t k, const Expected& part) {
    assemblies.at(tiled->parts()[k].slot).add(k, part, tiled->parts()[k].tile.place);
  });
  for (auto& [i, assembly] : assemblies) {
    results[i] = assembly.finish();
    results[i].is_rough = is_rough[i];
    results[i].is_tiled = true;
    move_to(tiles.graph, tiles.roots[i], results[i]);
  }
  return true;
}

std::vector<Expected> refined(const Program& program, int order, const Arrays& inputs,
                              const PrecisionOf& precision_of, int samples, const Arrays& doubts,
                              std::vector<Expected> results) {
  const std::vector<Slot>& slots = program.level(order).outputs;
  const auto is_in_doubt = [&](size_t i) { return static_cast<bool>(doubts[i]); };
  for (const auto& [precision, roots] : by_precision(slots, precision_of, is_in_doubt)) {
    if (sample_tiles(program, order, roots, inputs, precision, samples, doubts, results)) continue;
    // These results alone hold no large step.
    const std::vector<Expected> all = reference(program, order, inputs, precision_of, samples);
    for (size_t i = 0; i < slots.size(); ++i) {
      if (roots[i] >= 0) results[i] = all[i];
    }
  }
  return results;
}

}  // namespace opcheck
