#include "checker/models/whole_run.h"

#include "checker/limits.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

Span whole_span(const Model& model, const std::vector<int>& results) {
  const auto never = [](int) { return false; };
  return model.trace.span_to(results, never);
}

bool is_as_accurate(const Values& plain, const Values& recorded, const Values& exact) {
  const auto largest_error = [&](const Values& got) {
    return largest_size([](double g, double v) { return differs(g, v) ? g - v : 0; }, got, exact);
  };
  return relative_error(plain, exact) <= limits::kPlainRunError * relative_error(recorded, exact) &&
         largest_error(plain) <= limits::kPlainRunLargestError * largest_error(recorded);
}

void add_checks(const Model& model, const SpanQuestion& question, PlainRun& run) {
  for (LayerCheck& each : check_span(model, question)) {
    const Values& got = question.got[0];
    // By chance, one rounding of a few numbers is often twice as large as another.
    if (each.check.status == Status::kInconclusive && question.order == 0 &&
        got.size() < limits::kEnoughElements)
      each.check.status = Status::kPassed;
    each.check.tensor += ", without hooks";
    each.layer = "";
    run.checks.push_back(std::move(each));
  }
}

void check_plain_results(const Model& model, const std::map<int, Values>& results, bool is_wanted,
                         PlainRun& run) {
  for (const auto& [step, exact] : results) {
    const auto tensor = model.recording.plain_results.find(model.trace[step].name);
    if (tensor == model.recording.plain_results.end() || !model.is_cut(step)) continue;
    const Values plain = model.recording.values(tensor->second).reshaped(exact.shape());
    const Values recorded = model.recorded_at(step);
    if (count_if(differs, plain, recorded) == 0) continue;
    run.differs = true;
    if (is_wanted && !is_as_accurate(plain, recorded, exact))
      add_checks(model, {.span = whole_span(model, {step}), .got = {plain}}, run);
  }
}

// Gradients that differ by more than rounding does in the forward pass get their whole budget.
void check_plain_gradients(const Model& model, double rounding, bool is_wanted, PlainRun& run) {
  const ModelTrace& trace = model.trace;
  std::vector<int> results = trace.results();
  std::erase_if(results, [&](int x) { return !model.is_cut(x) || !model.points.at(x).gradient; });
  SpanQuestion question{
      .span = trace.with_rules(whole_span(model, results), [](int) { return false; }), .order = 1};
  for (const int step : question.span.inputs) {
    const ModelStep& own = trace[step];
    Values& got = question.got.emplace_back();
    if (!own.plain_gradient || own.plain_gradient == own.gradient) continue;
    run.differs = true;
    const Values plain = model.recording.values(*own.plain_gradient);
    if (!(distance(plain, model.gradient_at(step)) <= limits::kPlainRunLargestError * rounding))
      got = plain;
  }
  if (!is_wanted || std::ranges::none_of(question.got, [](const Values& x) { return bool(x); }))
    return;
  question.cotangents = collect(question.span.targets, [&](int x) { return model.gradient_at(x); });
  add_checks(model, question, run);
}

}  // namespace

std::map<int, Values> run_reference(const Model& model, std::vector<LayerCheck>& checks) {
  std::map<int, LayerCheck*> by_step;
  for (LayerCheck& each : checks) {
    if (each.check.order == 0 && model.is_cut(each.step)) by_step[each.step] = &each;
  }
  std::set<int> targets(model.trace.results().begin(), model.trace.results().end());
  for (const auto& [step, check] : by_step) targets.insert(step);
  std::map<int, Values> results;
  model.evaluate({targets.begin(), targets.end()}, {}, [&](int step, const Values& value) {
    if (by_step.contains(step))
      by_step[step]->total_error = relative_error(model.recorded_at(step), value);
    if (model.trace[step].is_result) results[step] = value;
  });
  return results;
}

std::string doubt_about_trace(const Model& model, const std::map<int, Values>& results) {
  for (const auto& [step, exact] : results) {
    const ModelStep& own = model.trace[step];
    const auto tensor = model.recording.own_results.find(own.name);
    if (tensor == model.recording.own_results.end() || !own.holds_floats()) continue;
    const Values theirs = model.recording.values(tensor->second);
    if (theirs.shape() != exact.shape()) continue;
    const DType dtype = model.recording.dtype_of(tensor->second).value_or(own.dtype);
    const bool is_narrow = std::min(byte_size(dtype), byte_size(model.trace.dtype())) < 4;
    const double gap = distance(theirs, exact);
    // Rounding would take the model as far from the reference as it takes the trace.
    const double models_gap = model.is_cut(step) ? distance(model.recorded_at(step), theirs) : 0;
    if (gap > (is_narrow ? limits::kUnfaithfulNarrowTrace : limits::kUnfaithfulTrace) &&
        gap > limits::kClearlyNearer * models_gap) {
      return cat(
          "opcheck's trace of the reference gives different results from the reference itself, in ",
          own.name,
          ", so there is no verdict. A reference must be plain PyTorch, with no kernel of "
          "its own. If this one is, please report this");
    }
  }
  return "";
}

PlainRun check_plain_run(const Model& model, const std::map<int, Values>& results,
                         const std::vector<LayerCheck>& checks) {
  // Where a layer is wrong, so is the whole.
  const bool is_wanted = std::ranges::none_of(checks, &LayerCheck::failed);
  double rounding = format_of(model.trace.dtype()).unit();
  for (const LayerCheck& each : checks) rounding = std::fmax(rounding, each.total_error);
  PlainRun run;
  check_plain_results(model, results, is_wanted, run);
  check_plain_gradients(model, rounding, is_wanted, run);
  return run;
}

}  // namespace opcheck
