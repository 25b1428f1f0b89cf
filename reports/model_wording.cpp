#include "reports/model_wording.h"

#include <algorithm>
#include <cmath>

#include "reports/wording.h"

namespace opcheck {
namespace {

constexpr size_t kMostListed = 8;

void add_wrong_layers(const Report& report, std::vector<std::string>& lines) {
  std::vector<std::string> others;
  for (const CaseResult& result : report.cases) {
    if (result.status != Status::kFailed) continue;
    if (result.name != layer_title(report.first_wrong_layer.value_or(""))) {
      others.push_back(result.name);
      continue;
    }
    const auto check = std::ranges::find(result.checks, Status::kFailed, &Check::status);
    std::string line = "The first wrong layer is " + result.name;
    if (check != result.checks.end() && check->order > 0) line += ", in the backward pass";
    if (check != result.checks.end() && !check->source.empty()) line += " (" + check->source + ")";
    const std::string cause = result.causes.empty() ? "" : result.causes[0].text;
    lines.push_back(line + (cause.empty() ? "." : ": " + cause.substr(0, cause.find('\n'))));
  }
  if (!others.empty())
    lines.push_back("These layers are also wrong, given their own inputs: " + some_of(others));
}

void add_rounding(const ModelSummary& model, std::vector<std::string>& lines) {
  constexpr size_t kLargest = 3;
  std::vector<DepthPoint> points = model.depth;
  std::erase_if(points, [](const DepthPoint& x) { return x.order > 0; });
  lines.emplace_back("Every layer is within its error budget, so the differences are rounding.");
  if (points.empty()) return;
  if (std::isfinite(points.back().total_error)) {
    lines.push_back("The rounding errors add up to a relative error of " +
                    figure(points.back().total_error, 2) + " at " + points.back().tensor + ".");
  }
  std::erase_if(points, [](const DepthPoint& x) { return !(x.own_error > 0); });
  std::ranges::stable_sort(points, std::greater(), &DepthPoint::own_error);
  std::vector<std::string> layers;
  std::vector<std::string> entries;
  for (const DepthPoint& each : points) {
    if (layers.size() == kLargest || std::ranges::count(layers, each.layer) > 0) continue;
    layers.push_back(each.layer);
    entries.push_back(layer_title(each.layer) + " (" + figure(each.own_error, 2) + ")");
  }
  if (!entries.empty()) lines.push_back("The layers that add most: " + some_of(entries));
}

}  // namespace

std::vector<std::string> model_summary(const Report& report) {
  std::vector<std::string> lines;
  if (!report.model) return lines;
  const ModelSummary& model = *report.model;
  if (report.count(Status::kFailed) > 0) {
    add_wrong_layers(report, lines);
  } else if (report.count(Status::kInconclusive) == 0) {
    add_rounding(model, lines);
  }
  lines.insert(lines.end(), model.notes.begin(), model.notes.end());
  for (const std::string& part : model.not_covered) lines.push_back("Not covered: " + part);
  if (!model.unmatched.empty()) {
    lines.push_back(counted(std::ssize(model.unmatched), "recorded tensor") +
                    " matched no step of the reference: " + some_of(model.unmatched, kMostListed));
  }
  return lines;
}

}  // namespace opcheck
