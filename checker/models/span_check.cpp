#include "checker/models/span_check.h"

#include "checker/budget/cost.h"
#include "checker/causes/advice.h"
#include "checker/causes/allowance.h"
#include "checker/causes/diagnosis.h"
#include "checker/checks/recorded.h"
#include "ops/graph/evaluate.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

// The inputs whose recorded values may differ by a rounding from those that the model used. A
// compiler keeps f32 in registers, and an engine converts its weights itself.
std::set<int> inexact_inputs(const Model& model, const Span& span) {
  std::set<int> inexact;
  for (const int step : span.inputs) {
    const ModelStep& own = model.trace[step];
    const bool is_exact = own.is_input() ? own.is_exact : model.points.at(step).is_exact;
    if (!is_exact && is_float(own.dtype) && !is_minifloat(own.dtype)) inexact.insert(step);
  }
  return inexact;
}

Case case_of(const Model& model, const SpanQuestion& question, std::set<int> rounded_again) {
  const Span& span = question.span;
  SpanOptions options{[&](int step) { return model.label_of(step); }, std::move(rounded_again),
                      question.passed};
  for (size_t i = 0; question.order > 0 && i < span.inputs.size(); ++i) {
    if (question.got[i]) options.differentiated.insert(span.inputs[i]);
  }
  Case c{.signature = model.trace.signature_of(span, options),
         .precision = {{"", model.settings.precision}}};
  // A model may store in its own dtype what the reference keeps wider.
  const DType own = model.trace.dtype();
  for (size_t i = 0; i < span.targets.size(); ++i) {
    const auto point = model.points.find(span.targets[i]);
    const DType wide = model.trace[span.targets[i]].dtype;
    if (point != model.points.end() && is_float(wide) && byte_size(own) < byte_size(wide) &&
        (!model.recording.is_from_hooks || model.recording.dtype_of(point->second.tensor) == own))
      c.signature.dtypes[c.signature.op->outputs[i].name] = own;
  }
  return c;
}

Arrays inputs_of(const Model& model, const SpanQuestion& question) {
  Arrays inputs = collect(question.span.inputs, [&](int step) { return model.recorded_at(step); });
  std::ranges::copy(question.cotangents, std::back_inserter(inputs));
  return inputs;
}

// One comparison of a span.
class Attempt {
 public:
  Attempt(const Model& model, const SpanQuestion& question, std::set<int> rounded_again)
      : model_(model),
        question_(question),
        case_(case_of(model, question, std::move(rounded_again))),
        problem_(case_) {}

  double memory() const { return memory_needed(problem_.program(), question_.order); }
  bool failed() const { return comparison_.failed(); }

  void compare() {
    const Program& program = problem_.program();
    call_ = {.order = question_.order, .inputs = inputs_of(model_, question_)};
    call_.standard =
        problem_.dataset(model_.settings.device).standard_for(call_.order, call_.inputs);
    std::map<int, Values> passed;
    for (const Slot& slot : program.at_order(0).intermediates)
      passed[slot.node] = model_.recorded_at(model_.trace.step_of(program.graph(), slot.node));
    if (!passed.empty()) {
      call_.standard.expectation =
          std::make_shared<Expectation>(call_.standard.expectation->given(std::move(passed)));
    }
    call_.seen.outputs = question_.got;
    comparison_ = compare_recorded(call_.standard, call_.seen.outputs);
    if (failed() && question_.order == 0 && equate_masks())
      comparison_ = compare_recorded(call_.standard, call_.seen.outputs);
    Expectation& expectation = *call_.standard.expectation;
    call_.expected = comparison_.expected.empty() ? expectation.whole(expectation.first_efforts())
                                                  : std::move(comparison_.expected);
  }

  std::vector<LayerCheck> checks() {
    const Span& span = question_.span;
    std::vector<LayerCheck> all;
    auto check = comparison_.checks.begin();
    for (size_t i = 0; i < question_.got.size(); ++i) {
      if (!question_.got[i]) continue;
      const Expected& expected = call_.expected[i];
      LayerCheck& own = all.emplace_back(LayerCheck{
          .step = (question_.order == 0 ? span.targets : span.inputs)[i],
          .check = *check++,
          .own_error = relative_error(call_.seen.outputs[i], expected.value),
          .budget = limits::kRootMeanSquare *
                    relative_error(map(std::plus(), expected.value, expected.rms_error),
                                   expected.value)});
      if (own.failed() && question_.wants_cause && all.size() <= kMostExplained) explain(i, own);
    }
    return all;
  }

 private:
  static constexpr size_t kMostExplained = 4;

  // Says whether any element changed.
  bool equate_masks() {
    bool has_changed = false;
    for (size_t i = 0; i < question_.got.size(); ++i) {
      Values& got = call_.seen.outputs[i];
      const Values& exact = comparison_.expected[i].value;
      if (model_.trace[question_.span.targets[i]].is_result || count_if(both_mask, got, exact) == 0)
        continue;
      got = map([](double g, double v) { return both_mask(g, v) ? v : g; }, got, exact);
      has_changed = true;
    }
    return has_changed;
  }

  void explain(size_t output, LayerCheck& own) {
    const Target target{.device = model_.settings.device};
    const Verification verification{problem_, target, model_.harness,
                                    std::vector<Invocation>(call_.order + 1)};
    const Symptom symptom{verification, call_, output};
    const std::optional<Explanation> found = explain_recorded(symptom);
    if (!found) return;
    Cause& cause = own.causes.emplace_back(found->cause);
    if (call_.order > 0 && cause.text.starts_with(symptom.slot().name))
      cause.text.replace(0, 1, "the gradient of ");
    if (found->remedy && coverage_of(symptom, *found->remedy).passes)
      cause.allow = precision_line(found->remedy->precision);
    own.cause_step = model_.trace.step_of(symptom.graph(), found->node);
  }

  const Model& model_;
  const SpanQuestion& question_;
  Case case_;
  Problem problem_;
  Invocation call_;
  Comparison comparison_;
};

std::vector<LayerCheck> unchecked(const SpanQuestion& question, const std::string& reason) {
  std::vector<LayerCheck> all;
  for (size_t i = 0; i < question.got.size(); ++i) {
    if (!question.got[i]) continue;
    all.push_back({.step = (question.order == 0 ? question.span.targets : question.span.inputs)[i],
                   .check = {"reference", question.order, "", Status::kInconclusive}});
    all.back().check.message = reason;
  }
  return all;
}

// The budget without further roundings of the inputs is tighter and cheaper, so it comes first.
std::vector<LayerCheck> compared(const Model& model, const SpanQuestion& question) {
  const std::set<int> inexact = inexact_inputs(model, question.span);
  auto attempt = std::make_unique<Attempt>(model, question, std::set<int>());
  if (attempt->memory() > model.settings.memory) {
    return unchecked(question, cat("it needs about ", figure(attempt->memory() / 1e9),
                                   " GB, past the memory limit of ",
                                   figure(model.settings.memory / 1e9), " GB"));
  }
  attempt->compare();
  const bool is_tight = !attempt->failed() && !inexact.empty();
  if (attempt->failed() && !inexact.empty()) {
    attempt = std::make_unique<Attempt>(model, question, inexact);
    attempt->compare();
  }
  std::vector<LayerCheck> checks = attempt->checks();
  for (LayerCheck& each : checks) each.check.is_rough = each.check.is_rough || is_tight;
  return checks;
}

// The part of a span that follows from one of its inputs.
Span after(const ModelTrace& trace, const Span& span, int input) {
  std::set<int> reached;
  const auto passes_on = [&](int step) {
    return step == input || (reached.contains(step) && !std::ranges::binary_search(span.inputs, step));
  };
  for (const int step : span.steps) {
    if (step > input && std::ranges::any_of(trace[step].reads, passes_on)) reached.insert(step);
  }
  return {{input}, {reached.begin(), reached.end()}};
}

}  // namespace

std::vector<LayerCheck> check_span(const Model& model, const SpanQuestion& question) {
  const ModelTrace& trace = model.trace;
  std::vector<LayerCheck> checks = compared(model, question);
  for (LayerCheck& each : checks) {
    Check& check = each.check;
    each.span = question.order == 0 ? question.span : after(trace, question.span, each.step);
    check.tensor = (question.order == 0 ? "" : "gradient of ") + model.label_of(each.step);
    const int products = trace.products_in(each.span.steps);
    if (check.status == Status::kPassed && byte_size(trace.dtype()) < 4 &&
        products > limits::kMostNarrowProducts) {
      check.status = Status::kInconclusive;
      check.message = cat("it is within budget, but nothing was recorded for ", products,
                          " matrix products before it. In ", dtype_name(trace.dtype()),
                          " their rounding could hide a gross fault");
    } else if (check.status == Status::kInconclusive && question.order > 0 &&
               trace[each.step].is_constant && check.smallest_fault >= 1 &&
               products <= limits::kMostNarrowProducts) {
      // Its terms cancel, as for the bias of attention's keys. The recorded terms were checked.
      check.status = Status::kPassed;
      check.message = "it is no larger than its rounding errors";
    }
  }
  return checks;
}

Arrays exact_gradients(const Model& model, const SpanQuestion& question) {
  const Program program(case_of(model, question, {}).signature);
  return evaluate(program.graph(), program.at_order(1).roots(), inputs_of(model, question));
}

}  // namespace opcheck
