// Every number that decides a verdict. docs/budget.md says where each comes from.
#pragma once

#include <cmath>
#include <cstdint>

namespace opcheck::limits {

// No element may err by more than this many spreads.
constexpr double kLargest = 6;
// Nor may the root mean square pass this, on a tensor with enough elements.
constexpr double kRootMeanSquare = 1.5;
constexpr int64_t kEnoughElements = 32;
// The mean error away from zero: this much, plus kDriftDeviations of a mean of noise.
constexpr double kDrift = 0.15;
constexpr double kDriftDeviations = 3;
inline double drift(double count) { return kDrift + (kDriftDeviations / std::sqrt(count)); }
// Values that fall on fewer numbers of their dtype than this do not round independently.
constexpr double kCrowded = 8;
// An error that all elements share does not average out. It may reach this many of its spreads.
constexpr double kShared = 1.75;

// exp, log, tanh, erf and pow may err by this many roundings of the type that they compute in.
constexpr double kFunctionRoundings = 4;
// Cotangents are zeroed next to kinks, unless that would silence more than this share of them.
constexpr double kMostSilenced = 0.25;

}  // namespace opcheck::limits
