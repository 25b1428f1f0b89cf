#include "ops/graph/fusion.h"

#include <set>

namespace opcheck {
namespace {

// A chain keeps its arguments until its last step, so it may wait for only so many large ones.
constexpr int64_t kMostAwaited = 4;
constexpr size_t kLongestChain = 64;

bool is_element_wise(const Graph& graph, const Node& node) {
  const bool decides_alone = node.is(Family::kDecision) && node.axes == 0 && !is_ordering(node);
  return (node.is(Family::kArithmetic) || node.is(Family::kSelection) || node.is(Family::kAlias) ||
          decides_alone) &&
         !node.is("bitcast") && node.primitive->validate == nullptr &&
         std::ranges::all_of(node.arguments, [&](int x) { return graph[x].shape == node.shape; });
}

// A chain as it grows from its last step.
struct Chain {
  std::vector<int> steps;
  std::set<int> awaited;

  bool add(const Graph& graph, int id) {
    std::set<int> then = awaited;
    then.erase(id);
    for (const int x : graph[id].arguments) {
      const Node& source = graph[graph.behind_views(x)];
      if (!source.is(Family::kLeaf) && element_count(source.shape) >= element_count(graph[x].shape))
        then.insert(x);
    }
    if (!steps.empty() && (std::ssize(then) > kMostAwaited || steps.size() == kLongestChain))
      return false;
    steps.push_back(id);
    awaited = std::move(then);
    return true;
  }
};

// Cuts a shape into runs of elements in row-major order, each of which is a view.
class Blocks {
 public:
  Blocks(const Shape& shape, int64_t most) : shape_(shape) {
    while (extent(shape, ~(axis_bit(axis_ + 1) - 1)) > most) ++axis_;
    inner_ = extent(shape, ~(axis_bit(axis_ + 1) - 1));
    across_ = (shape[axis_] + (most / inner_) - 1) / (most / inner_);
  }

  int64_t count() const { return extent(shape_, axis_bit(axis_) - 1) * across_; }
  // The row-major position at which it starts.
  int64_t start(int64_t block) const {
    return ((block / across_ * shape_[axis_]) + (block % across_ * shape_[axis_] / across_)) *
           inner_;
  }
  std::vector<Slice> place(int64_t block) const {
    const Shape first = coordinates(start(block), shape_);
    std::vector<Slice> slices{{axis_, first[axis_], 1, (start(block + 1) - start(block)) / inner_}};
    for (int64_t axis = 0; axis < axis_; ++axis) {
      if (shape_[axis] > 1) slices.push_back({axis, first[axis], 1, 1});
    }
    return slices;
  }

 private:
  Shape shape_;
  int64_t axis_ = 0;  // it is cut into `across_` pieces, and those before it into single elements
  int64_t across_ = 1;
  int64_t inner_ = 1;
};

// One step of a chain. Each argument is an array, or else comes from an earlier step.
struct Stage {
  const Node* node = nullptr;
  Arrays given;
  std::vector<size_t> sources;
  std::vector<size_t> last_read;  // the stages that no later one needs
};

Values block_of(const std::vector<Stage>& stages, const std::vector<Slice>& place,
                const Fusion::Step& step) {
  Arrays results;
  for (const Stage& stage : stages) {
    Arrays x;
    for (size_t i = 0; i < stage.given.size(); ++i)
      x.push_back(stage.given[i] ? part_of(stage.given[i], place) : results[stage.sources[i]]);
    results.push_back(step(*stage.node, x));
    for (const size_t done : stage.last_read) results[done] = {};
  }
  return results.back();
}

Values by_blocks(const std::vector<Stage>& stages, int64_t most, const Fusion::Step& step) {
  Values result(stages.back().node->shape);
  const Blocks blocks(result.shape(), most);
  parallel_for(blocks.count(), detail::kThreadGrain / most, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const Values block = block_of(stages, blocks.place(i), step);
      double* to = result.data() + blocks.start(i);
      if (const double* from = block.read(0, block.size(), to); from != to)
        std::copy_n(from, block.size(), to);
    }
  });
  return result;
}

}  // namespace

Fusion::Fusion(const Graph& graph, std::span<const int> roots,
               const std::function<bool(int)>& may_fuse, const FusionSizes& sizes)
    : graph_(&graph), block_(sizes.block) {
  constexpr int kUnused = -1;
  constexpr int kShown = -2;
  // By node: the one chain that all its users are in, under that chain's last step.
  std::vector<int> readers(graph.size(), kUnused);
  for (const int root : roots) {
    if (root >= 0) readers[root] = kShown;
  }
  std::map<int, Chain> chains;
  for (int id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (readers[id] == kUnused) continue;
    int last = kShown;
    if (!node.shape.empty() && element_count(node.shape) >= sizes.least &&
        is_element_wise(graph, node) && may_fuse(id)) {
      if (readers[id] >= 0 && chains.at(readers[id]).add(graph, id)) {
        last = readers[id];
      } else if (!node.is(Family::kAlias) && chains[id].add(graph, id)) {
        last = id;
      }
    }
    for (const int x : node.arguments)
      readers[x] = readers[x] == kUnused || readers[x] == last ? last : kShown;
  }
  const auto computes = [&](int id) { return !graph[id].is(Family::kAlias); };
  for (const auto& [last, chain] : chains) {
    if (std::ranges::count_if(chain.steps, computes) < 2) continue;
    for (const int id : chain.steps) members_[id];
    members_[last].chain.assign(chain.steps.rbegin(), chain.steps.rend());
  }
}

Values Fusion::take(int id, const Arrays& x, const Step& step) {
  std::vector<int> chain = members_.at(id).chain;
  // A step that only repeats a few values is quicker done once than in each block.
  Axes repeated = ~Axes{0};
  for (const Values& each : x) repeated &= each.repeated_axes();
  if (repeated != 0) return step((*graph_)[id], x);
  members_.at(id).arguments = x;
  if (chain.empty()) return {};
  std::erase_if(chain, [&](int each) { return members_.at(each).arguments.empty(); });
  std::vector<Stage> stages(chain.size());
  std::vector<bool> is_read(chain.size());
  for (size_t i = chain.size(); i-- > 0;) {
    Stage& stage =
        stages[i] = {&(*graph_)[chain[i]], std::exchange(members_.at(chain[i]).arguments, {})};
    for (const int argument : stage.node->arguments) {
      const size_t source = std::ranges::find(chain, argument) - chain.begin();
      stage.sources.push_back(source);
      if (source == chain.size() || is_read[source]) continue;
      is_read[source] = true;
      stage.last_read.push_back(source);
    }
  }
  return by_blocks(stages, block_, step);
}

}  // namespace opcheck
