#include "checker/models/span_check.h"

#include "checker/budget/cost.h"
#include "checker/causes/advice.h"
#include "checker/causes/diagnosis.h"
#include "checker/checks/recorded.h"
#include "ops/graph/evaluate.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

// What a right layer may do beyond what a kernel may, on exactly the recorded values.
struct Leeway {
  std::set<int> rounded_again;  // inputs
  bool rounds_cotangents = false;
  bool has_narrow_buffers = false;  // they were converted to the model's dtype with its parameters
  // Engines compute sigmoid and tanh to an absolute error, which is lost in the next product's own.
  bool absolute_sigmoids = false;

  bool rounds_again() const { return !rounded_again.empty() || rounds_cotangents; }
};

// A compiler keeps f32 in registers, and an engine converts its weights itself. Three terms or more
// may be added in any order, and so with partial sums as large as each of them.
Leeway leeway_of(const Model& model, const SpanQuestion& question) {
  const Span& span = question.span;
  const auto is_point = [&](int step) { return model.is_cut(step); };
  const bool may_be_a_sum =
      model.trace.products_in(span.steps) == 0 && std::ranges::count_if(span.inputs, is_point) > 2;
  Leeway leeway{.rounds_cotangents =
                    question.order > 0 && (span.targets.size() > 2 || !model.recording.is_exact),
                .absolute_sigmoids = true};
  for (const int step : span.inputs) {
    const ModelStep& own = model.trace[step];
    const bool is_exact =
        own.is_input() ? own.is_exact : model.points.at(step).is_exact && !may_be_a_sum;
    if (!is_exact && is_float(own.dtype) && !is_minifloat(own.dtype))
      leeway.rounded_again.insert(step);
  }
  return leeway;
}

// A buffer that the reference keeps wider than the model's dtype, and whose counterpart is unknown.
bool may_be_narrower(const Model& model, int step) {
  const ModelStep& own = model.trace[step];
  return own.is_input() && !own.is_exact && own.difference.empty() && is_float(own.dtype) &&
         byte_size(own.dtype) > byte_size(model.trace.dtype());
}

Case case_of(const Model& model, const SpanQuestion& question, const Leeway& leeway) {
  const Span& span = question.span;
  SpanOptions options{[&](int step) { return model.label_of(step); },
                      leeway.rounded_again,
                      question.passed,
                      {},
                      leeway.rounds_cotangents};
  for (size_t i = 0; question.order > 0 && i < span.inputs.size(); ++i) {
    if (question.got[i]) options.differentiated.insert(span.inputs[i]);
  }
  Case c{.signature = model.trace.signature_of(span, options),
         .precision = {{"", model.settings.precision}}};
  c.precision[""].absolute_sigmoids = leeway.absolute_sigmoids;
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

Arrays inputs_of(const Model& model, const SpanQuestion& question, const Leeway& leeway) {
  Arrays inputs = collect(question.span.inputs, [&](int step) {
    const Values values = model.recorded_at(step);
    return leeway.has_narrow_buffers && may_be_narrower(model, step)
               ? stored_as(values, model.trace.dtype())
               : values;
  });
  std::ranges::copy(question.cotangents, std::back_inserter(inputs));
  return inputs;
}

// One comparison of a span.
class Attempt {
 public:
  Attempt(const Model& model, const SpanQuestion& question, Leeway leeway)
      : model_(model),
        question_(question),
        leeway_(std::move(leeway)),
        case_(case_of(model, question, leeway_)),
        problem_(case_) {}

  double memory() const { return memory_needed(problem_.program(), question_.order); }
  bool failed() const { return comparison_.failed(); }

  void compare() {
    const Program& program = problem_.program();
    call_ = {.order = question_.order, .inputs = inputs_of(model_, question_, leeway_)};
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
      LayerCheck& own = all.emplace_back(
          LayerCheck{.step = (question_.order == 0 ? span.targets : span.inputs)[i],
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
    const std::optional<Explanation> found =
        explain_recorded(problem_, model_.settings.device, model_.harness, call_, output);
    if (!found) return;
    const Program& program = problem_.program();
    Cause& cause = own.causes.emplace_back(found->cause);
    if (call_.order > 0 && cause.text.starts_with(program.at_order(1).outputs[output].name))
      cause.text.replace(0, 1, "the gradient of ");
    if (found->remedy) cause.allow = precision_line(found->remedy->precision);
    own.cause_step = model_.trace.step_of(program.graph(), found->node);
  }

  const Model& model_;
  const SpanQuestion& question_;
  Leeway leeway_;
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
  Leeway leeway = leeway_of(model, question);
  auto attempt = std::make_unique<Attempt>(model, question, Leeway());
  if (attempt->memory() > model.settings.memory) {
    return unchecked(question, cat("it needs about ", figure(attempt->memory() / 1e9),
                                   " GB, past the memory limit of ",
                                   figure(model.settings.memory / 1e9), " GB"));
  }
  attempt->compare();
  const bool is_tight = !attempt->failed() && leeway.rounds_again();
  if (attempt->failed()) {
    attempt = std::make_unique<Attempt>(model, question, leeway);
    attempt->compare();
  }
  leeway.has_narrow_buffers = std::ranges::any_of(
      question.span.inputs, [&](int step) { return may_be_narrower(model, step); });
  if (attempt->failed() && leeway.has_narrow_buffers) {
    auto narrow = std::make_unique<Attempt>(model, question, leeway);
    narrow->compare();
    if (!narrow->failed()) attempt = std::move(narrow);
  }
  std::vector<LayerCheck> checks = attempt->checks();
  for (LayerCheck& each : checks) each.check.is_rough = each.check.is_rough || is_tight;
  return checks;
}

// The part of a span that follows from one of its inputs.
Span after(const ModelTrace& trace, const Span& span, int input) {
  std::set<int> reached;
  const auto passes_on = [&](int step) {
    return step == input ||
           (reached.contains(step) && !std::ranges::binary_search(span.inputs, step));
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
  return evaluate(program.graph(), program.at_order(1).roots(), inputs_of(model, question, {}));
}

}  // namespace opcheck
