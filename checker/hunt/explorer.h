// Chooses trials, the cheap ones first. Some change one thing about the case; the others are chosen
// so that every pair of choices soon meets.
#pragma once

#include <map>
#include <random>
#include <set>

#include "checker/hunt/declines.h"
#include "reports/result.h"

namespace opcheck {

class Explorer {
 public:
  Explorer(const Space& space, uint64_t seed);

  // A variant that the op takes, if a few attempts find one.
  std::optional<Variant> next();
  // The variant gave a verdict, so its pairs are covered. What failures have in common is avoided.
  void cover(const Variant& variant, bool passed);
  // The variant gave none, so its pairs get a second chance.
  void discarded(const Variant& variant);
  // A call of this variant took so long. From the first such note on, sizes are held back to keep
  // calls short.
  void note_time(const Variant& variant, double seconds);
  // The variant did not fit in its time, so later ones are smaller.
  void note_too_slow(const Variant& variant);
  void summarise(HuntSummary& summary) const;

 private:
  using Pair = std::array<size_t, 4>;  // factor, choice, factor, choice

  // One factor at another choice; for a dimension, at this size.
  struct Change {
    size_t factor = 0;
    size_t choice = 0;
    int64_t size = 0;
  };

  size_t below(size_t count) { return random_() % count; }
  void plan_changes();
  Variant changed(const Change& change);
  Variant candidate();
  Variant freshest_candidate();
  void draw_sizes(Variant& variant);
  int64_t draw_size(SizeKind kind, const Shape& sizes);
  void tie_family(Variant& variant, size_t leader) const;
  double growth_of(const Shape& sizes) const;
  void hold_back(Variant& variant) const;
  bool fit(Variant& variant, std::optional<size_t> kept);
  bool cut_largest(Variant& variant, std::optional<size_t> kept) const;
  std::vector<Pair> pairs_of(const Variant& variant) const;

  const Space& space_;
  std::mt19937_64 random_;  // The standard fixes its sequence.
  int64_t count_ = 0;
  double most_work_ = kInfinity;
  std::set<Pair> tried_;
  std::set<Pair> covered_;
  std::set<Pair> discarded_;
  Declines declines_;
  std::vector<Change> changes_;  // still to be tried, the next last
  std::vector<double> longest_;  // by dimension; empty if the kernel's speed is of no concern
  double most_growth_ = 0;       // of all dimensions together
};

}  // namespace opcheck
