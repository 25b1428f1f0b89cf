#include "checker/models/forward.h"

#include "checker/limits.h"
#include "checker/models/blame.h"
#include "checker/models/naming.h"
#include "ops/graph/evaluate.h"

namespace opcheck {
namespace {

// In steps: about one layer of a transformer. A search by value looks twice as far ahead, since
// the next layer may have a step that a tensor is nearer to.
constexpr int kWindow = 128;
constexpr int kMostCauses = 8;
constexpr int kMostRefined = 4;
constexpr size_t kMostGuesses = 12;
constexpr size_t kMostWitnesses = 12;

class Walk {
 public:
  Walk(Model& model, Unplaced& unplaced)
      : model_(model),
        trace_(model.trace),
        unplaced_(unplaced),
        named_(named_points(model.trace, model.recording)) {
    for (const auto& [step, point] : named_) ++claims_[point.tensor];
    for (const RecordedEntry& entry : model.recording.entries) {
      if (!claims_.contains(entry.tensor)) unplaced.add(entry);
    }
    for (int step = 0; trace_[step].is_input(); ++step) {
      if (trace_[step].is_argument) unplaced.remove(trace_[step].tensor);
    }
  }

  std::vector<LayerCheck> run() {
    for (int at = 0, reach = kWindow; at < trace_.size();) {
      const size_t before = model_.points.size();
      at = walk(at, reach);
      reach = model_.points.size() > before ? kWindow : 2 * reach;
    }
    std::ranges::sort(checks_, {}, &LayerCheck::step);
    return std::move(checks_);
  }

 private:
  // Takes the proposals for `reach` steps, up to the first that is wrong. Says where to go on.
  int walk(int first, int reach) {
    const int end = std::min(first + (2 * reach), trace_.size());
    const int limit = end == trace_.size() ? end : first + reach;
    const Matches found = unplaced_.matches(open_steps(first, end), model_.points);
    Points proposals(named_.lower_bound(first), named_.lower_bound(end));
    for (const auto& [step, match] : found.near) proposals[step] = match.point;
    if (found.near.empty() && proposals.lower_bound(limit) == proposals.begin()) {
      if (const std::optional<int> step = take_a_guess(found, end)) return *step + 1;
    }
    for (const auto& [step, point] : proposals) {
      if (step >= limit) break;
      if (model_.is_cut(step)) continue;
      if (model_.settings.on_layer)
        model_.settings.on_layer(0, point.name, static_cast<double>(step) / trace_.size());
      if (const std::optional<int> next = take(step, point, proposals, end)) return *next;
    }
    return limit;
  }

  std::vector<int> open_steps(int first, int end) const {
    std::vector<int> steps;
    for (int step = first; step < end; ++step) {
      if (unplaced_.suits(step) && !model_.is_cut(step) && !named_.contains(step))
        steps.push_back(step);
    }
    return steps;
  }

  // Runs `work` as if the step had this point.
  template <class Work>
  auto supposing(int step, const Point& point, const Work& work) {
    model_.points[step] = point;
    auto result = work();
    model_.points.erase(step);
    return result;
  }

  LayerCheck check(int step, const Point& point, bool wants_cause) {
    return supposing(step, point, [&] {
      return check_span(model_, {.span = model_.span_to({step}),
                                 .got = {model_.recorded_at(step)},
                                 .wants_cause = wants_cause})[0];
    });
  }

  void keep(int step, const Point& point) {
    model_.points[step] = point;
    unplaced_.remove(point.tensor);
  }

  void keep_wrong(const Point& point, LayerCheck found) {
    if (found.failed() && took_another_branch(found.step)) {
      found.check = {"reference", 0, found.check.tensor, Status::kInconclusive};
      found.check.message =
          "on the model's values, the reference's control flow takes another branch than on its "
          "own";
    } else if (found.failed() && failures_++ < kMostCauses) {
      found = check(found.step, point, true);
    }
    keep(found.step, point);
    checks_.push_back(std::move(found));
  }

  // Says where the walk starts anew, if the other proposals may no longer hold.
  std::optional<int> take(int step, const Point& point, const Points& proposals, int end) {
    if (is_copy(step, point)) {
      keep(step, point);
      return std::nullopt;
    }
    LayerCheck found = check(step, point, false);
    if (!found.failed()) {
      keep(step, point);
      checks_.push_back(std::move(found));
      return std::nullopt;
    }
    if (!trace_[step].is_result && means_something_else(step, point, proposals)) {
      drop(step, point);
      return std::nullopt;
    }
    if (const std::optional<int> earlier = refine(found.span, end)) return *earlier + 1;
    keep_wrong(point, std::move(found));
    return step + 1;
  }

  // Whether the step is only another name for a point that has this very tensor.
  bool is_copy(int step, const Point& point) const {
    while (trace_[step].is_alias) {
      step = trace_[step].reads[0];
      if (model_.is_cut(step)) return model_.points.at(step).tensor == point.tensor;
    }
    return false;
  }

  void drop(int step, const Point& point) {
    unplaced_.reject(step, point.tensor);
    if (named_.erase(step) > 0 && --claims_[point.tensor] == 0)
      unplaced_.add({point.name, point.tensor});
  }

  // The steps that follow from one, up to `end`, each with whether a product lies between the two.
  std::map<int, bool> steps_after(int first, int end) const {
    std::map<int, bool> reached{{first, false}};
    for (int step = first + 1; step < end; ++step) {
      for (const int read : trace_[step].reads) {
        if (reached.contains(read) && !model_.is_cut(step))
          reached[step] |= reached.at(read) || trace_[step].has_product;
      }
    }
    reached.erase(first);
    return reached;
  }

  bool means_something_else(int step, const Point& point, Points proposals) {
    // Where little was recorded, the next tensor may lie far ahead.
    proposals.insert(named_.upper_bound(step), named_.end());
    std::vector<int> witnesses;
    std::set<int> tensors{point.tensor};
    for (const auto& [later, _] : steps_after(step, proposals.rbegin()->first + 1)) {
      if (witnesses.size() == kMostWitnesses ||
          (!witnesses.empty() && later > step + (2 * kWindow)))
        break;
      if (proposals.contains(later) && tensors.insert(proposals.at(later).tensor).second)
        witnesses.push_back(later);
    }
    const auto distances = [&] {
      std::vector<double> found;
      model_.evaluate(witnesses, model_.points, [&](int later, const Values& value) {
        found.push_back(distance(model_.values_of(proposals.at(later), later), value));
      });
      return found;
    };
    const std::vector<double> without = distances();
    const std::vector<double> with = supposing(step, point, distances);
    for (size_t i = 0; i < witnesses.size(); ++i) {
      if (limits::kClearlyNearer * without[i] < with[i]) return true;
    }
    return false;
  }

  // After a gross fault, a tensor lies too far from its step to be matched. But if it is taken for
  // that step, then later tensors match again. One must lie behind a product, since a layer's
  // weights are what tells it from the next layer.
  bool explains_later_tensors(int step, const Point& point, const Matches& before, int end) {
    const std::map<int, bool> later = steps_after(step, end);
    std::vector<int> steps;
    for (const auto& [each, is_behind_product] : later) {
      if (unplaced_.suits(each) && is_behind_product && !named_.contains(each))
        steps.push_back(each);
    }
    const Matches now =
        supposing(step, point, [&] { return unplaced_.matches(steps, model_.points); });
    return std::ranges::any_of(now.near, [&](const auto& entry) {
      const auto& [at, match] = entry;
      double known = limits::kNear;
      for (const auto& [_, other] : before.near) {
        if (other.point.tensor == match.point.tensor) known = other.distance;
      }
      return match.point.tensor != point.tensor && limits::kClearlyNearer * match.distance < known;
    });
  }

  // Gives the step of the first related tensor, if any, that explains later ones.
  std::optional<int> take_a_guess(const Matches& found, int end,
                                  const std::vector<int>* among = nullptr) {
    size_t tried = 0;
    for (const auto& [step, match] : found.related) {
      if (among != nullptr && !std::ranges::binary_search(*among, step)) continue;
      if (++tried > kMostGuesses) break;
      if (!explains_later_tensors(step, match.point, found, std::min(end, step + (2 * kWindow))))
        continue;
      keep_wrong(match.point, check(step, match.point, false));
      return step;
    }
    return std::nullopt;
  }

  // A span that fails may hold an earlier tensor, which its fault has made hard to recognise.
  std::optional<int> refine(const Span& span, int end) {
    if (failures_ >= kMostRefined) return std::nullopt;
    std::vector<int> steps = open_steps(span.targets[0], end);
    const size_t later = steps.size();
    std::ranges::copy_if(span.steps, std::back_inserter(steps), [&](int step) {
      return step != span.targets[0] && unplaced_.suits(step);
    });
    if (steps.size() == later) return std::nullopt;
    const std::vector<int> inside(span.steps.begin(), span.steps.end() - 1);
    return take_a_guess(unplaced_.matches(steps, model_.points), end, &inside);
  }

  // The trace holds only for the branches that the reference took on its own values.
  bool took_another_branch(int step) const {
    const std::string& module = trace_[step].place.module;
    return std::ranges::any_of(trace_.assumptions(), [&](int assumption) {
      const std::optional<std::string> block = block_of(trace_[assumption].place.module);
      if (assumption > step || (block && block != block_of(module))) return false;
      const Span span = model_.span_to({assumption});
      const Program program(trace_.signature_of(span));
      const Arrays inputs = collect(span.inputs, [&](int x) { return model_.recorded_at(x); });
      const Values holds = evaluate(program.graph(), program.graph().assumptions, inputs).at(0);
      return count_if([](double v) { return v == 0; }, holds) > 0;
    });
  }

  Model& model_;
  const ModelTrace& trace_;
  Unplaced& unplaced_;
  Points named_;
  std::map<int, int> claims_;  // how many named points each tensor has
  std::vector<LayerCheck> checks_;
  int failures_ = 0;
};

}  // namespace

std::vector<LayerCheck> check_forward_pass(Model& model, Unplaced& unplaced) {
  return Walk(model, unplaced).run();
}

}  // namespace opcheck
