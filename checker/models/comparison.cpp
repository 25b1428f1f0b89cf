#include "checker/models/comparison.h"

#include "checker/models/backward.h"
#include "checker/models/blame.h"
#include "checker/models/coverage.h"
#include "checker/models/forward.h"
#include "checker/models/whole_run.h"
#include "checker/support/progress.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

void append(std::vector<LayerCheck>& checks, std::vector<LayerCheck> more) {
  std::ranges::move(more, std::back_inserter(checks));
}

// The forward pass, and then the backward pass.
std::vector<LayerCheck> check_both_passes(Model& model, Unplaced& unplaced, int order) {
  std::vector<LayerCheck> checks = check_forward_pass(model, unplaced);
  // A layer with a wrong result has wrong gradients too, and so may those around it.
  if (order > 0 && std::ranges::none_of(checks, &LayerCheck::failed))
    append(checks, check_backward_pass(model));
  return checks;
}

void add_to_its_layer(const LayerCheck& each, std::map<std::string, size_t>& places,
                      std::vector<CaseResult>& layers) {
  const std::string name = layer_title(each.layer.value_or(""));
  const auto [place, is_new] = places.try_emplace(name, layers.size());
  CaseResult& layer =
      is_new ? layers.emplace_back(CaseResult{.name = name}) : layers[place->second];
  layer.order = std::max(layer.order, each.check.order);
  layer.checks.push_back(each.check);
  if (each.check.status != Status::kPassed && layer.status != Status::kFailed)
    layer.status = each.check.status;
  for (const Cause& cause : each.causes) {
    if (std::ranges::count(layer.causes, cause.cause, &Cause::cause) == 0)
      layer.causes.push_back(cause);
  }
}

ModelComparison by_layer(const std::vector<LayerCheck>& checks) {
  ModelComparison found;
  std::map<std::string, size_t> places;
  for (const LayerCheck& each : checks) {
    add_to_its_layer(each, places, found.layers);
    if (each.failed() && !found.first_wrong_layer) found.first_wrong_layer = each.layer;
    found.summary.depth.push_back({each.layer.value_or(""), each.check.tensor, each.check.order,
                                   each.check.status, each.own_error, each.budget,
                                   each.total_error});
  }
  return found;
}

// A result of the whole comparison, which belongs to no layer.
CaseResult overall(Status status, std::string reason) {
  return {.name = "(the comparison)", .status = status, .reason = std::move(reason)};
}

}  // namespace

ModelComparison compare_model(Recording& recording, DType dtype, int order,
                              const ModelSettings& settings, Harness& harness) {
  if (!recording.raised.empty())
    return {{overall(Status::kFailed, "the model raised " + recording.raised)}};
  const ModelTrace trace = recording.trace(dtype);
  Model model{trace, recording, settings, harness};
  Unplaced unplaced(model);
  std::vector<LayerCheck> checks = check_both_passes(model, unplaced, order);
  const std::map<int, Values> results = run_reference(model, checks);
  ModelCoverage coverage = coverage_of_model(model, unplaced, order);
  if (coverage.lost) checks.push_back(*coverage.lost);
  const std::string doubt =
      std::ranges::any_of(checks, &LayerCheck::failed) ? doubt_about_trace(model, results) : "";
  if (!doubt.empty()) return {{overall(Status::kInconclusive, doubt)}};
  PlainRun plain = check_plain_run(model, results, checks);
  std::vector<std::string> notes;
  if (const std::vector<std::string> harmless = blame_weights(model, checks); !harmless.empty()) {
    notes.push_back("These weights differ from the reference's, but no result shows it: " +
                    some_of(harmless, 6));
  }
  append(checks, std::move(plain.checks));
  assign_layers(model, checks);
  for (LayerCheck& each : checks) {
    const bool is_vague = each.failed() && each.check.order == 0 && each.cause_step < 0 &&
                          !block_of(each.layer.value_or(""));
    if (is_vague && !recording.is_from_hooks)
      each.layer = where_matches_stop(model, unplaced, each.span).value_or(each.layer.value_or(""));
  }
  ModelComparison found = by_layer(checks);
  if (plain.differs)
    notes.emplace_back(
        "Recording changed the model's results, so a run without it was checked too.");
  const auto is_gradient = [](const LayerCheck& each) { return each.check.order > 0; };
  if (order > 0 && std::ranges::none_of(checks, is_gradient)) {
    if (found.first_wrong_layer) {
      coverage.not_covered.emplace_back("the backward pass, since the forward pass is wrong");
    } else if (coverage.gap.empty()) {
      coverage.gap = "nothing in the model requires a gradient, so no backward pass was checked";
    }
  }
  if (!coverage.gap.empty()) found.layers.push_back(overall(Status::kInconclusive, coverage.gap));
  found.summary.not_covered = coverage.not_covered;
  found.summary.unmatched = coverage.unmatched;
  found.summary.notes = notes;
  return found;
}

Findings check_layers(const Verification& verification, const Invocation& call, double memory) try {
  const Case& c = verification.spec();
  const int order = std::min(call.order, 1);
  const ModelSettings settings{c.precision.contains("") ? c.precision.at("") : Allowances(),
                               verification.target.device, memory,
                               [](int, const std::string& layer, double) {
                                 Progress::report([&] { return "the layer " + layer; });
                               }};
  Exchange request("model_record", "null");
  request.add_call(verification.program(), 0, call.inputs, false);
  request.question["order"] = order;
  const auto ask = [&](const std::string&, const std::string& question) {
    return verification.harness.ask(question);
  };
  Recording recording(ask, "torch", request);
  const ModelTrace trace = recording.trace(c.signature.dtype);
  Model model{trace, recording, settings, verification.harness};
  Unplaced unplaced(model);
  std::vector<LayerCheck> checks = check_both_passes(model, unplaced, order);
  assign_layers(model, checks);
  const ModelComparison found = by_layer(checks);
  if (!found.first_wrong_layer) return {};
  Findings own{
      .wrong_layer = {
          {*found.first_wrong_layer,
           {},
           trace.products_in(trace.span_to(trace.results(), [](int) { return false; }).steps)}}};
  for (const LayerCheck& each : checks) {
    if (!each.failed()) continue;
    if (own.checks.empty()) own.wrong_layer->causes = each.causes;
    Invocation blamed = call;
    blamed.order = each.check.order;
    own.add("layer", blamed, each.check.tensor, each.check);
  }
  own.failure = call;
  return own;
} catch (const Error& error) {
  const std::string reason = error.what();
  return {.notes = {"the layers could not be compared one by one: " +
                    reason.substr(0, reason.find('\n'))}};
}

}  // namespace opcheck
