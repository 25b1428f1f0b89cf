#include "checker/models/coverage.h"

#include <charconv>
#include <numeric>

#include "checker/limits.h"
#include "checker/models/blame.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

constexpr size_t kMostShown = 6;

// "l_out-12" is the member 12 of the family "l_out-#".
struct NumberedName {
  explicit NumberedName(const std::string& name) {
    for (const char* at = name.data(); at < name.data() + name.size();) {
      uint64_t number = 0;
      const char* end = std::from_chars(at, name.data() + name.size(), number).ptr;
      family += end > at ? '#' : *at;
      if (end > at) numbers.push_back(number);
      at = std::max(end, at + 1);
    }
  }
  std::string family;
  std::vector<uint64_t> numbers;
};

std::set<int> placed_tensors(const Model& model) {
  std::set<int> tensors;
  for (const auto& [step, point] : model.points) tensors.insert(point.tensor);
  return tensors;
}

// The recorded tensors that should have matched one of these steps. An engine also has tensors that
// the reference lacks, so one counts only if an earlier one of its kind did match, or if it is the
// only one of its kind and could be a result.
std::vector<std::string> expected_matches(const Model& model, const Unplaced& unplaced,
                                          const std::vector<int>& steps) {
  constexpr size_t kTooManyForChance = 3;
  struct Family {
    std::optional<std::vector<uint64_t>> last_matched;
    std::vector<const RecordedEntry*> left;
  };
  const std::set<int> placed = placed_tensors(model);
  std::map<std::string, Family> families;
  for (const RecordedEntry& entry : model.recording.entries) {
    const NumberedName name(entry.name);
    Family& family = families[name.family];
    const bool is_copy = unplaced.was_added(entry.tensor) && !unplaced.holds(entry.tensor);
    if (placed.contains(entry.tensor) || is_copy) {
      family.last_matched = std::max(family.last_matched.value_or(name.numbers), name.numbers);
    } else if (unplaced.holds(entry.tensor) || unplaced.is_not_finite(entry.tensor)) {
      family.left.push_back(&entry);
    }
  }
  std::map<int64_t, bool> sizes;  // with whether a result has it
  for (const int step : steps) {
    const ModelStep& own = model.trace[step];
    if (own.shape) sizes[element_count(*own.shape)] |= own.is_result;
  }
  std::vector<std::string> names;
  for (const auto& [_, family] : families) {
    std::vector<std::string> like_results;
    for (const RecordedEntry* entry : family.left) {
      const auto size = sizes.find(element_count(model.recording.shape(entry->tensor)));
      if (size == sizes.end()) continue;
      if (family.last_matched && NumberedName(entry->name).numbers > *family.last_matched) {
        names.push_back(entry->name);
      } else if (size->second) {
        like_results.push_back(entry->name);
      }
    }
    if (family.last_matched ? like_results.size() >= kTooManyForChance : family.left.size() == 1)
      std::ranges::copy(like_results, std::back_inserter(names));
  }
  return names;
}

// The block that the first of these steps belongs to, or else its module.
std::string first_block(const Model& model, const std::vector<int>& steps) {
  const std::string& path = model.trace[steps.front()].place.module;
  return block_of(path).value_or(path);
}

// The steps of a span that come after its last point.
std::vector<int> steps_after_last_match(const Model& model, const Span& span) {
  std::vector<int> steps = suspects_in(model, span);
  const int last = span.inputs.empty() ? -1 : span.inputs.back();
  const auto first = std::ranges::upper_bound(steps, last);
  if (first != steps.end()) steps.erase(steps.begin(), first);
  return steps;
}

std::string contents_text(const Recording& recording) {
  std::vector<std::string> names = collect(recording.entries, [&](const RecordedEntry& entry) {
    return cat(entry.name, " ", shape_text(recording.shape(entry.tensor)));
  });
  std::ranges::copy(recording.unreadable, std::back_inserter(names));
  return names.empty() ? "It holds no tensor"
                       : cat("It holds ", counted(std::ssize(names), "tensor"), ": ",
                             some_of(names, kMostShown));
}

bool is_covered(const Model& model, int step) {
  while (!model.is_cut(step) && model.trace[step].only_moves) step = model.trace[step].reads[0];
  return model.is_cut(step) || model.trace[step].is_input() || model.trace[step].reads.empty();
}

void add_missing_results(const Model& model, const Unplaced& unplaced, ModelCoverage& coverage) {
  const ModelTrace& trace = model.trace;
  std::vector<int> missing = trace.results();
  std::erase_if(missing, [&](int step) { return is_covered(model, step); });
  if (missing.empty()) return;
  const Span tail = model.span_to(missing);
  const std::vector<int> steps = steps_after_last_match(model, tail);
  std::vector<std::string> layers;
  for (const int step : suspects_in(model, tail)) {
    const std::string& path = trace[step].place.module;
    if (!path.empty() && !contains(layers, path)) layers.push_back(path);
  }
  coverage.not_covered.push_back(cat(
      "no recorded tensor matches the reference's ",
      some_of(collect(missing, [&](int step) { return trace[step].name; }), kMostShown),
      layers.empty() ? "" : ", so these layers were not checked: ", some_of(layers, kMostShown)));
  const bool has_no_result = missing.size() == trace.results().size();
  const std::string last = model.label_of(model.points.rbegin()->first);
  const std::vector<std::string> expected = expected_matches(model, unplaced, tail.steps);
  if (has_no_result && !expected.empty()) {
    LayerCheck& lost = coverage.lost.emplace(
        LayerCheck{.step = steps.front(),
                   .span = {tail.inputs, {steps.front()}},
                   .check = {"reference", 0, "after " + last, Status::kFailed, kInfinity},
                   .layer = first_block(model, steps)});
    lost.check.message = cat(
        "the recording continues, but ", counted(std::ssize(expected), "tensor"),
        " of the right size do not match the reference, such as ", some_of(expected, kMostShown),
        ". So the fault comes after the last tensor that matches");
    return;
  }
  std::vector<int> all(trace.size());
  std::iota(all.begin(), all.end(), 0);
  const int products = trace.products_in(tail.steps);
  if (products > limits::kMostUncoveredProducts ||
      (has_no_result && model.recording.is_from_hooks) ||
      (has_no_result && 2 * products >= trace.products_in(all))) {
    coverage.gap = cat("the recording matches too little of the reference: nothing after ", last,
                       ". ", contents_text(model.recording));
  }
}

}  // namespace

ModelCoverage coverage_of_model(const Model& model, const Unplaced& unplaced, int order) {
  const Recording& recording = model.recording;
  ModelCoverage coverage{.unmatched = recording.unreadable};
  std::set<int> listed = placed_tensors(model);
  for (const RecordedEntry& entry : recording.entries) {
    const bool is_copy = unplaced.was_added(entry.tensor) && !unplaced.holds(entry.tensor);
    if (!is_copy && listed.insert(entry.tensor).second) coverage.unmatched.push_back(entry.name);
  }
  if (model.points.empty()) {
    coverage.gap =
        cat("no recorded tensor matches a step of the reference. Was it made from the "
            "same inputs and weights? ",
            contents_text(recording));
    coverage.unmatched.clear();
    return coverage;
  }
  add_missing_results(model, unplaced, coverage);
  if (order > 0 && !recording.unpaired.empty() && coverage.gap.empty()) {
    coverage.gap = cat("the reference has no parameter with the values of the model's ",
                       some_of(recording.unpaired, kMostShown),
                       ", so their gradients were not checked. Freeze them, or state order=0");
  }
  return coverage;
}

std::optional<std::string> where_matches_stop(const Model& model, const Unplaced& unplaced,
                                              const Span& span) {
  if (model.trace.products_in(span.steps) < 2 ||
      expected_matches(model, unplaced, span.steps).empty())
    return std::nullopt;
  return first_block(model, steps_after_last_match(model, span));
}

}  // namespace opcheck
