#include "checker/hunt/explorer.h"

#include "checker/data/integers.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

using Kind = Factor::Kind;

constexpr int kCandidates = 12;
constexpr size_t kPatience = 3;  // trials set aside before a choice becomes rarer
constexpr int64_t kWarmUp = 60;  // trials with small tiles only

}  // namespace

Explorer::Explorer(const Space& space, uint64_t seed) : space_(space), random_(seed) {}

// How often a choice that never gave a verdict was tried. The kernel may not support it.
size_t Explorer::refusals(size_t factor, size_t choice) const {
  const Pair alone{factor, choice, factor, choice};
  return covered_.contains(alone) || !set_aside_.contains(alone) ? 0 : set_aside_.at(alone);
}

// One odd thing can hide another: nothing shows in an empty tensor, or behind an unsupported
// attribute. So the share of factors that leave the written case differs from trial to trial.
Variant Explorer::candidate() {
  Variant variant = space_.as_written();
  const size_t boldness = std::array<size_t, 4>{15, 35, 60, 90}.at(count_ % 4);
  for (size_t i = 0; i < variant.choices.size(); ++i) {
    const Factor& factor = space_.factors()[i];
    const size_t chance = factor.kind == Kind::kSize ? std::max<size_t>(boldness, 50) : boldness;
    if (below(100) < chance) variant.choices[i] = below(factor.choices.size());
    const size_t refused = refusals(i, variant.choices[i]);
    if (refused > kPatience && below(refused) >= kPatience) variant.choices[i] = 0;
    const std::string& choice = factor.choices[variant.choices[i]];
    const bool is_rare = factor.kind == Kind::kSize && (choice == "0" || choice == "very long");
    if (is_rare && (below(2) == 0 || (choice != "0" && count_ < kWarmUp / 2)))
      variant.choices[i] = 0;
  }
  return variant;
}

int64_t Explorer::draw_size(const std::string& choice, const Shape& sizes) {
  const int64_t tile = int64_t{4} << below(count_ < kWarmUp ? 4 : 8);
  if (choice == "small") return 3 + static_cast<int64_t>(below(5));
  if (choice == "a tile") return tile;
  if (choice == "a tile less one") return tile - 1;
  if (choice == "a tile and one") return tile + 1;
  if (choice == "a tile and a half") return tile * 3 / 2;
  if (choice == "equal to another") return sizes[below(sizes.size())];
  if (choice == "very long") return std::array<int64_t, 4>{1031, 4099, 65'539, 70'144}.at(below(4));
  return std::stoll(choice);
}

void Explorer::draw_sizes(Variant& variant) {
  const std::vector<Factor>& factors = space_.factors();
  bool sweeps = false;
  for (size_t i = 0; i < factors.size(); ++i)
    sweeps = sweeps || factors[i].choices[variant.choices[i]].starts_with("sweep");
  for (const bool equal : {false, true}) {
    for (size_t i = 0; i < factors.size() && factors[i].kind == Kind::kSize; ++i) {
      const std::string& choice = factors[i].choices[variant.choices[i]];
      if (variant.choices[i] == 0 || (choice == "equal to another") != equal) continue;
      variant.sizes[i] = space_.geometry().dimensions[i].nearest(draw_size(choice, variant.sizes));
    }
  }
  // Half of the sweeps get room for all 65,536 values.
  const std::vector<Axis>& axes = space_.geometry().tensors[0].axes;
  if (!sweeps || below(2) == 0 || axes.empty() || axes.back().dimension < 0) return;
  const int last = axes.back().dimension;
  variant.choices[last] = factors[last].choices.size() - 1;
  variant.sizes[last] = space_.geometry().dimensions[last].nearest(65'536);
}

// Gives up choices until the op takes the variant, and sizes until it is cheap.
bool Explorer::fit(Variant& variant) {
  const std::vector<Factor>& factors = space_.factors();
  const Variant written = space_.as_written();
  const auto is_long = [&](size_t i) {
    return factors[i].choices[variant.choices[i]] == "very long";
  };
  for (int attempt = 0; attempt < 64; ++attempt) {
    const std::optional<Program> program = space_.program(variant);
    if (!program) {
      const size_t i = below(factors.size());
      variant.choices[i] = 0;
      if (factors[i].kind == Kind::kSize) variant.sizes[i] = written.sizes[i];
      continue;
    }
    const int64_t longest = variant.sizes.empty() ? 0 : std::ranges::max(variant.sizes);
    const double budget = longest > 1000 ? 6e7 : (count_ < kWarmUp ? 2e6 : 1e7);
    if (work_of(program->graph(), program->level(0).roots()) <= budget) return true;
    // The largest size gives way, but one very long axis is kept to the last.
    std::optional<size_t> victim;
    const auto weight = [&](size_t i) {
      return is_long(i) && variant.sizes[i] == longest &&
                     std::ranges::count(variant.sizes, longest) == 1
                 ? 0
                 : variant.sizes[i];
    };
    const auto smaller = [&](size_t i) {
      return space_.geometry().dimensions[i].nearest(
          std::min<int64_t>((variant.sizes[i] + 2) / 4, 67));
    };
    for (size_t i = 0; i < variant.sizes.size(); ++i) {
      if (variant.sizes[i] > 1 && smaller(i) < variant.sizes[i] &&
          (!victim || weight(i) > weight(*victim)))
        victim = i;
    }
    if (!victim) return true;
    variant.sizes[*victim] = smaller(*victim);
    variant.choices[*victim] =
        std::ranges::find(factors[*victim].choices, "small") - factors[*victim].choices.begin();
  }
  return false;
}

std::vector<Explorer::Pair> Explorer::pairs_of(const Variant& variant) const {
  std::vector<Pair> pairs;
  for (size_t a = 0; a < variant.choices.size(); ++a) {
    for (size_t b = a; b < variant.choices.size(); ++b)
      pairs.push_back({a, variant.choices[a], b, variant.choices[b]});
  }
  return pairs;
}

std::optional<Variant> Explorer::next() {
  Variant best;
  int64_t most = -1;
  for (int i = 0; i < kCandidates; ++i) {
    const Variant variant = candidate();
    const int64_t fresh = std::ranges::count_if(pairs_of(variant), [&](const Pair& pair) {
      return !tried_.contains(pair) &&
             std::max(refusals(pair[0], pair[1]), refusals(pair[2], pair[3])) <= kPatience;
    });
    if (fresh > most) best = variant;
    most = std::max(most, fresh);
  }
  best.seed += ++count_;
  best.window = static_cast<int64_t>(below(65'536));
  for (const Pair& pair : pairs_of(best)) tried_.insert(pair);
  draw_sizes(best);
  return space_.factors().empty() || fit(best) ? std::optional(best) : std::nullopt;
}

void Explorer::cover(const Variant& variant) {
  for (const Pair& pair : pairs_of(variant)) covered_.insert(pair);
}

void Explorer::set_aside(const Variant& variant) {
  for (const Pair& pair : pairs_of(variant)) {
    if (++set_aside_[pair] == 1 && !covered_.contains(pair)) tried_.erase(pair);
  }
}

void Explorer::summarise(HuntSummary& summary) const {
  const std::vector<Factor>& factors = space_.factors();
  for (size_t a = 0; a < factors.size(); ++a) {
    for (size_t b = a + 1; b < factors.size(); ++b)
      summary.pairs += std::ssize(factors[a].choices) * std::ssize(factors[b].choices);
  }
  for (const auto& [a, choice, b, other] : covered_) {
    if (a != b) ++summary.pairs_covered;
    if (a == b) summary.covered[factors[a].name].push_back(factors[a].choices[choice]);
  }
}

}  // namespace opcheck
