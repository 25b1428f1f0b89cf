// The kinds of values that a hunt gives an input.
#pragma once

#include <string>

#include "ops/tensor/fill.h"

namespace opcheck {

// clang-format off
enum class Pattern : uint8_t {
  kAsWritten,
  // Floats and masks.
  kFill, kFarFill, kLikeTheExample, kHalfZeros, kOutlierInEachRow, kRisingRows, kRowsFarApart,
  kRunsOfMinusInfinity, kSweep, kMostlyMasked, kMaskedRows,
  // Blocks that are quantised, and their scales.
  kBlocksFarApart, kPowersOfTwo, kBlocksOfZeros, kTiesInBlocks, kOutlierInEachBlock,
  // Integers: codes, indices, lengths and segments.
  kRandom, kExtremes, kSomeIgnored, kAllButOneIgnored, kDuplicates, kLongestFillsItsTile,
  kAtTileEdges, kAllFull, kVeryShort, kOneLong, kSomeEmpty,
};
// clang-format on

struct ValueChoice {
  std::string name;  // for reports
  Pattern pattern = Pattern::kAsWritten;
  Fill fill;         // of kFill and kFarFill
  double reach = 0;  // of kSweep
};

}  // namespace opcheck
