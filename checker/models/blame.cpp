#include "checker/models/blame.h"

#include "ops/support/text.h"

namespace opcheck {
namespace {

// Keeps those for which `holds` is true, unless that leaves none.
template <class Predicate>
void narrow_to(std::vector<int>& steps, const Predicate& holds) {
  if (std::ranges::any_of(steps, holds)) std::erase_if(steps, std::not_fn(holds));
}

std::string common_module(const ModelTrace& trace, const std::vector<int>& steps) {
  std::string common = trace[steps.front()].place.module;
  for (const int step : steps) {
    const std::string path = trace[step].place.module + ".";
    while (!common.empty() && !path.starts_with(common + "."))
      common.resize(common.find('.') == std::string::npos ? 0 : common.rfind('.'));
  }
  return common;
}

// The range of lines in each of the first few files.
std::string source_text(const ModelTrace& trace, const std::vector<int>& steps) {
  constexpr size_t kMostFiles = 3;
  std::vector<std::string> files;
  std::map<std::string, std::set<int64_t>> lines;
  for (const int step : steps) {
    const SourcePlace& place = trace[step].place;
    if (place.file.empty()) continue;
    if (files.size() < kMostFiles && !contains(files, place.file)) files.push_back(place.file);
    lines[place.file].insert(place.line);
  }
  return join(collect(files, [&](const std::string& file) {
    const std::set<int64_t>& own = lines.at(file);
    return cat(file, ":", *own.begin(), own.size() > 1 ? cat("-", *own.rbegin()) : "");
  }));
}

}  // namespace

std::optional<std::string> block_of(const std::string& path) {
  const std::string parts = path + ".";
  for (size_t start = 0, dot = 0; start < path.size(); start = dot + 1) {
    dot = parts.find('.', start);
    if (parts.find_first_not_of("0123456789", start) == dot) return path.substr(0, dot);
  }
  return std::nullopt;
}

std::vector<int> suspects_in(const Model& model, const Span& span) {
  const ModelTrace& trace = model.trace;
  std::set<int> active;
  for (const int step : span.inputs) {
    const ModelStep& own = trace[step];
    if (own.is_input() ? own.is_argument && own.holds_floats() : !own.is_constant)
      active.insert(step);
  }
  for (const int step : span.steps) {
    const ModelStep& own = trace[step];
    // A lookup in a table of parameters is where a language model's activations begin.
    const auto is_table = [&](int x) { return trace[x].is_input() && trace[x].is_constant; };
    if (std::ranges::any_of(own.reads, [&](int x) { return active.contains(x); }) ||
        (!own.is_constant && std::ranges::any_of(own.reads, is_table)))
      active.insert(step);
  }
  std::vector<int> steps = span.steps;
  narrow_to(steps, [&](int step) { return active.contains(step); });
  narrow_to(steps, [&](int step) { return !trace[step].is_alias; });
  narrow_to(steps, [&](int step) { return !trace[step].only_moves; });
  return steps;
}

void assign_layers(const Model& model, std::vector<LayerCheck>& checks) {
  std::set<std::pair<int, int>> cleared;  // steps, with the order
  for (const LayerCheck& each : checks) {
    for (const int step : each.span.steps) {
      if (each.check.status == Status::kPassed) cleared.emplace(step, each.check.order);
    }
  }
  for (LayerCheck& each : checks) {
    std::vector<int> steps = suspects_in(model, each.span);
    if (steps.empty()) steps = {each.step};
    narrow_to(steps, [&](int step) { return !cleared.contains({step, each.check.order}); });
    if (each.cause_step >= 0) steps = {each.cause_step};
    if (!each.layer || each.cause_step >= 0) each.layer = common_module(model.trace, steps);
    each.check.source = source_text(model.trace, steps);
  }
}

std::vector<std::string> blame_weights(const Model& model, std::vector<LayerCheck>& checks) {
  const ModelTrace& trace = model.trace;
  std::set<int> blamed;
  for (LayerCheck& each : checks) {
    std::vector<std::string> lines;
    for (const int step : each.span.inputs) {
      if (each.check.order > 0 || trace[step].difference.empty() ||
          !(each.failed() || (trace[step].is_damaged && !blamed.contains(step))))
        continue;
      lines.push_back(trace[step].difference);
      blamed.insert(step);
      const auto reads_it = [&](int x) { return contains(trace[x].reads, step); };
      if (lines.size() == 1) each.cause_step = *std::ranges::find_if(each.span.steps, reads_it);
    }
    if (lines.empty()) continue;
    each.causes = {{"other_weights", join(lines, "\n")}};
    if (!each.failed())
      each.check.message = "it is within budget on these inputs, but a weight differs";
    each.check.status = Status::kFailed;
  }
  std::vector<std::string> harmless;
  for (int step = 0; step < trace.size(); ++step) {
    if (!trace[step].difference.empty() && !blamed.contains(step))
      harmless.push_back(trace[step].label);
  }
  return harmless;
}

}  // namespace opcheck
