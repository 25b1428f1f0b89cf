#include "checker/hunt/explorer.h"

#include <bit>

#include "checker/budget/cost.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

using Kind = Factor::Kind;

constexpr int kCandidates = 12;
constexpr int64_t kWarmUp = 60;  // trials with small tiles only

// The kind of size that this is, or is most like.
SizeKind kind_of(int64_t size) {
  using enum SizeKind;
  const auto is_tile = [](int64_t n) { return n >= 4 && std::has_single_bit<uint64_t>(n); };
  if (size <= 2) return std::array{kZero, kOne, kTwo}.at(size);
  if (is_tile(size)) return kTile;
  if (size < 8) return kSmall;
  if (is_tile(size + 1)) return kTileLessOne;
  return size % 2 == 1 ? kTileAndOne : kTileAndAHalf;
}

size_t choice_for(const Factor& factor, int64_t size) {
  return factor.choices.size() > 1 ? static_cast<size_t>(kind_of(size)) : 0;
}

SizeKind size_kind(const Variant& variant, size_t factor) {
  return factor < variant.sizes.size() ? static_cast<SizeKind>(variant.choices[factor])
                                       : SizeKind::kAsWritten;
}

}  // namespace

Explorer::Explorer(const Space& space, uint64_t seed)
    : space_(space), random_(seed), declines_(space) {
  declines_.add(space.as_written(), true);
  plan_changes();
}

// The likeliest first: the usual neighbours of each size and all that is no float's values, then
// the other sizes that kernels have a path for, among the values.
void Explorer::plan_changes() {
  std::vector<Change> early;
  const std::vector<Factor>& factors = space_.factors();
  for (size_t i = 0; i < factors.size(); ++i) {
    const Factor& factor = factors[i];
    if (factor.kind != Kind::kSize) {
      const bool is_early = factor.kind == Kind::kValues
                                ? !is_float(space_.geometry().tensors[factor.subject].dtype)
                                : factor.kind != Kind::kLayout && factor.choices.size() <= 4;
      for (size_t choice = 1; choice < factor.choices.size(); ++choice)
        (is_early ? early : changes_).push_back({i, choice});
      continue;
    }
    const Dimension& dimension = space_.geometry().dimensions[i];
    const int64_t n = dimension.written;
    std::set<int64_t> planned{n};
    for (const int64_t wanted :
         Shape{2 * n, n + 1, 1, n - 1, 2, 3, 4, 8, 16, 32, 64, 128, 256, 512}) {
      const int64_t size = dimension.nearest(wanted);
      if (planned.insert(size).second)
        (planned.size() <= 4 ? early : changes_).push_back({i, choice_for(factor, size), size});
    }
  }
  for (std::vector<Change>* group : {&changes_, &early}) {
    for (size_t i = group->size(); i > 1; --i) std::swap((*group)[i - 1], (*group)[below(i)]);
  }
  changes_.insert(changes_.end(), early.begin(), early.end());
}

Variant Explorer::changed(const Change& change) {
  Variant variant = space_.as_written();
  variant.choices[change.factor] = change.choice;
  if (change.factor < variant.sizes.size()) {
    variant.sizes[change.factor] = change.size;
    if (!space_.geometry().is_of_library() && below(2) == 0) tie_family(variant, change.factor);
  }
  declines_.avoid(variant, random_);
  return variant;
}

void Explorer::tie_family(Variant& variant, size_t leader) const {
  const std::vector<Dimension>& dimensions = space_.geometry().dimensions;
  for (size_t i = 0; i < dimensions.size(); ++i) {
    if (dimensions[i].family < 0 || dimensions[i].family != dimensions[leader].family) continue;
    variant.choices[i] = variant.choices[leader] % space_.factors()[i].choices.size();
    variant.sizes[i] = dimensions[i].nearest(variant.sizes[leader]);
  }
}

// One odd thing can hide another: nothing shows in an empty tensor, or behind an unsupported
// attribute. So the share of factors that leave the written case differs from trial to trial.
Variant Explorer::candidate() {
  Variant variant = space_.as_written();
  const size_t boldness = std::array<size_t, 4>{15, 35, 60, 90}.at(count_ / 2 % 4);
  bool has_empty = false;
  for (size_t i = 0; i < variant.choices.size(); ++i) {
    const Factor& factor = space_.factors()[i];
    const size_t chance = factor.kind == Kind::kSize ? std::max<size_t>(boldness, 50) : boldness;
    if (below(100) < chance) variant.choices[i] = below(factor.choices.size());
    if (factor.kind == Kind::kForwardMode) variant.choices[i] = below(2);
    // Each of these takes many calls.
    if (factor.kind == Kind::kFurtherCheck) variant.choices[i] = below(4) == 0 ? 1 : 0;
    const bool is_empty = size_kind(variant, i) == SizeKind::kZero;
    const bool is_rare = is_empty || size_kind(variant, i) == SizeKind::kVeryLong;
    if (is_rare && (below(2) == 0 || (!is_empty && count_ < kWarmUp / 2))) variant.choices[i] = 0;
    // One empty axis hides what another would show.
    if (is_empty && variant.choices[i] > 0 && std::exchange(has_empty, true))
      variant.choices[i] = 0;
  }
  draw_sizes(variant);
  declines_.avoid(variant, random_);
  return variant;
}

int64_t Explorer::draw_size(SizeKind kind, const Shape& sizes) {
  const int64_t tile = int64_t{4} << below(count_ < kWarmUp ? 4 : 8);
  switch (kind) {
    case SizeKind::kSmall: return 3 + static_cast<int64_t>(below(5));
    case SizeKind::kTile: return tile;
    case SizeKind::kTileLessOne: return tile - 1;
    case SizeKind::kTileAndOne: return tile + 1;
    case SizeKind::kTileAndAHalf: return tile * 3 / 2;
    case SizeKind::kEqualToAnother: return sizes[below(sizes.size())];
    case SizeKind::kVeryLong:
      return std::array<int64_t, 4>{1031, 4099, 65'539, 70'144}.at(below(4));
    default: return static_cast<int64_t>(kind) - static_cast<int64_t>(SizeKind::kZero);
  }
}

void Explorer::draw_sizes(Variant& variant) {
  const std::vector<Factor>& factors = space_.factors();
  bool sweeps = false;
  for (size_t i = 0; i < factors.size(); ++i)
    sweeps = sweeps || (factors[i].kind == Kind::kValues &&
                        factors[i].patterns[variant.choices[i]].pattern == Pattern::kSweep);
  for (const bool equal : {false, true}) {
    for (size_t i = 0; i < factors.size() && factors[i].kind == Kind::kSize; ++i) {
      const SizeKind choice = size_kind(variant, i);
      if (variant.choices[i] == 0 || (choice == SizeKind::kEqualToAnother) != equal) continue;
      variant.sizes[i] = space_.geometry().dimensions[i].nearest(draw_size(choice, variant.sizes));
    }
  }
  const std::vector<Dimension>& dimensions = space_.geometry().dimensions;
  for (size_t i = 0; i < dimensions.size(); ++i) {
    if (std::cmp_equal(dimensions[i].family, i) && !space_.geometry().is_of_library() &&
        below(2) == 0)
      tie_family(variant, i);
  }
  // Half of the sweeps get room for all 65,536 values.
  if (!sweeps || below(2) == 0) return;
  const std::vector<Axis>& axes = space_.geometry().tensors[0].axes;
  if (axes.empty() || axes.back().dimension < 0) return;
  const int last = axes.back().dimension;
  variant.choices[last] = factors[last].choices.size() - 1;
  variant.sizes[last] = space_.geometry().dimensions[last].nearest(65'536);
}

double Explorer::growth_of(const Shape& sizes) const {
  double growth = 1;
  for (size_t i = 0; i < sizes.size(); ++i) {
    growth *= static_cast<double>(std::max<int64_t>(sizes[i], 1)) /
              static_cast<double>(std::max<int64_t>(space_.geometry().dimensions[i].written, 1));
  }
  return growth;
}

// Time is taken to grow with each size at most in proportion.
void Explorer::note_time(const Variant& variant, double seconds) {
  constexpr double kLongestCall = 0.03;
  if (contains(variant.sizes, 0)) return;
  const double room = kLongestCall / seconds;
  longest_.resize(variant.sizes.size());
  for (size_t i = 0; i < longest_.size(); ++i) {
    const auto written = static_cast<double>(space_.geometry().dimensions[i].written);
    longest_[i] =
        std::max({longest_[i], room * static_cast<double>(variant.sizes[i]), (2 * written) + 3});
  }
  most_growth_ = std::max({most_growth_, room * growth_of(variant.sizes), 4.0});
}

void Explorer::note_too_slow(const Variant& variant) {
  if (const std::shared_ptr<const Program> program = space_.program(variant))
    most_work_ = std::min(most_work_, work_of(program->graph(), program->at_order(0).roots()) / 4);
}

void Explorer::hold_back(Variant& variant) const {
  const std::vector<Dimension>& dimensions = space_.geometry().dimensions;
  const auto halve = [&](size_t i) {
    const int64_t size = dimensions[i].nearest((variant.sizes[i] + 1) / 2);
    variant.sizes[i] = size < variant.sizes[i] ? size : dimensions[i].written;
    variant.choices[i] = choice_for(space_.factors()[i], variant.sizes[i]);
  };
  for (size_t i = 0; i < longest_.size(); ++i) {
    while (static_cast<double>(variant.sizes[i]) > longest_[i]) halve(i);
  }
  for (size_t i = 0; !longest_.empty() && growth_of(variant.sizes) > most_growth_;
       i = (i + 1) % longest_.size()) {
    if (variant.sizes[i] > dimensions[i].written) halve(i);
  }
}

// The largest size gives way, but one very long axis is kept to the last.
bool Explorer::cut_largest(Variant& variant, std::optional<size_t> kept) const {
  const int64_t longest = variant.sizes.empty() ? 0 : std::ranges::max(variant.sizes);
  const auto weight = [&](size_t i) {
    const bool is_long = size_kind(variant, i) == SizeKind::kVeryLong &&
                         variant.sizes[i] == longest &&
                         std::ranges::count(variant.sizes, longest) == 1;
    return is_long || i == kept ? 0 : variant.sizes[i];
  };
  const auto smaller = [&](size_t i) {
    return space_.geometry().dimensions[i].nearest(
        std::min<int64_t>((variant.sizes[i] + 2) / 4, 67));
  };
  std::optional<size_t> victim;
  for (size_t i = 0; i < variant.sizes.size(); ++i) {
    if (variant.sizes[i] > 1 && smaller(i) < variant.sizes[i] &&
        (!victim || weight(i) > weight(*victim)))
      victim = i;
  }
  if (!victim) return false;
  variant.sizes[*victim] = smaller(*victim);
  variant.choices[*victim] = choice_for(space_.factors()[*victim], variant.sizes[*victim]);
  return true;
}

// Gives up choices until the op takes the variant, and sizes until it is cheap.
bool Explorer::fit(Variant& variant, std::optional<size_t> kept) {
  const Variant written = space_.as_written();
  hold_back(variant);
  for (int attempt = 0; attempt < 64; ++attempt) {
    if (!space_.geometry().is_safe_to_ask(variant.sizes)) {
      if (!cut_largest(variant, kept)) return false;
      continue;
    }
    const std::shared_ptr<const Program> program = space_.program(variant);
    if (!program) {
      std::vector<size_t> changed;
      for (size_t i = 0; i < variant.choices.size(); ++i) {
        const bool is_size = i < variant.sizes.size();
        if (is_size ? variant.sizes[i] != written.sizes[i]
                    : variant.choices[i] > 0 && space_.factors()[i].kind <= Kind::kPresence)
          changed.push_back(i);
      }
      if (changed.empty() || (changed.size() == 1 && kept)) return false;
      const size_t i = changed[below(changed.size())];
      variant.choices[i] = 0;
      if (i < variant.sizes.size()) variant.sizes[i] = written.sizes[i];
      continue;
    }
    const int64_t longest = variant.sizes.empty() ? 0 : std::ranges::max(variant.sizes);
    const double budget =
        std::min(most_work_, longest > 1000 ? 6e7 : (count_ < kWarmUp ? 2e6 : 1e7));
    if (work_of(program->graph(), program->at_order(0).roots()) <= budget) return true;
    if (!cut_largest(variant, kept)) return true;
    if (attempt < 16) declines_.avoid(variant, random_);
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

Variant Explorer::freshest_candidate() {
  Variant best;
  int64_t most = -1;
  for (int i = 0; i < kCandidates; ++i) {
    const Variant variant = candidate();
    const int64_t fresh = std::ranges::count_if(
        pairs_of(variant), [&](const Pair& pair) { return !tried_.contains(pair); });
    if (fresh > most) best = variant;
    most = std::max(most, fresh);
  }
  return best;
}

std::optional<Variant> Explorer::next() {
  Variant variant = space_.as_written();
  std::optional<size_t> kept;
  // The share of single changes falls from a half to a third.
  while (!kept && !changes_.empty() && count_ % (count_ < kWarmUp ? 2 : 3) == 0) {
    const Change change = changes_.back();
    changes_.pop_back();
    variant = changed(change);
    const Variant written = space_.as_written();
    const bool is_size = change.factor < variant.sizes.size();
    if (is_size ? variant.sizes != written.sizes : variant.choices != written.choices)
      kept = change.factor;
  }
  if (!kept) variant = freshest_candidate();
  variant.seed += ++count_;
  variant.window = static_cast<int64_t>(below(65'536));
  for (const Pair& pair : pairs_of(variant)) tried_.insert(pair);
  return fit(variant, kept) ? std::optional(variant) : std::nullopt;
}

void Explorer::cover(const Variant& variant, bool passed) {
  for (const Pair& pair : pairs_of(variant)) covered_.insert(pair);
  declines_.add(variant, passed);
}

void Explorer::discarded(const Variant& variant) {
  for (const Pair& pair : pairs_of(variant)) {
    if (discarded_.insert(pair).second && !covered_.contains(pair)) tried_.erase(pair);
  }
  declines_.add(variant, false);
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
