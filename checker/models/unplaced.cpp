#include "checker/models/unplaced.h"

#include "checker/limits.h"

namespace opcheck {
namespace {

// A tensor in another shape or order is matched with the step that computed it.
bool can_be_matched(const ModelStep& step) {
  return step.holds_floats() && !step.is_input() && !step.is_constant && !step.only_moves;
}

// Gives each tensor its nearest step, and then each step the nearest of the tensors that chose it.
std::map<int, Match> mutual_best(const std::vector<std::pair<int, Match>>& pairs) {
  std::map<int, std::pair<int, Match>> by_tensor;
  for (const auto& pair : pairs) {
    const auto [known, is_new] = by_tensor.try_emplace(pair.second.point.tensor, pair);
    if (pair.second.distance < known->second.second.distance) known->second = pair;
  }
  std::map<int, Match> by_step;
  for (const auto& [tensor, pair] : by_tensor) {
    const auto [known, is_new] = by_step.insert(pair);
    if (pair.second.distance < known->second.distance) known->second = pair.second;
  }
  return by_step;
}

}  // namespace

Unplaced::Unplaced(const Model& model) : model_(model) {
  for (int step = 0; step < model.trace.size(); ++step) {
    const ModelStep& own = model.trace[step];
    if (can_be_matched(own)) sizes_.insert(element_count(own.shape.value_or(Shape())));
  }
  sizes_.erase(0);
}

void Unplaced::add(const RecordedEntry& entry) {
  const int64_t size = element_count(model_.recording.shape(entry.tensor));
  if (!sizes_.contains(size) || was_added(entry.tensor)) return;
  const Values values = model_.recording.floats(entry.tensor);
  if (!values) return;
  Sketch sketch(values);
  if (sketch.is_featureless()) {
    if (count_if([](double v) { return std::isnan(v); }, values) > 0)
      not_finite_.insert(entry.tensor);
    return;
  }
  // The gradient of a module's argument is only that module's share of the step's.
  const bool is_argument = entry.name.find(":input") != std::string::npos;
  const Point point{entry.name, entry.tensor,
                    is_argument || entry.is_result ? std::nullopt : entry.gradient};
  by_size_[size].try_emplace(hashes_[entry.tensor] = hash_of_values(values),
                             Candidate{point, std::move(sketch)});
}

void Unplaced::remove(int tensor) {
  const auto alike = by_size_.find(element_count(model_.recording.shape(tensor)));
  if (alike == by_size_.end()) return;
  alike->second.erase(was_added(tensor) ? hashes_.at(tensor)
                                        : hash_of_values(model_.recording.values(tensor)));
  if (alike->second.empty()) by_size_.erase(alike);
}

bool Unplaced::suits(int step) const {
  const ModelStep& own = model_.trace[step];
  return can_be_matched(own) && by_size_.contains(element_count(own.shape.value_or(Shape())));
}

bool Unplaced::holds(int tensor) const {
  const auto alike = by_size_.find(element_count(model_.recording.shape(tensor)));
  return was_added(tensor) && alike != by_size_.end() && alike->second.contains(hashes_.at(tensor));
}

// The nearest by their sketches, and any other that is about as near.
std::vector<std::pair<Resemblance, Point>> Unplaced::nearest_to(int step,
                                                                const Values& value) const {
  constexpr size_t kMostTied = 3;
  constexpr double kTied = 1.25;
  std::vector<std::pair<Resemblance, Point>> found;
  const Sketch sketch(value);
  if (sketch.is_featureless()) return found;
  for (const auto& [hash, candidate] : by_size_.at(value.size())) {
    const Resemblance resemblance = sketch.resemblance_of(candidate.sketch);
    if (resemblance.distance >= 1 || rejected_.contains({step, candidate.point.tensor})) continue;
    found.emplace_back(resemblance, candidate.point).second.arrangement = resemblance.arrangement;
  }
  std::ranges::stable_sort(found, {}, [](const auto& each) { return each.first.distance; });
  while (found.size() > kMostTied ||
         (!found.empty() && found.back().first.distance > kTied * found[0].first.distance))
    found.pop_back();
  return found;
}

Matches Unplaced::matches(const std::vector<int>& steps, const Points& from) const {
  std::vector<std::pair<int, Match>> near;
  std::vector<std::pair<int, Match>> related;
  model_.evaluate(steps, from, [&](int step, const Values& value) {
    const bool has_enough = value.size() >= limits::kEnoughElements;
    for (const auto& [resemblance, point] : nearest_to(step, value)) {
      if (resemblance.distance < (has_enough ? limits::kNear : limits::kNearForFew)) {
        near.emplace_back(step, Match{point, distance(model_.values_of(point, step), value)});
      } else if (has_enough) {
        related.emplace_back(step, Match{point, resemblance.signs});
      }
    }
  });
  return {mutual_best(near), mutual_best(related)};
}

}  // namespace opcheck
