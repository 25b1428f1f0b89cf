// An op's maths, as a graph of primitives over tensors of known shapes and types.
//
// Nodes are numbered in the order of their making, so a node's arguments come before it, and equal
// nodes are made once. Every kink hangs on a *decision*: a node that is constant between kinks. So
// there is one place to ask whether rounding could flip a decision, and finite differences can stay
// on one side of every kink by holding decisions still.
#pragma once

#include <deque>
#include <map>
#include <span>
#include <variant>
#include <vector>

#include "ops/graph/primitive.h"
#include "ops/tensor/convolution.h"

namespace opcheck {

struct Node {
  const Primitive* primitive = nullptr;
  std::vector<int> arguments;

  // The primitive's type rule fills these in.
  Shape shape;
  DType dtype = DType::kF64;
  bool discrete = false;  // holds whole numbers, also if it is a float: exact, and with no gradient
  // It holds whole numbers or performed roundings, so it errs by whole steps or not at all.
  bool on_grid = false;
  int64_t terms = 0;  // of a sum that a kernel may still be adding to

  // What the primitive is told beside its arguments: a number, and one value of another kind.
  double number = 0;
  std::variant<std::monostate, Axes, Slice, Shape, Contraction, Convolution,
               std::shared_ptr<const Values>, std::string>
      parameter;
  bool fused = false;  // part of the step that uses it, so that no kernel has to store it

  int step = -1;  // among the graph's named steps; no part of what makes two nodes equal

  // Each of these throws if the primitive takes another kind of parameter.
  Axes axes() const { return std::get<Axes>(parameter); }
  const Slice& slice() const { return std::get<Slice>(parameter); }
  const Shape& order() const { return std::get<Shape>(parameter); }
  const Contraction& contraction() const { return std::get<Contraction>(parameter); }
  const Convolution& convolution() const { return std::get<Convolution>(parameter); }
  const Values& table() const { return *std::get<std::shared_ptr<const Values>>(parameter); }
  const std::string& label() const { return std::get<std::string>(parameter); }

  bool is(PrimitiveName name) const { return primitive->name == name; }
  bool is_any(std::initializer_list<PrimitiveName> names) const {
    return std::ranges::count(names, primitive->name) > 0;
  }
  bool is(Family family) const { return primitive->family == family; }
  bool is_move() const { return is(Family::kView) || is(Family::kCopy); }
  // Whether it adds along whole axes of its first argument.
  bool adds_along_axes() const { return is_any({"sum", "contract"}); }
  Axes summed_axes() const { return is("sum") ? axes() : contraction().summed(); }
  Domain domain() const {
    return primitive->domain != nullptr ? primitive->domain(*this) : Domain{};
  }
  bool is_addition() const {
    return is(Family::kArithmetic) && primitive->degree == Degree::kLinear && !discrete;
  }
  // Whether each element is computed from many.
  bool mixes() const { return is(Family::kSum) || is(Family::kTransform); }
  // Whether a kernel computes a new number here, and stores it.
  bool rounds() const { return !on_grid && !fused && (is(Family::kArithmetic) || mixes()); }
};

inline bool is_ordering(const Node& node) { return node.is_any({"argsort", "stable_argsort"}); }

// A backward rule that takes the place of a derivative. Its "custom_gradient" node lists in
// `order()` the nodes that the rule gives a gradient to.
struct GradientRule {
  int cotangent = -1;          // stands for the cotangent of the "custom_gradient" node
  std::vector<int> gradients;  // computed from that, one for each node in the list
};

// By the number of each choice.
using Choices = std::map<int64_t, Values>;

class Graph {
 public:
  // Applies the node's type rule, and returns its number.
  int add(Node node);
  // Takes the node as it is: no rule is applied, and no equal one looked for.
  int append(Node node) {
    nodes_.push_back(std::move(node));
    return size() - 1;
  }
  const Node& operator[](int id) const { return nodes_[id]; }
  int size() const { return static_cast<int>(nodes_.size()); }

  // The node whose elements this one only repeats, rearranges or picks from.
  int behind_views(int id) const;
  // The number that fills a node, if it is a broadcast constant.
  std::optional<double> constant_at(int id) const;

  // The nodes that `roots` need, arguments first. Negative roots stand for absent tensors.
  std::vector<int> needed_by(std::span<const int> roots) const;
  // By node, whether it is an argument of one of those.
  std::vector<bool> used_by(std::span<const int> roots) const;
  // The most elements that `traverse` holds at one time, inputs aside.
  double peak_elements(std::span<const int> roots) const;

  // Whether each step may be rounded to its own dtype, and no further. Gradients then take the
  // dtypes of their values, as they do in the frameworks.
  bool has_step_dtypes = false;
  // The graph was written for data on which these are all true, and holds for no other.
  std::vector<int> assumptions;
  std::map<double, GradientRule> gradient_rules;  // by the `number` of a "custom_gradient" node
  // Results of `vjp`. They are derived from a standard form, and must keep their own.
  std::vector<int> derivatives;
  Choices chosen;  // in place of the placeholders of choices.h
  int64_t unnumbered_choices = 0;

  const std::vector<std::string>& step_names() const { return step_names_; }

 private:
  friend class NamedStep;
  struct Before {
    bool operator()(const Node& a, const Node& b) const;
  };
  std::deque<Node> nodes_;  // References stay valid as it grows.
  std::map<Node, int, Before> known_;
  std::vector<std::string> step_names_;
  std::map<std::string, int> step_numbers_;
  int step_ = -1;
};

// Whether the node only shows all of its argument's elements in another order, or repeats them.
inline bool is_whole_view(const Node& node) { return node.is(Family::kView) && !node.is("slice"); }

inline int behind_whole_views(const Graph& graph, int id) {
  while (is_whole_view(graph[id])) id = graph[id].arguments[0];
  return id;
}

// While it lives, new nodes belong to this step, which `precision` can name. The outermost holds.
class NamedStep {
 public:
  NamedStep(Graph& graph, int step);
  NamedStep(Graph& graph, const std::string& name);
  NamedStep(const NamedStep&) = delete;
  NamedStep& operator=(const NamedStep&) = delete;
  ~NamedStep() { graph_.step_ = before_; }

 private:
  Graph& graph_;
  int before_;
};

// Computes `step(id, arguments)` for each node that `roots` need, and drops each result after its
// last use. An absent root gives Result{}.
template <class Result, class Step>
std::vector<Result> traverse(const Graph& graph, std::span<const int> roots, const Step& step) {
  const std::vector<int> order = graph.needed_by(roots);
  std::vector<int> uses(graph.size());
  for (const int id : order) {
    for (const int argument : graph[id].arguments) ++uses[argument];
  }
  for (const int root : roots) {
    if (root >= 0) ++uses[root];
  }
  std::vector<Result> results(graph.size());
  for (const int id : order) {
    std::vector<Result> arguments = collect(graph[id].arguments, [&](int x) {
      return --uses[x] == 0 ? std::move(results[x]) : results[x];
    });
    results[id] = step(id, arguments);
  }
  return collect(roots, [&](int root) { return root >= 0 ? results[root] : Result{}; });
}

}  // namespace opcheck
