#include "checker/data/near_ties.h"

#include "checker/data/dataset.h"
#include "ops/graph/derivative.h"
#include "ops/graph/evaluate.h"

namespace opcheck {
namespace {

// The decision on floats that a node is, or of which it is the first places, as a top-k is.
std::optional<int> float_decision_at(const Graph& graph, int id) {
  const int at = graph[id].is("slice") ? graph[id].arguments[0] : id;
  const bool is_one =
      graph[at].is(Family::kDecision) && graph[at].discrete &&
      std::ranges::any_of(graph[at].arguments, [&](int x) { return !graph[x].discrete; });
  return is_one ? std::optional(at) : std::nullopt;
}

// By the decisions that the assumptions read: not zero where one could flip.
std::map<int, Values> flipping_elements(const Program& program, const Arrays& inputs,
                                        const Precision& precision) {
  const Graph& graph = program.graph();
  std::set<int> read;
  for (const int id : graph.needed_by(graph.assumptions)) {
    if (!graph[id].discrete || float_decision_at(graph, id)) continue;
    for (const int argument : graph[id].arguments) {
      if (float_decision_at(graph, argument)) read.insert(argument);
    }
  }
  std::map<int, Values> flips;
  const std::vector<int> roots(read.begin(), read.end());
  const Tiles whole = as_one_tile(graph, roots);
  Sampler(program, 0, whole, roots, inputs, precision, Effort::kThorough)
      .run([&](int id, const Arrays&, std::span<const Run>, const Sampled& y) {
        if (!read.contains(id)) return;
        const int decision = float_decision_at(graph, id).value();
        const Node& node = graph[decision];
        for (const Values& run : y.runs) {
          if (!run) continue;
          const Axes sorted = is_ordering(node) ? axis_bit(node.slice().axis) : 0;
          const Axes cut = id != decision ? axis_bit(graph[id].slice().axis) : 0;
          const Values changed = max_over(map(differs, run, y.exact), sorted | cut);
          Values& known = flips[decision];
          known = known ? map(std::plus(), known, changed.expanded(node.shape))
                        : changed.expanded(node.shape);
        }
      });
  return flips;
}

// By input slot: not zero at the elements that those decisions depend on.
Arrays elements_behind(const Program& program, Arrays inputs, const std::map<int, Values>& flips) {
  Graph graph = program.graph();
  std::vector<std::pair<Expr, Expr>> seeds;
  for (const auto& [decision, marks] : flips) {
    for (const int argument : program.graph()[decision].arguments) {
      if (graph[argument].shape != marks.shape()) continue;
      seeds.emplace_back(Expr{&graph, argument},
                         input(graph, static_cast<int>(inputs.size()), marks.shape(), DType::kF64));
      inputs.push_back(
          map(std::multiplies(), marks, draw({}, marks.shape(), inputs.size(), "marks")));
    }
  }
  std::vector<Expr> slots;
  for (const Slot& slot : program.at_order(0).inputs)
    slots.push_back(slot.present() ? Expr{&graph, slot.node} : constant(graph, kNaN));
  return evaluate(graph, collect(pull_back(seeds, slots), &Expr::id), inputs);
}

}  // namespace

std::optional<Untied> without_near_ties(const Case& c, const Program& program, Device device,
                                        const Arrays& inputs, int round) {
  Dataset fresh(c, program, device, Dataset::kFurtherDraws + round);
  const std::vector<Slot>& slots = program.at_order(0).inputs;
  const Arrays behind = elements_behind(
      program, inputs,
      flipping_elements(program, inputs, fresh.precision(program.at_order(0).outputs[0])));
  std::optional<Untied> best;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (!slots[i].present() || !is_float(slots[i].dtype) || source_of(c, slots[i]).is_kept)
      continue;
    const double share = static_cast<double>(count_if([](double x) { return x != 0; }, behind[i])) /
                         static_cast<double>(behind[i].size());
    if (!(share > 0 && share < (best ? best->share : 1))) continue;
    best = {inputs, slots[i].name, share};
    best->inputs[i] =
        map([](double mark, double old, double other) { return mark != 0 ? other : old; },
            behind[i], inputs[i], fresh.inputs(0)[i]);
  }
  return best;
}

}  // namespace opcheck
