#include "checker/models/backward.h"

#include <numeric>

#include "checker/limits.h"

namespace opcheck {
namespace {

constexpr int kMostRegionsExplained = 4;

class Groups {
 public:
  explicit Groups(int count) : parents_(count) { std::iota(parents_.begin(), parents_.end(), 0); }

  int of(int member) {
    while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
    return member;
  }
  void join(int a, int b) { parents_[of(a)] = of(b); }

 private:
  std::vector<int> parents_;
};

class Regions {
 public:
  explicit Regions(const Model& model) : model_(model), carries_(model.trace.size()) {
    const ModelTrace& trace = model.trace;
    // A step that has a gradient is a member twice: as a target, and from `size` on as an input.
    const int size = trace.size();
    Groups groups(2 * size);
    for (int step = 0; step < size; ++step) {
      carries_[step] = has_gradient(step);
      for (const int read : trace[step].reads) {
        if (!carries_[read] || trace[step].formula.starts_with("backward(")) continue;
        carries_[step] = true;
        groups.join(step, has_gradient(read) ? size + read : read);
      }
    }
    std::map<int, size_t> places;
    for (int step = size; step-- > 0;) {
      if (trace[step].is_input() || !has_gradient(step)) continue;
      const auto [place, is_new] = places.try_emplace(groups.of(step), targets.size());
      (is_new ? targets.emplace_back() : targets[place->second]).push_back(step);
    }
  }

  bool has_gradient(int step) const {
    const ModelStep& own = model_.trace[step];
    return own.is_input() ? own.gradient.has_value()
                          : model_.is_cut(step) && model_.points.at(step).gradient;
  }

  SpanQuestion question(const std::vector<int>& own_targets) const {
    const ModelTrace& trace = model_.trace;
    const auto is_cut = [&](int step) {
      return model_.is_cut(step) && (has_gradient(step) || !carries_[step]);
    };
    const Span forward = trace.span_to(own_targets, is_cut);
    SpanQuestion question{.span = trace.with_rules(forward, is_cut), .order = 1};
    for (const int step : question.span.inputs) {
      const bool is_asked = has_gradient(step) && std::ranges::binary_search(forward.inputs, step);
      question.got.push_back(is_asked ? model_.gradient_at(step) : Values());
    }
    question.cotangents = collect(forward.targets, [&](int x) { return model_.gradient_at(x); });
    for (const int step : forward.steps) {
      for (const int read : trace[step].reads) {
        if (!trace[step].is_alias && model_.is_cut(read) && !is_cut(read))
          question.passed.insert(read);
      }
    }
    return question;
  }

  std::vector<std::vector<int>> targets;  // by region, from the last

 private:
  const Model& model_;
  std::vector<bool> carries_;  // a recorded gradient flows back through it
};

// How far the recorded gradients lie from the exact ones, in the regions that have any of `wanted`.
std::map<int, double> distances_before(const Model& model, const std::vector<int>& wanted) {
  const Regions regions(model);
  std::map<int, double> found;
  for (const std::vector<int>& targets : regions.targets) {
    const Span span = model.trace.span_to(targets, [&](int x) { return regions.has_gradient(x); });
    if (std::ranges::find_first_of(span.inputs, wanted) == span.inputs.end()) continue;
    const SpanQuestion question = regions.question(targets);
    const Arrays exact = exact_gradients(model, question);
    for (size_t i = 0; i < exact.size(); ++i) {
      if (question.got[i]) found[question.span.inputs[i]] = distance(question.got[i], exact[i]);
    }
  }
  return found;
}

// A model may use a tensor for more or for less than the reference does, and so give it another
// gradient. If the gradients before it are right without it, it loses its own.
bool drop_if_it_means_something_else(Model& model, int step) {
  if (model.trace[step].is_input()) return false;
  const Regions regions(model);
  std::vector<int> before =
      model.trace.span_to({step}, [&](int x) { return regions.has_gradient(x); }).inputs;
  std::erase_if(before, [&](int x) { return !regions.has_gradient(x); });
  const std::map<int, double> with = distances_before(model, before);
  const std::optional<int> gradient = std::exchange(model.points.at(step).gradient, std::nullopt);
  const std::map<int, double> without = distances_before(model, before);
  const bool is_nearer = std::ranges::any_of(before, [&](int x) {
    return with.contains(x) && without.contains(x) &&
           limits::kClearlyNearer * without.at(x) < with.at(x);
  });
  if (!is_nearer) model.points.at(step).gradient = gradient;
  return is_nearer;
}

// Whether the region only gives one tensor another name, and both have the same gradient.
bool is_copy(const Model& model, const std::vector<int>& targets) {
  const ModelStep& own = model.trace[targets[0]];
  if (targets.size() > 1 || !own.is_alias || !model.is_cut(own.reads[0])) return false;
  return model.points.at(own.reads[0]).gradient == model.points.at(targets[0]).gradient;
}

}  // namespace

std::vector<LayerCheck> check_backward_pass(Model& model) {
  std::map<std::vector<int>, std::vector<LayerCheck>> known;  // by the region's targets
  int explained = 0;
  const auto check_all = [&](const Regions& regions) {
    for (const std::vector<int>& targets : regions.targets) {
      if (known.contains(targets) || is_copy(model, targets)) continue;
      if (model.settings.on_layer) {
        model.settings.on_layer(1, model.label_of(targets[0]),
                                1 - (static_cast<double>(targets[0]) / model.trace.size()));
      }
      SpanQuestion question = regions.question(targets);
      if (std::ranges::none_of(question.got, [](const Values& x) { return bool(x); })) continue;
      question.wants_cause = explained < kMostRegionsExplained;
      std::vector<LayerCheck> checks = check_span(model, question);
      for (const LayerCheck& each : checks) {
        if (each.failed() && drop_if_it_means_something_else(model, each.step)) {
          std::erase_if(known, [&](const auto& entry) { return contains(entry.first, each.step); });
          return false;
        }
      }
      explained += std::ranges::any_of(checks, &LayerCheck::failed) ? 1 : 0;
      known[targets] = std::move(checks);
    }
    return true;
  };
  while (!check_all(Regions(model))) {
  }
  std::vector<LayerCheck> all;
  for (auto& [targets, checks] : known) std::ranges::move(checks, std::back_inserter(all));
  // A gradient is complete once the backward pass has reached the first use of its tensor.
  std::ranges::stable_sort(all, std::greater(), [&](const LayerCheck& each) {
    const auto computes = [&](int step) { return !model.trace[step].is_constant; };
    const auto first = std::ranges::find_if(each.span.steps, computes);
    return first != each.span.steps.end() ? *first : each.step;
  });
  return all;
}

}  // namespace opcheck
