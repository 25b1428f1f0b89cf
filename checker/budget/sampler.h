// Runs a graph several times, each time with other rounding errors.
//
// A primitive says only what error it adds itself. No rule passes errors on: each run is a plain
// evaluation, so it carries every correlation of fan-out, broadcasts and cancellation.
#pragma once

#include <functional>

#include "checker/budget/noise.h"
#include "ops/graph/fusion.h"
#include "ops/graph/quantisation.h"
#include "ops/graph/tiles.h"
#include "ops/library/program.h"

namespace opcheck {

// The values of matrix products on one set of inputs, by node, kept while they take little memory.
class Products {
 public:
  // As the graph's `value_of`.
  Values value_of(const Graph& graph, int id, const Arrays& arguments, const Arrays& inputs);
  // From now on the node has this value, without any error.
  void pin(int id, const Values& value) { pins_[id] = value; }
  bool is_pinned(int id) const { return pins_.contains(id); }
  bool has_pins() const { return !pins_.empty(); }
  Values find(int id) const { return kept_.contains(id) ? kept_.at(id) : Values(); }

 private:
  std::map<int, Values> kept_;
  std::map<int, Values> pins_;
  int64_t elements_ = 0;
};

// One node in some runs.
struct Sampled {
  Values exact;
  Arrays runs;               // no array where it is exact
  OwnError error;            // not yet in `runs`
  bool is_large = false;     // a tile of a large step
  bool is_carried = false;   // its one run strays in one direction, and so says nothing of averages
  double unit = 0;           // a kernel's value already fits a format with this unit roundoff
  bool given = true;         // no step has rounded it
  bool was_rounded = false;  // it has errors beside those of decisions that tipped
};

// The rounding that storing `x` in `format` adds, if any.
std::optional<Format> rounding_to(const Format& format, const Sampled& x);

// How many runs go through a graph together, if one of them holds this many elements at a time.
int runs_at_once(double peak_elements);

class Sampler {
 public:
  // Sees each node that is no view, with its arguments' exact values, before it gets its own error.
  using Observer =
      std::function<void(int id, const Arrays& arguments, std::span<const Run>, const Sampled&)>;

  Sampler(const Program& program, int order, std::vector<int> roots, const Arrays& inputs,
          const Precision& precision, Products& products);

  // From now on it goes through these tiles of its graph, to `parts`, and the observer sees their
  // nodes, from several threads at a time.
  void use_tiles(const Tiles& tiles, std::vector<int> parts);
  // After that: large steps have no samples, and without tiles every step counts as large. All
  // spreads come out too small, at about the cost of the exact values.
  void be_rough();
  // After that: steps that add no error may be fused, and the observer sees no value of those.
  void fuse();

  // The run that really rounds, and that many samples. The observer sees some of them at a time.
  void run(int samples, const Observer& observe);

  // After `run`: the roots' values if each decision that a sample could tip had gone the other way,
  // with a jump at each such kink. Nothing if there was none.
  Arrays across_kinks() const;

 private:
  using Shared = std::shared_ptr<const Sampled>;
  static constexpr size_t kCarried = 1;  // among the runs of a rough pass: the first sample

  Precision precision_at(const Node& node) const {
    return (original_.typed ? precision_.of_step(node.dtype) : precision_).of_named_step(node.step);
  }
  bool holds_no_runs() const;
  Sampled step(int id, const std::vector<Shared>& arguments, std::span<const Run> runs,
               const Observer& observe);
  Values exact_value(int id, const Arrays& x);
  Sampled evaluated(int id, const std::vector<Shared>& arguments, const Arrays& x,
                    std::span<const Run> runs);
  Values decided(int id, const Arrays& x, const Values& margin, const Values& answer,
                 const Values& tipped, Run run);
  void add_own_error(int id, const std::vector<Shared>& arguments, const Arrays& x,
                     Sampled& y) const;

  const Graph& graph() const { return tiles_ != nullptr ? tiles_->graph : original_; }
  int origin(int id) const { return tiles_ != nullptr ? tiles_->origins[id] : id; }
  Tiles::Role role(int id) const {
    if (tiles_ != nullptr) return tiles_->roles[id];
    const bool is_step = !original_[id].is(Family::kView) && !original_[id].is(Family::kLeaf);
    return roughly_ && is_step ? Tiles::Role::kLarge : Tiles::Role::kPlain;
  }
  // In an alike sample, the tiles of one step share their errors.
  int source(int id, Run run) const { return run.is_apart() ? id : origin(id); }
  OwnError own_error(int id, const std::vector<Shared>& arguments, const Arrays& x, const Values& y,
                     const Precision& precision) const;
  bool is_skipped(int id) const;
  void carry_one_run(int id, const std::vector<Shared>& arguments, const Arrays& x,
                     Sampled& y) const;

  const Graph& original_;
  const Tiles* tiles_ = nullptr;
  bool roughly_ = false;
  Fusion fusion_;
  // By node of graph().
  std::vector<bool> is_used_;
  std::vector<bool> leads_out_;  // it is large, and reaches a large result element by element
  std::vector<int> roots_;
  const Arrays& inputs_;
  const Precision& precision_;
  Products& products_;
  Quantisation quantisation_;
  // These are by node of the original graph.
  std::vector<int> uses_;         // behind views
  std::vector<bool> pinned_;      // all its uses see one value
  std::map<int, Format> saved_;   // what order 0 stored, which derivatives may read
  std::map<int, Values> doubts_;  // the other answers of decisions
};

}  // namespace opcheck
