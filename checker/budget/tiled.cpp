#include "checker/budget/tiled.h"

#include "checker/budget/tally.h"
#include "checker/worker/process.h"
#include "ops/tensor/storage.h"

namespace opcheck {
namespace {

std::optional<Tiles> tiles_of(const Graph& graph, const std::vector<int>& roots) {
  // These are judged by other nodes than their own.
  const auto is_indirect = [&](int root) {
    return root >= 0 && (ordering_behind(graph, root) || codes_behind(graph, root));
  };
  return std::ranges::any_of(roots, is_indirect) ? std::nullopt : in_tiles(graph, roots);
}

Values part_of(Values whole, const std::vector<Slice>& place) {
  for (const Slice& slice : place) whole = whole.sliced(slice);
  return whole;
}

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

  void add(Expected part, const std::vector<Slice>& place) {
    if (!has_values_) put(part.value, whole_.value, place);
    put(part.spread, whole_.spread, place);
    whole_.drift_deviation = std::max(whole_.drift_deviation, part.drift_deviation);
    whole_.square_deviation = std::max(whole_.square_deviation, part.square_deviation);
    whole_.samples = std::max(whole_.samples, part.samples);
    whole_.dtype = part.dtype;
    whole_.fp64_share = part.fp64_share;
    whole_.is_exact = part.is_exact;
    if (part.lowest)
      ranges_.emplace_back(Expected{.lowest = part.lowest, .highest = part.highest}, place);
  }

  Expected finish() {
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
  std::vector<std::pair<Expected, std::vector<Slice>>> ranges_;
};

}  // namespace

bool is_tiled(const Program& program, int order) {
  return tiles_of(program.graph(), program.level(order).roots()).has_value();
}

bool sample_tiles(const Program& program, int order, const std::vector<int>& roots,
                  const Arrays& inputs, const Precision& precision, int samples,
                  const Arrays& doubts, std::vector<Expected>& results) {
  const std::optional<Tiles> tiles = tiles_of(program.graph(), roots);
  if (!tiles) return false;
  const bool roughly = samples == kRoughly;
  if (roughly) samples = limits::kSamples;
  const Graph& graph = tiles->graph;
  struct Wanted {
    size_t slot;
    std::vector<Slice> place;
    std::optional<Tally> tally;
  };
  std::map<size_t, Assembly> assemblies;
  std::multimap<int, Wanted> wanted;
  std::vector<int> parts;
  for (size_t i = 0; i < roots.size(); ++i) {
    if (roots[i] < 0) continue;
    const int root = tiles->roots[i];
    const int behind = behind_whole_views(graph, root);
    Values marks = results[i].value ? before_views(graph, root, doubts[i]) : Values();
    if (marks && marks.shape() != graph[behind].shape) marks = {};
    assemblies.try_emplace(i, graph, root, marks ? results[i] : Expected{});
    bool takes_all = true;
    for (const TilePart& part : parts_of(*tiles, behind)) {
      if (marks && largest_size(std::identity(), part_of(marks, part.place)) == 0) {
        takes_all = false;
        continue;
      }
      const DType dtype = program.level(order).outputs[i].dtype;
      wanted.emplace(part.node,
                     Wanted{i, part.place, Tally(graph[part.node], dtype, precision, samples)});
      parts.push_back(part.node);
    }
    results[i] = {.is_rough = roughly || (results[i].is_rough && !takes_all)};
  }
  Products none;
  Sampler sampler(program, order, roots, inputs, precision, none);
  sampler.use_tiles(*tiles, parts, roughly);
  sampler.run(samples, [&](int id, const Arrays&, std::span<const Run> runs, const Sampled& y) {
    if (interrupted()) throw Interrupted();
    for (auto [at, end] = wanted.equal_range(id); at != end; ++at) {
      auto& [slot, place, tally] = at->second;
      if (!tally) continue;
      tally->add(runs, y);
      if (runs.back().sample + 1 < samples) continue;
      assemblies.at(slot).add(tally->finish(), place);
      tally.reset();
    }
  });
  for (auto& [i, assembly] : assemblies) {
    const bool is_rough = results[i].is_rough;
    results[i] = assembly.finish();
    results[i].is_rough = is_rough;
    results[i].is_tiled = true;
    move_to(graph, tiles->roots[i], results[i]);
  }
  return true;
}

std::vector<Expected> refined(const Program& program, int order, const Arrays& inputs,
                              const PrecisionOf& precision_of, int samples, const Arrays& doubts,
                              std::vector<Expected> results) {
  const std::vector<Slot>& slots = program.level(order).outputs;
  std::vector<bool> is_done(slots.size());
  for (size_t first = 0; first < slots.size(); ++first) {
    if (!doubts[first] || is_done[first]) continue;
    const Precision precision = precision_of(slots[first]);
    std::vector<int> roots(slots.size(), -1);
    for (size_t i = first; i < slots.size(); ++i) {
      if (!doubts[i] || precision_of(slots[i]) != precision) continue;
      roots[i] = slots[i].node;
      is_done[i] = true;
    }
    if (sample_tiles(program, order, roots, inputs, precision, samples, doubts, results)) continue;
    // These results alone hold no large step.
    const std::vector<Expected> all = reference(program, order, inputs, precision_of, samples);
    for (size_t i = first; i < slots.size(); ++i) {
      if (roots[i] >= 0) results[i] = all[i];
    }
  }
  return results;
}

}  // namespace opcheck
