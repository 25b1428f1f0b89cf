// Judges results that come in tiles (checker/budget/tiled.h).
#include <numeric>

#include "checker/budget/tiled.h"
#include "checker/checks/comparison.h"
#include "checker/checks/verification.h"

namespace opcheck {
namespace {

// A result that does not pass is given samples in these stages.
enum class Stage : uint8_t { kElements, kAverages, kMoreSamples };
constexpr std::array kStages{Stage::kElements, Stage::kAverages, Stage::kMoreSamples};

int samples_at(Stage stage) {
  return stage == Stage::kMoreSamples ? limits::kMoreSamples : limits::kSamples;
}

// For the averages that is all of its tiles, and otherwise those with an element over its budget.
bool needs_samples(Stage stage, const Scores& scores, bool is_rough) {
  if (stage == Stage::kElements) return is_rough && scores.over > 0;
  if (stage == Stage::kAverages)
    return is_rough && std::max(scores.root_mean_square, std::abs(scores.drift)) > 1;
  return scores.over > 0 && scores.over <= limits::kMostDoubts &&
         scores.largest < limits::kBeyondDoubt;
}

// The scores of results with the same allowances, of whose expected values none is kept.
class Stream {
 public:
  Stream(const Verification& verification, const Invocation& invocation, const TiledResults& tiled,
         const Precision& precision)
      : verification_(verification),
        invocation_(invocation),
        tiled_(tiled),
        precision_(precision),
        scores_(tiled.parts().size()),
        samples_(tiled.parts().size(), kRoughly) {}

  // By slot. Nothing unless they all pass, and tell something.
  std::optional<std::map<size_t, Scores>> passed() {
    for (const auto& [slot, tile] : tiled_.parts()) {
      if (!got_.contains(slot))
        got_[slot] = tiled_.behind_views(slot, invocation_.seen.outputs[slot]);
      if (!got_[slot]) return std::nullopt;
    }
    std::vector<size_t> all(scores_.size());
    std::iota(all.begin(), all.end(), 0);
    take(all, kRoughly);
    for (const Stage stage : kStages) {
      const std::vector<size_t> doubts = in_doubt(stage);
      // The worst tile goes first, since it may settle the verdict.
      if (stage == Stage::kElements && doubts.size() > 1) {
        const size_t worst =
            std::ranges::max(doubts, {}, [&](size_t k) { return scores_[k].elements.largest; });
        take({worst}, samples_at(stage));
        if (scores_[worst].elements.largest >= limits::kBeyondDoubt) return std::nullopt;
      }
      take(in_doubt(stage), samples_at(stage));
    }
    const std::map<size_t, Scores> scores = by_slot();
    const auto is_pass = [](const auto& each) {
      return each.second.passed() && each.second.unbounded == 0 && each.second.smallest_fault < 1;
    };
    return std::ranges::all_of(scores, is_pass) ? std::optional(scores) : std::nullopt;
  }

 private:
  Criterion criterion(size_t slot, const Expected* expected) const {
    const Slot& result = verification_.program().level(invocation_.order).outputs[slot];
    return {expected, tolerance_of(verification_.spec(), result), invocation_.coarsen != nullptr};
  }

  void take(const std::vector<size_t>& parts, int samples) {
    tiled_.sample(parts, invocation_.inputs, precision_, samples, [&](size_t k, Expected expected) {
      const auto& [slot, tile] = tiled_.parts()[k];
      if (invocation_.coarsen) invocation_.coarsen(expected);
      scores_[k] = score_part(part_of(got_.at(slot), tile.place), criterion(slot, &expected));
      samples_[k] = samples;
    });
  }

  std::map<size_t, Scores> by_slot() const {
    std::map<size_t, std::vector<PartScores>> parts;
    for (size_t k = 0; k < scores_.size(); ++k) parts[tiled_.parts()[k].slot].push_back(scores_[k]);
    std::map<size_t, Scores> scores;
    for (const auto& [slot, each] : parts) scores[slot] = score_of_parts(each);
    return scores;
  }

  std::vector<size_t> in_doubt(Stage stage) const {
    const std::map<size_t, Scores> wholes = by_slot();
    std::vector<size_t> doubts;
    for (size_t k = 0; k < scores_.size(); ++k) {
      const size_t slot = tiled_.parts()[k].slot;
      if (needs_samples(stage, wholes.at(slot), samples_[k] == kRoughly) &&
          (stage == Stage::kAverages || scores_[k].elements.over > 0) &&
          !criterion(slot, nullptr).tolerance)
        doubts.push_back(k);
    }
    return doubts;
  }

  const Verification& verification_;
  const Invocation& invocation_;
  const TiledResults& tiled_;
  const Precision& precision_;
  std::map<size_t, Values> got_;
  // By part.
  std::vector<PartScores> scores_;
  std::vector<int> samples_;
};

}  // namespace

bool Verification::streams(int order) const {
  double elements = 0;
  for (const Slot& slot : program().level(order).outputs) {
    if (!slot.present()) continue;
    // Other results may have to follow the kernel's choice of these.
    if (program().graph()[slot.node].on_grid || !is_float(slot.dtype)) return false;
    elements += static_cast<double>(element_count(slot.shape));
  }
  return elements > limits::kMostHeldElements && !needs_whole_budget(spec()) &&
         is_tiled(program(), order);
}

void Verification::hold(Invocation& invocation) const {
  if (!std::exchange(invocation.is_streamed, false)) return;
  invocation.expected = reference(program(), invocation.order, invocation.inputs,
                                  precision_of_slots(), kTilesRoughly);
}

bool Verification::passes_streamed(const Invocation& invocation) {
  const std::vector<Slot>& slots = program().level(invocation.order).outputs;
  const auto is_new = [&](size_t i) {
    return invocation.seen.outputs[i] && !repeats_first(invocation, i);
  };
  std::map<size_t, Scores> scores;
  for (const auto& [precision, roots] : by_precision(slots, precision_of_slots(), is_new)) {
    const std::optional<TiledResults> tiled = TiledResults::of(program(), invocation.order, roots);
    auto passed = tiled ? Stream(*this, invocation, *tiled, precision).passed() : std::nullopt;
    if (!passed) return false;
    scores.merge(*passed);
  }
  expected_something = expected_something || invocation.order == 0;
  for (const auto& [i, each] : scores) {
    Check check{.worst_ratio = each.worst(), .is_rough = true};
    if (!invocation.coarsen) {
      check.smallest_fault = each.smallest_fault;
      check.smallest_lone_fault = each.smallest_lone_fault;
    }
    record("reference", invocation, slots[i].name, std::move(check));
  }
  return true;
}

void Verification::refine(Invocation& invocation, std::map<size_t, Scores>& scores) const {
  for (const Stage stage : kStages) {
    Arrays doubts(invocation.expected.size());
    for (const auto& [i, each] : scores) {
      const Expected& expected = invocation.expected[i];
      const Criterion held = criterion(invocation, i);
      if (!expected.is_tiled || expected.samples == 0 || held.tolerance ||
          !needs_samples(stage, each, expected.is_rough))
        continue;
      doubts[i] =
          stage == Stage::kAverages
              ? Values::constant(expected.value.shape(), 1)
              : Values::compact(map_to<float>([](double r) { return r > 1; },
                                              error_ratios(invocation.seen.outputs[i], held)));
    }
    if (std::ranges::none_of(doubts, [](const Values& x) { return static_cast<bool>(x); }))
      continue;
    invocation.expected =
        refined(program(), invocation.order, invocation.inputs, precision_of_slots(),
                samples_at(stage), doubts, std::move(invocation.expected));
    for (auto& [i, each] : scores) {
      if (!doubts[i]) continue;
      if (invocation.coarsen) invocation.coarsen(invocation.expected[i]);
      each = score(invocation.seen.outputs[i], criterion(invocation, i));
    }
  }
}

}  // namespace opcheck
