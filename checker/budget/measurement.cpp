#include "checker/budget/measurement.h"

namespace opcheck {
namespace {

// `has_rough_excess` if some tile of the result is over a rough budget. That may also be what
// spoils the result's averages, so such tiles go first.
bool needs_more_effort(Effort effort, const Scores& tile, const Scores& result,
                       bool has_rough_excess, bool is_tiled) {
  if (effort == Effort::kRough) {
    const bool averages_fail = std::max(result.root_mean_square, std::abs(result.bias)) > 1;
    return tile.over > 0 || tile.unbounded > 0 ||
           (!has_rough_excess && (averages_fail || result.zeros_would_pass));
  }
  const bool has_few_near_misses =
      tile.over > 0 && result.over <= limits::kMostDoubts && result.largest < limits::kBeyondDoubt;
  return effort == Effort::kSampled && result.in_doubt && (!is_tiled || has_few_near_misses);
}

}  // namespace

Criterion Standard::criterion(size_t result, const Expected& expected) const {
  const auto found = tolerances.find(result);
  return {&expected, found != tolerances.end() ? std::optional(found->second) : std::nullopt,
          elements_only};
}

Measurement measure(const Standard& standard, const Arrays& got) {
  Expectation& expectation = *standard.expectation;
  const std::vector<Expectation::Tile>& tiles = expectation.tiles();
  Measurement found{.efforts = expectation.first_efforts()};
  std::vector<Effort>& efforts = found.efforts;
  std::map<size_t, std::vector<size_t>> tiles_of;  // by result
  std::vector<size_t> open;
  for (size_t k = 0; k < tiles.size(); ++k) {
    if (got[tiles[k].result]) tiles_of[tiles[k].result].push_back(open.emplace_back(k));
  }
  Arrays arranged(got.size());
  for (const auto& [i, own] : tiles_of)
    arranged[i] =
        expectation.arranged_for(tiles[own[0]], standard.is_reversed ? got[i].reversed() : got[i]);
  std::vector<PartScores> parts(tiles.size());
  const auto score_tile = [&](size_t k, Expected expected) {
    const size_t i = tiles[k].result;
    if (standard.widen) standard.widen(i, expected);
    parts[k] =
        score_part(part_of(arranged[i], tiles[k].part.place), standard.criterion(i, expected));
    // The evidence of a failure will need these samples again.
    return efforts[k] != Effort::kRough && parts[k].elements.over > 0;
  };
  const auto is_over_rough = [&](size_t k) {
    return efforts[k] == Effort::kRough && parts[k].elements.over > 0;
  };
  while (!open.empty()) {
    expectation.visit(std::exchange(open, {}), efforts, score_tile);
    for (const auto& [i, own] : tiles_of) {
      const std::vector<PartScores> own_parts = collect(own, [&](size_t k) { return parts[k]; });
      const Scores& scores = found.scores[i] = score_of_parts(own_parts);
      const bool has_rough_excess = std::ranges::any_of(own, is_over_rough);
      for (const size_t k : own) {
        if (needs_more_effort(efforts[k], parts[k].elements, scores, has_rough_excess,
                              expectation.is_tiled()))
          open.push_back(k);
      }
    }
    for (const size_t k : open)
      efforts[k] = efforts[k] == Effort::kRough ? Effort::kSampled : Effort::kThorough;
  }
  return found;
}

std::vector<Expected> expected_results(const Standard& standard,
                                       const std::vector<Effort>& efforts) {
  std::vector<Expected> results = standard.expectation->whole(efforts);
  for (size_t i = 0; i < results.size(); ++i) {
    if (standard.widen && results[i].value) standard.widen(i, results[i]);
    if (!standard.is_reversed) continue;
    for (Values* each : results[i].arrays()) *each = each->reversed();
  }
  return results;
}

}  // namespace opcheck
