// Compares the recorded tensors at the end of one span with the reference, and looks for causes.
#pragma once

#include "checker/models/model.h"
#include "reports/result.h"

namespace opcheck {

struct LayerCheck {
  int step = -1;  // whose value or gradient it is
  Span span;      // for a gradient, with only those steps that follow from `step`
  Check check;
  std::vector<Cause> causes;
  int cause_step = -1;
  std::optional<std::string> layer;  // where the span does not show it
  // As in a DepthPoint.
  double own_error = kNoFigure;
  double budget = kNoFigure;
  double total_error = kNoFigure;

  bool failed() const { return check.status == Status::kFailed; }
};

struct SpanQuestion {
  Span span;
  int order = 0;
  // What the model gave: by target, or for order 1 by input. A gradient that is absent is not
  // asked.
  Arrays got;
  Arrays cotangents;     // by target
  std::set<int> passed;  // steps inside the span whose recorded values it should go on from
  bool wants_cause = false;
};

// One for each array that the model gave.
std::vector<LayerCheck> check_span(const Model& model, const SpanQuestion& question);

// The fp64 gradients that such a check expects, by input.
Arrays exact_gradients(const Model& model, const SpanQuestion& question);

}  // namespace opcheck
