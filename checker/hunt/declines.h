// Learns what the trials that teach nothing new have in common, so that few more are made.
#pragma once

#include <random>
#include <set>

#include "checker/hunt/space.h"

namespace opcheck {

class Declines {
 public:
  explicit Declines(const Space& space) : space_(space) {}

  void add(const Variant& variant, bool is_wanted);
  // Moves a variant away from what is thought to be declined. Now and then it leaves such a trait
  // in, the less often the more evidence there is.
  void avoid(Variant& variant, std::mt19937_64& random) const;

 private:
  // Of two traits that explain as much, the one that sorts first is the narrower.
  struct Trait {
    enum class Kind : uint8_t {
      kEmpty,
      kChoice,
      kUnequal,
      kIndivisible,
      kNoMultiple,
      kBelow,
      kAbove,
      kNoPowerOfTwo
    };
    Kind kind = Kind::kEmpty;
    int64_t number = 0;  // a choice, another dimension, or a size; negated for kAbove
    size_t factor = 0;
    auto operator<=>(const Trait&) const = default;
  };

  std::vector<Trait> traits_of(const Variant& variant) const;
  void remove(const Trait& trait, Variant& variant) const;
  void explain();

  const Space& space_;
  std::set<Trait> harmless_;
  std::vector<std::vector<Trait>> declined_;
  std::map<Trait, size_t> blamed_;  // with the trials that each explains
};

}  // namespace opcheck
