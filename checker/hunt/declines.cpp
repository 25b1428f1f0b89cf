#include "checker/hunt/declines.h"

#include <bit>

namespace opcheck {

std::vector<Declines::Trait> Declines::traits_of(const Variant& variant) const {
  using enum Trait::Kind;
  const std::vector<Dimension>& dimensions = space_.geometry().dimensions;
  std::vector<Trait> traits;
  const auto add_if = [&](bool holds, Trait::Kind kind, int64_t number, size_t factor) {
    if (holds) traits.push_back({kind, number, factor});
  };
  for (size_t i = dimensions.size(); i < variant.choices.size(); ++i)
    add_if(true, kChoice, static_cast<int64_t>(variant.choices[i]), i);
  for (size_t i = 0; i < dimensions.size(); ++i) {
    const int64_t size = variant.sizes[i];
    add_if(size == 0, kEmpty, 0, i);
    add_if(size > 0 && !std::has_single_bit<uint64_t>(size), kNoPowerOfTwo, 0, i);
    for (int64_t step = 2; step <= 65'536 && size > 0; step *= 2) {
      add_if(step <= 256 && size % step != 0, kNoMultiple, step, i);
      add_if(step <= 256 && size < step, kBelow, step, i);
      add_if(size > step, kAbove, -step, i);
    }
    for (int64_t k = 0; k < std::ssize(dimensions); ++k) {
      const int64_t other = variant.sizes[k];
      const int64_t written = dimensions[k].written;
      add_if(std::cmp_less(k, i) && written == dimensions[i].written && size != other, kUnequal, k,
             i);
      add_if(written > 1 && dimensions[i].written % written == 0 && other > 0 && size % other != 0,
             kIndivisible, k, i);
    }
  }
  return traits;
}

void Declines::add(const Variant& variant, bool is_wanted) {
  constexpr size_t kMostKept = 400;
  const std::vector<Trait> traits = traits_of(variant);
  if (is_wanted) harmless_.insert(traits.begin(), traits.end());
  if (!is_wanted && declined_.size() < kMostKept) declined_.push_back(traits);
  const auto is_blamed = [&](const Trait& trait) { return blamed_.contains(trait); };
  if (!is_wanted || std::ranges::any_of(traits, is_blamed)) explain();
}

// Takes the trait that explains the most declines and was in no trial that was wanted, and again.
void Declines::explain() {
  constexpr size_t kLeastEvidence = 3;
  for (std::vector<Trait>& traits : declined_)
    std::erase_if(traits, [&](const Trait& trait) { return harmless_.contains(trait); });
  std::erase(declined_, std::vector<Trait>{});
  blamed_.clear();
  for (std::vector<std::vector<Trait>> left = declined_; !left.empty();) {
    std::map<Trait, size_t> counts;
    for (const std::vector<Trait>& traits : left) {
      for (const Trait& trait : traits) ++counts[trait];
    }
    const auto best = *std::ranges::max_element(counts, {}, &decltype(counts)::value_type::second);
    if (best.second < kLeastEvidence) return;
    blamed_.insert(best);
    std::erase_if(left,
                  [&](const auto& traits) { return std::ranges::count(traits, best.first) > 0; });
  }
}

void Declines::remove(const Trait& trait, Variant& variant) const {
  using enum Trait::Kind;
  if (trait.kind == kChoice || trait.kind == kEmpty) variant.choices[trait.factor] = 0;
  if (trait.kind == kChoice) return;
  const Dimension& dimension = space_.geometry().dimensions[trait.factor];
  int64_t& size = variant.sizes[trait.factor];
  const auto rounded_up = [size](int64_t step) { return (size + step - 1) / step * step; };
  switch (trait.kind) {
    case kUnequal: size = variant.sizes[trait.number]; break;
    case kIndivisible: size = rounded_up(variant.sizes[trait.number]); break;
    case kNoMultiple: size = rounded_up(trait.number); break;
    case kBelow:
    case kAbove: size = std::abs(trait.number); break;
    case kNoPowerOfTwo: size = static_cast<int64_t>(std::bit_floor<uint64_t>(size)); break;
    default: size = dimension.written;
  }
  size = dimension.nearest(size);
}

void Declines::avoid(Variant& variant, std::mt19937_64& random) const {
  constexpr int kRounds = 12;
  std::set<Trait> avoided;
  for (const auto& [trait, evidence] : blamed_) {
    if (random() % (2 * evidence) != 0) avoided.insert(trait);
  }
  for (int round = 0; round < kRounds && !avoided.empty(); ++round) {
    const std::vector<Trait> traits = traits_of(variant);
    const auto found = std::ranges::find_first_of(traits, avoided);
    if (found == traits.end()) return;
    remove(*found, variant);
  }
}

}  // namespace opcheck
