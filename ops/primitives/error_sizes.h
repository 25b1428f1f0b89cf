// The chosen numbers in the primitives' own errors. What follows from a formula, such as the 1 / 3
// of a sum, stands in that formula.
#pragma once

#include <cstdint>

namespace opcheck::limits {

// exp, log, tanh, erf and pow may err by this many roundings of the type that they compute in.
constexpr double kFunctionRoundings = 4;
// Libraries form lgamma and digamma from terms of this size, which cancel at their zeros.
constexpr int kLgammaTerms = 4;
constexpr double kDigammaTerms = 2;
// logsumexp is rounded, and so is its difference from each element.
constexpr double kLogsumexpRoundings = 2;
// Few kernels narrow a constant, so its RMS error is this share of what narrowing would cost.
constexpr double kNarrowConstant = 0.6;

// Each halving in an FFT errs by this many roundings. A length with a prime factor above
// kLargestPlainRadix may take kBluesteinTransforms longer transforms.
constexpr double kFourierRoundings = 2;
constexpr int64_t kLargestPlainRadix = 7;
constexpr double kBluesteinTransforms = 3;
// Twiddle factors that are products of two tables err periodically, which puts false peaks of this
// share of a rounding of the true one anywhere.
constexpr double kFourierSpurs = 1.0 / 16;

// A fast convolution or scan errs at every element by this many roundings of a typical one. In a
// running total, that is at most kMostSpread of the size of its own terms.
constexpr double kSpreadRoundings = 6;
constexpr double kMostSpread = 0x1p-8;
// Winograd's transforms, which serve small filters in two or three dimensions, add these.
constexpr double kWinogradRoundings = 80;
constexpr int64_t kLargestWinogradFilter = 5;
// A chunked scan rounds the sum of up to this many logarithms of decays. Its gradient for them is a
// running total of terms that each have kScanRoundings.
constexpr double kScanChunk = 64;
constexpr double kScanRoundings = 8;

// The backward error of a solve or a factorisation has this many roundings at any size, and
// kGrowthPerStep more for each step in which elements can grow.
constexpr double kMatrixRoundings = 4;
constexpr double kGrowthPerStep = 0.125;
// Eigenvalues and singular values take many sweeps, which stop at a tolerance of some roundings.
constexpr double kIterationFactor = 3;

// What `"functions": "fast"` adds: the worst cases of CUDA's intrinsics, for y = f(x).
struct Approximation {
  double absolute = 0;
  double relative = 0;      // times |y|
  double per_argument = 0;  // times |x y|
};
inline constexpr Approximation kFastExp{0, 0x1p-22, 0x1p-23};
inline constexpr Approximation kFastExpm1{0x1p-22, 0x1p-22, 0x1p-23};
inline constexpr Approximation kFastSigmoid{0x1p-13};
inline constexpr Approximation kFastTanh{0x1p-22, 0x1p-12};
inline constexpr Approximation kFastTanhSlope{0x1p-11};
inline constexpr Approximation kFastPower{0, 0x1p-21};
inline constexpr Approximation kFastOther{0x1p-21, 0x1p-21};

// A sum whose every total is cut loses (K + kTruncationExtraTerms) kTruncationPerTerm roundings of
// its size.
constexpr double kTruncationPerTerm = 0.25;
constexpr double kTruncationExtraTerms = 16;

// The RMS error of a sum on tensor cores is this many times the cards' own error.
constexpr double kCutMargin = 1.25;
// The factor that is measured on them starts at 1, with the weight of kCutPrior sums. A row keeps
// its own if that is kCutByChance times the common one, and adds no more to the common one's square
// than kMostCommonCut.
constexpr double kCutPrior = 4;
constexpr double kCutByChance = 1.8;
constexpr double kMostCommonCut = 16;
// Sums that are exact in the measured order need not be in another.
constexpr double kLeastCut = 0.25;

// The bias of a sum is measured from this many terms on; a shorter one's fits its RMS error.
constexpr int64_t kShortestBiasedSum = 16;
constexpr int kBiasColumns = 8;
constexpr int64_t kVectorLanes = 8;  // of one of the orders of adding that are tried
// Independent roundings rarely come to more than this, as a root mean square over the columns.
constexpr double kUnbiasedError = 0.75;
// Nor to more than this in one sum.
constexpr double kUnbiasedSum = 1.5;
// Nor does the square of their mean over the rows come to more than this many times its
// expectation.
constexpr double kBiasByChance = 4;
// A kernel's bias is one draw, and may be this many times the typical one.
constexpr double kBiasMargin = 2;

}  // namespace opcheck::limits
