// All that a primitive is stands in one record. The records are in ops/primitives.
#pragma once

#include <concepts>
#include <span>

#include "ops/graph/precision.h"
#include "ops/graph/primitive_name.h"
#include "ops/tensor/algebra.h"
#include "ops/tensor/scalar.h"

namespace opcheck {

struct Expr;
class Graph;
struct Node;
struct Terms;
namespace cuda {
struct Context;
class DeviceArray;
}  // namespace cuda

using Arrays = std::vector<Values>;

enum class Family : uint8_t {
  kLeaf,        // has no arguments
  kArithmetic,  // computes each element from the same element of its arguments
  kSelection,   // the same, but only picks an argument or turns its sign
  kDecision,    // constant between kinks
  kAlias,       // has the value of its first argument
  kView,        // rearranges, without an array of its own
  kCopy,        // rearranges into a new array
  kSum,         // adds many terms
  kExtremum,    // picks one of many
  kTransform,   // mixes whole lines or matrices, by an algorithm that is the kernel's to choose
};

// How a primitive's value hangs on its arguments, between kinks.
enum class Degree : uint8_t { kLinear, kProduct, kQuotient, kCurved };

// The error that a right kernel adds at one step, beyond what its arguments bring. Sizes are
// RMS errors, element by element; no array stands for none.
struct OwnError {
  std::optional<Format> rounding;      // what the result is rounded to
  Values random;                       // may differ between elements
  Values systematic;                   // signed; may have one direction in all of them
  std::shared_ptr<const Terms> terms;  // in their place, of a sum that is not yet complete
};

// What a primitive knows when it states its own error. The values are the exact ones.
struct Step {
  const Graph& graph;
  const Node& node;
  const Arrays& x;
  const Values& y;
  const Precision& precision;
  // Of a sum.
  bool is_partial = false;
  bool skips_bias = false;    // its error may come out too small
  bool stores_terms = false;  // as if each were rounded, since one factor is
};

struct Derivative {
  // The gradient of y's argument number `which`, given y's cotangent g. Null if y is held still.
  Expr (*rule)(Expr y, Expr g, size_t which) = nullptr;
  std::optional<size_t> only;  // the one argument that gets a gradient
  std::optional<size_t> but;   // the one that gets none

  bool reaches(size_t which) const {
    return rule != nullptr && which == only.value_or(which) && which != but;
  }
};

constexpr int kNoAxis = -1;

// An axis along which a part of the arguments gives the same part of the node, or a part of its
// sum. A large graph is cut into tiles along such axes.
struct Link {
  int own = kNoAxis;           // none if the node sums along it
  std::vector<int> arguments;  // none for one that every part needs whole
};

// How a primitive behaves along axes. ops/primitives/parts.h has the usual ways.
struct AlongAxes {
  std::vector<Link> (*links)(const Graph&, const Node&);
  bool ignores_positions;  // reversing all its arguments along every axis reverses its result
};

// One generated kernel, as C++ in a, b, c and number; or any other work on the device.
struct CudaStep {
  std::string_view text;
  cuda::DeviceArray (*run)(cuda::Context&, const Node&,
                           const std::vector<cuda::DeviceArray>&) = nullptr;

  bool exists() const { return !text.empty() || run != nullptr; }
};

// What one sample knows of a decision.
struct UncertainDecision {
  const Values& margin;  // exact
  const Values& reach;
  const Values& answer;  // exact
  const Values& other;
  const Values& flipped;  // on the sample's own arguments; no array if they are exact
  const Values& noise;    // of variance 1
};

struct Decision {
  // The number that it is taken on.
  Values (*margin)(const Node&, const Arrays& x) = nullptr;
  // The other answer where the margin could be off by `reach`, and `answer` elsewhere.
  Values (*other)(const Node&, const Values& margin, const Values& reach,
                  const Values& answer) = nullptr;
  bool free_ties = false;  // an exact tie may go either way too
  // If the answers of a row hang together: some that it may give.
  Values (*mixed)(const Node&, const UncertainDecision&) = nullptr;
  bool is_free = false;  // any valid answer is right, so every sample keeps the exact one
};

// What one argument must keep to.
struct Domain {
  size_t argument = 0;
  bool positive = false;  // it cannot be negative
  bool pole = false;      // the value has no bound where it is zero
  double lowest = -kInfinity;
  double highest = kInfinity;
};

// A part of a record that does not compile if it is left out.
template <class T>
struct Required {
  Required(T given) : part(given) {}  // NOLINT(google-explicit-constructor)
  template <std::convertible_to<T> Given>
  Required(const Given& given) : part(given) {}  // NOLINT(google-explicit-constructor)
  operator const T&() const { return part; }     // NOLINT(google-explicit-constructor)
  const T* operator->() const { return &part; }
  T part;
};

struct Primitive {
  PrimitiveName name;
  // A formula whose graph or derivatives hold it, for the tests: x and y are floats of the shapes
  // [3, 4] and [4], and p is an i32 like x.
  Required<std::string_view> example;
  Required<Family> family;
  Required<AlongAxes> along;
  // Sets the node's shape, dtype and what follows them, from its arguments.
  Required<void (*)(const Graph&, Node&)> type;
  // In fp64.
  Required<Values (*)(const Node&, const Arrays& x)> value;
  Required<Derivative> derivative;
  Required<OwnError (*)(const Step&)> error;
  Required<CudaStep> cuda;

  // The rest is for those that have it.
  Degree degree = Degree::kCurved;
  bool in_language = false;      // a definition calls it by its name, on one argument
  bool rounds_operands = false;  // as `precision.multiply` says
  bool has_tails = false;        // it levels off or takes off, and kernels switch formulas there
  Decision decision;
  // Of a continuous function with a kink, whose last argument is the decision: its value if that
  // decision is taken as given.
  Values (*as_decided)(const Node&, const Arrays& x) = nullptr;
  Domain (*domain)(const Node&) = nullptr;
  // Throws UnfitData if it has no value on these exact arguments.
  void (*validate)(const Node&, const Arrays& x) = nullptr;
};

const std::vector<Primitive>& primitives();
const Primitive& primitive_named(PrimitiveName name);

}  // namespace opcheck
