// An op's maths, as a graph of primitives over tensors of known shapes.
//
// Nodes are numbered in the order of their making, so a node's arguments come before it, and equal
// nodes are made once. Everything with a kink is a `kWhere` or a product over a *decision*: a node
// that is constant between kinks. So there is one place to ask whether rounding could tip a
// decision, and finite differences can stay on one side of every kink by holding decisions still.
#pragma once

#include <deque>
#include <map>
#include <span>
#include <vector>

#include "ops/tensor/algebra.h"
#include "ops/tensor/dtype.h"

namespace opcheck {

enum class Primitive : uint8_t {
  kInput,     // `number` is its slot
  kConstant,  // a scalar
  kIota,      // 0, 1, 2, ...

  // Functions of one element.
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kSin,
  kCos,
  kErf,
  kTanh,
  kSigmoid,
  kSoftplus,
  kPower,  // to the constant `number`
  // Parts of derivatives that kernels form by cancellation, so they have error rules of their own.
  kTanhSlope,     // 1 - tanh^2
  kSigmoidSlope,  // y (1 - y)
  kTanhFactor,    // tanh, good only to an absolute error

  // Arithmetic, on operands of one shape.
  kNegate,
  kAdd,
  kMultiply,
  kChain,  // a * b, but 0 wherever a is 0: a branch not taken passes on no NaN
  kDivide,
  kWhere,
  kCast,  // the same number, with the rounding of `dtype` allowed

  // Decisions, giving 0 or 1.
  kLess,
  kLessEqual,
  kEqual,
  kBelow,  // a < b or b is NaN, for a function that is continuous at a = b: a tie may go either way
  kFloor,  // gives an integer
  kLargest,  // 1 / n at the n largest elements along `axes`

  kStopGradient,
  kShift,  // the maximum along `axes`, for a caller whose result does not depend on it

  // The first argument's value, differentiated in closed form with respect to the second.
  kSoftmax,
  kLogSoftmax,

  // Moving elements.
  kExpand,  // at the same rank
  kReshape,
  kPermute,
  kSlice,
  kScatter,  // the reverse of a slice: zeros elsewhere
  kConcat,   // along `slice.axis`

  // Many to one. Reductions keep their axes, at size 1.
  kSum,
  kMax,  // the second argument is the first's kLargest
  kContract,
};

constexpr bool is_function(Primitive p) {
  return p >= Primitive::kExp && p <= Primitive::kTanhFactor;
}
constexpr bool is_decision(Primitive p) {
  return p >= Primitive::kLess && p <= Primitive::kLargest;
}
constexpr bool is_move(Primitive p) { return p >= Primitive::kExpand && p <= Primitive::kConcat; }
// A move that makes no array of its own.
constexpr bool is_view(Primitive p) { return p >= Primitive::kExpand && p <= Primitive::kSlice; }
constexpr bool is_alias(Primitive p) {
  return p == Primitive::kStopGradient || p == Primitive::kSoftmax || p == Primitive::kLogSoftmax;
}

struct Node {
  Primitive primitive = Primitive::kConstant;
  std::vector<int> arguments;
  Shape shape;
  bool discrete = false;  // an integer or a boolean: exact, and without a gradient
  bool fused = false;     // part of the step that uses it, so that no kernel stores it
  double number = 0;
  DType dtype = DType::kF64;  // of kInput and kCast
  Axes axes = 0;
  Shape order;  // of kPermute
  Slice slice;
  Contraction contraction;
};

// Whether a kernel computes a new number here, which it then has to round.
inline bool rounds(const Node& node) {
  using enum Primitive;
  const Primitive p = node.primitive;
  return !node.discrete && !node.fused &&
         (is_function(p) || (p >= kAdd && p <= kDivide) || p == kSum || p == kContract ||
          p == kLargest);
}

class Graph {
 public:
  // Returns the node's number.
  int add(Node node);
  const Node& operator[](int id) const { return nodes_[id]; }
  int size() const { return static_cast<int>(nodes_.size()); }

  // The node whose elements this one only repeats, rearranges or picks from.
  int behind_views(int id) const;
  // The number that fills a node, if it is a broadcast constant.
  std::optional<double> constant_at(int id) const;

  // The nodes that `roots` need, arguments first. Negative roots stand for absent tensors.
  std::vector<int> needed_by(std::span<const int> roots) const;

 private:
  struct Before {
    bool operator()(const Node& a, const Node& b) const;
  };
  std::deque<Node> nodes_;  // References stay valid as it grows.
  std::map<Node, int, Before> known_;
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
    std::vector<Result> arguments;
    for (const int argument : graph[id].arguments) {
      arguments.push_back(--uses[argument] == 0 ? std::move(results[argument]) : results[argument]);
    }
    results[id] = step(id, arguments);
  }
  std::vector<Result> wanted;
  for (const int root : roots) wanted.push_back(root >= 0 ? results[root] : Result{});
  return wanted;
}

}  // namespace opcheck
