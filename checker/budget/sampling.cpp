// Runs the sampler for some tiles of an expectation, and sums up what it sees.
#include "checker/budget/expectation.h"
#include "checker/budget/tally.h"
#include "checker/support/deadline.h"
#include "checker/support/process.h"
#include "checker/support/progress.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

// Not zero where the result would change if its decisions went the other way. None if nowhere.
Values changed(const Values& other, const Expected& expected) {
  const auto moves = [noise = limits::kElement * expected.fp64_share](double o, double v,
                                                                      double s) {
    return is_finite(v) && !(std::abs(o - v) <= noise * s);
  };
  const Values marks = other ? map(moves, other, expected.value, expected.rms_error) : Values();
  return marks && largest_size(std::identity(), marks) > 0 ? marks : Values();
}

// The tally of one tile. Places in a sorted order, and packed codes, are compared by way of the
// keys or the codes behind them, so these get a tally too.
class TileTally {
 public:
  TileTally(const Graph& graph, int root, const TilePart& part, DType dtype,
            const Precision& precision, Effort effort, int number)
      : graph_(graph),
        root_(root),
        part_(part),
        own_(graph[part.node], dtype, precision, effort, number) {
    const std::optional<int> ordering = ordering_behind(graph, root);
    is_ordering_ = ordering.has_value();
    source_ = ordering ? graph[*ordering].arguments[0] : codes_behind(graph, root).value_or(-1);
    if (source_ >= 0)
      behind_.emplace(graph[source_], ordering ? DType::kI64 : DType::kF64, precision, effort);
  }

  std::vector<int> nodes() const {
    return behind_ ? std::vector{part_.node, behind_whole_views(graph_, source_)}
                   : std::vector{part_.node};
  }
  void add(int id, std::span<const Run> runs, const Sampled& y) {
    (id == part_.node ? own_ : behind_.value()).add(runs, y);
  }

  // `across` is its value on the other side of its kinks, if it has one.
  Expected finish(const Values& across = {}) {
    Expected expected = own_.finish();
    expected.near_kink = changed(across, expected);
    if (part_.place.empty()) move_to(graph_, root_, expected);
    if (!behind_) return expected;
    Expected source = behind_->finish();
    move_to(graph_, source_, source);
    if (!is_ordering_) {
      expected.packing = std::make_shared<const Packing>(graph_, root_, source.value, source.lowest,
                                                         source.highest);
    } else if (!source.lowest) {  // Whole numbers that may flip have their range, and no RMS error.
      expected.ranking =
          std::make_shared<const Ranking>(graph_, root_, source.value, source.rms_error);
    }
    return expected;
  }

 private:
  const Graph& graph_;
  int root_;
  const TilePart& part_;
  Tally own_;
  bool is_ordering_ = false;
  int source_ = -1;
  std::optional<Tally> behind_;
};

}  // namespace

// The chosen tiles are all of one group.
void Expectation::sample(const std::vector<size_t>& chosen, Effort effort,
                         const std::function<void(size_t, Expected)>& take) const {
  const Group& group = groups_[tiles_[chosen[0]].group];
  const Tiles& tiles = group.tiles;
  std::vector<std::unique_ptr<TileTally>> tallies;
  std::multimap<int, size_t> watchers;  // by node
  std::vector<int> nodes;
  for (const size_t k : chosen) {
    const Tile& tile = tiles_[k];
    tallies.push_back(std::make_unique<TileTally>(tiles.graph, tiles.roots[tile.result], tile.part,
                                                  slots_[tile.result].dtype, group.precision,
                                                  effort, tiles.is_whole ? 0 : k));
    for (const int id : tallies.back()->nodes()) watchers.emplace(id, nodes.size());
    nodes.push_back(tile.part.node);
  }
  const std::vector<int> steps = tiles.graph.needed_by(nodes);
  const int samples = sample_count(effort);
  Sampler sampler(*program_, order_, tiles, nodes, inputs_, group.precision, effort);
  sampler.run([&](int id, const Arrays&, std::span<const Run> runs, const Sampled& y) {
    if (interrupted()) throw Interrupted();
    Deadline::check();
    Progress::report([&] {
      const int64_t within = std::ranges::lower_bound(steps, id) - steps.begin();
      const int64_t done =
          ((runs[0].sample - Run::kRounded) * std::ssize(steps)) + (std::ssize(runs) * within);
      return cat("order ", order_, ", ", 100 * done / (samples + 1) / std::ssize(steps),
                 "% of the ", effort == Effort::kRough ? "reference" : "samples");
    });
    for (auto [at, end] = watchers.equal_range(id); at != end; ++at) {
      std::unique_ptr<TileTally>& tally = tallies[at->second];
      tally->add(id, runs, y);
      // One tile of many is handed over at once, so that they need not all be held.
      if (!tiles.is_whole && runs.back().sample + 1 == samples)
        take(chosen[at->second], std::exchange(tally, nullptr)->finish());
    }
  });
  const Arrays across = sampler.across_kinks();
  for (size_t i = 0; i < tallies.size() && tiles.is_whole; ++i)
    take(chosen[i],
         std::exchange(tallies[i], nullptr)->finish(across.empty() ? Values() : across[i]));
}

}  // namespace opcheck
