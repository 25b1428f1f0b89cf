// Chooses trials so that every pair of choices soon meets, the cheap ones first.
#pragma once

#include <map>
#include <random>
#include <set>

#include "checker/hunt/space.h"
#include "reports/result.h"

namespace opcheck {

class Explorer {
 public:
  Explorer(const Space& space, uint64_t seed);

  // A variant that the op takes, if a few attempts find one.
  std::optional<Variant> next();
  // The variant gave a verdict, so its pairs are covered.
  void cover(const Variant& variant);
  // The variant gave none, so its pairs get a second chance.
  void set_aside(const Variant& variant);
  void summarise(HuntSummary& summary) const;

 private:
  using Pair = std::array<size_t, 4>;  // factor, choice, factor, choice

  size_t below(size_t count) { return random_() % count; }
  size_t refusals(size_t factor, size_t choice) const;
  Variant candidate();
  void draw_sizes(Variant& variant);
  int64_t draw_size(const std::string& choice, const Shape& sizes);
  bool fit(Variant& variant);
  std::vector<Pair> pairs_of(const Variant& variant) const;

  const Space& space_;
  std::mt19937_64 random_;  // The standard fixes its sequence.
  int64_t count_ = 0;
  std::set<Pair> tried_;
  std::set<Pair> covered_;
  std::map<Pair, size_t> set_aside_;
};

}  // namespace opcheck
