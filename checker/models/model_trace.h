// The trace of a whole model, from which small programs are cut.
//
// A model is never made into one graph. A *span* is the steps that lead from some tensors to
// others, such as one layer, and it becomes a program of its own. So memory follows the largest
// layer, and time the number of layers.
#pragma once

#include <set>

#include "ops/library/program.h"
#include "specs/writing.h"

namespace opcheck {

// An input, or one statement of the trace.
struct ModelStep {
  std::string name;     // in the formulas
  std::string formula;  // empty for an input
  std::string label;    // of an input, a result, or a tensor at a module's boundary
  SourcePlace place;
  std::vector<int> reads;
  std::optional<Shape> shape;  // none for integers and for what is no tensor, unless it is a result
  DType dtype = DType::kF32;
  bool is_complex = false;
  bool is_result = false;
  bool is_constant = false;  // it depends on parameters alone, if on anything
  bool is_alias = false;     // another name for the one step that it reads
  bool only_moves = false;   // an alias, a cast, or all the elements in another shape or order
  bool has_product = false;

  // Of an input. Tensors are given by their numbers in the recording.
  int tensor = -1;
  std::optional<int> gradient;
  std::optional<int> plain_gradient;  // from the run without hooks
  bool is_argument = false;
  bool is_exact = true;     // the model had these very values, and no other rounding of them
  std::string difference;   // how the model's counterpart differs
  bool is_damaged = false;  // that is a fault, whatever the results

  bool is_input() const { return formula.empty(); }
  bool holds_floats() const { return shape && is_float(dtype); }
};

// Each list is sorted.
struct Span {
  std::vector<int> inputs;  // those of the model, and the steps at which it was cut
  std::vector<int> steps;
  std::vector<int> targets;  // among the steps. One that another step reads may also be an input
};

// How a span is made into a program.
struct SpanOptions {
  std::function<std::string(int step)> label;  // for messages; by default the step's name
  std::set<int> rounded_again;  // inputs that the model may have had with another rounding
  std::set<int> recorded;       // steps that are marked, under their names, for compare_recorded
  std::set<int> differentiated;
  bool rounds_cotangents = false;
};

class ModelTrace {
 public:
  // From the answer to "model_trace", which was asked for in this dtype.
  ModelTrace(const Json& answer, DType dtype);

  const ModelStep& operator[](int step) const { return steps_[step]; }
  int size() const { return static_cast<int>(steps_.size()); }
  DType dtype() const { return dtype_; }  // that the model computes in
  const std::vector<int>& results() const { return results_; }
  // The steps that state what Python's control flow has read.
  const std::vector<int>& assumptions() const { return assumptions_; }

  // Back from the targets, as far as the inputs and the steps that are cut.
  Span span_to(std::vector<int> targets, const std::function<bool(int)>& is_cut) const;
  // The same with the backward rules of its steps.
  Span with_rules(const Span& span, const std::function<bool(int)>& is_cut) const;
  int products_in(const std::vector<int>& steps) const;

  // Its input slots and outputs are in the order of the span's lists.
  Signature signature_of(const Span& span, const SpanOptions& options = {}) const;
  // The step that a node of such a program belongs to, or -1.
  int step_of(const Graph& graph, int node) const;

 private:
  void add(ModelStep step);
  Op defined(const Span& span, const std::set<int>& recorded) const;

  std::vector<ModelStep> steps_;
  std::map<std::string, int, std::less<>> numbers_;
  std::vector<int> results_;
  std::vector<int> assumptions_;
  std::map<int, int> rules_;  // by the step that each is the backward rule of
  DType dtype_;
};

}  // namespace opcheck
