// Every chosen number that decides a verdict. The primitives' own errors hold only what follows
// from their formulas, such as the 1 / 3 of a sum. docs/budget.md says how they work together. When
// a right kernel fails, find the rounding that the graph lacks: this is not the place to make room.
#pragma once

#include <cstdint>

namespace opcheck::limits {

// The verdict. Errors are counted in spreads, and one real rounding has a root mean square of 0.4.

// No element may err by more than this.
constexpr double kElement = 6;
// Nor may the root mean square pass this, on a tensor with enough elements.
constexpr double kRootMeanSquare = 1.5;
constexpr int64_t kEnoughElements = 32;
// A result with fewer elements is computed again on new data while the root mean square of its
// errors is above kSuspectError. With enough of them it fails above kPooledRootMeanSquare, which
// leaves room for an error that all draws share, such as that of a rounded constant.
constexpr double kSuspectError = 1;
constexpr double kPooledRootMeanSquare = 1.5;
// The mean square may also stray by this many of its deviations between samples.
constexpr double kSquareDeviations = 3;
// The mean error away from zero may be this much, plus the larger of two terms: kDriftByChance over
// the root of the number of elements, and kDriftDeviations times the samples' own drift.
constexpr double kDrift = 0.15;
constexpr double kDriftByChance = 3;
constexpr double kDriftDeviations = 2;
// A result in fp8 has a spread of this many roundings: six whole ones would admit nearly anything.
constexpr double kFp8Store = 0.5;
constexpr double kFp8TruncatingStore = 2;
// On small integers: far below a lost term, yet above a kernel that scales and unscales.
constexpr double kIntegerSpread = 1.0 / 64;
// fp8 tensor cores add integers exactly up to this many fraction bits.
constexpr int kShortSumBits = 10;

// Samples.

constexpr int kSamples = 8;
// A verdict in doubt is given again on this many.
constexpr int kMoreSamples = 64;
// It is in doubt from this share of a limit on. In a tensor of more than kFewElements some spread
// always comes out small by chance, so there one element must be past its limit.
constexpr double kDoubt = 0.6;
constexpr int64_t kFewElements = 1024;
// It is beyond doubt if half of the elements fail, and the root mean square this many times over.
constexpr double kBeyondDoubt = 10;
// Of a result in tiles, at most this many elements are worth more samples.
constexpr int64_t kMostDoubts = 64;
// The expected values of one order are kept up to this many. More are judged as they come.
constexpr double kMostHeldElements = 0x1p25;
// How far the averages stray is measured on at most this many elements.
constexpr int64_t kProbes = 4096;
// A decision sees its arguments' errors this many times larger, since a tail is enough to tip it.
constexpr double kDecisionReach = 4;
// Likewise a divisor, or the argument of a logarithm, that may reach zero.
constexpr double kPoleReach = 2;
// Cotangents are zeroed next to kinks, unless that would be more than this share of them.
constexpr double kMostZeroed = 0.25;

// Own errors.

// exp, log, tanh, erf and pow may err by this many roundings of the type that they compute in.
constexpr double kFunctionRoundings = 4;
// logsumexp is rounded, and so is its difference from each element.
constexpr double kLogsumexpRoundings = 2;
// Few kernels narrow a constant, so its spread is this share of what narrowing would cost.
constexpr double kNarrowConstant = 0.6;

// What `"functions": "fast"` adds: the worst cases of CUDA's intrinsics, for y = f(x).
struct Approximation {
  double absolute = 0;
  double relative = 0;      // times |y|
  double per_argument = 0;  // times |x y|
};
inline constexpr Approximation kFastExp{0, 0x1p-22, 0x1p-23};
inline constexpr Approximation kFastExpm1{0x1p-22, 0x1p-22, 0x1p-23};
inline constexpr Approximation kFastSigmoid{0x1p-13};
inline constexpr Approximation kFastTanh{0, 0x1p-12};
inline constexpr Approximation kFastTanhSlope{0x1p-11};
inline constexpr Approximation kFastPower{0, 0x1p-21};
inline constexpr Approximation kFastOther{0x1p-21, 0x1p-21};

// A sum whose every total is cut loses (K + kTruncationExtraTerms) kTruncationPerTerm roundings of
// its size.
constexpr double kTruncationPerTerm = 0.25;
constexpr double kTruncationExtraTerms = 16;

// The spread of a sum on tensor cores is this many times the cards' own error.
constexpr double kCutMargin = 1.25;
// The factor that is measured on them starts at 1, with the weight of kCutPrior sums. A row keeps
// its own if that is kCutByChance times the common one, and adds no more to the common one's square
// than kMostCommonCut.
constexpr double kCutPrior = 4;
constexpr double kCutByChance = 1.8;
constexpr double kMostCommonCut = 16;
// Sums that are exact in the measured order need not be in another.
constexpr double kLeastCut = 0.25;

// The bias of a sum is measured from this many terms on; a shorter one's fits its spread.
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

// Finite differences.

// The first step, as a share of the input's deviation. An input that hardly varies counts as
// deviating by its mean, and no step is finer than kFinestScale of its least size.
constexpr double kRelativeStep = 0x1p-12;
constexpr double kLeastDeviation = 1e-9;
constexpr double kFinestScale = 1e-6;
// A step is divided by kShortening, up to kShortenings times, until the quotient is as good as the
// kernel's budget, or has a relative error of kFineQuotient.
constexpr double kShortening = 16;
constexpr int kShortenings = 5;
constexpr double kFineQuotient = 1e-5;
// A quotient contradicts the exact derivative if it lies this many of its errors away, and so does
// a second one at kSecondStep of its step, and the two lie this many times nearer to each other.
constexpr double kContradiction = 4;
constexpr double kSecondStep = 0.375;
// The best of this many random directions is taken, or of fewer for a large gradient.
constexpr int kDirections = 8;
constexpr int kFewerDirections = 2;
constexpr int64_t kLargeGradient = 100'000;
// If it would miss a fault of this share, the direction of the gradient's signs is taken too.
constexpr double kWeakDirection = 0.25;
// A kernel's own results may share errors, so a sum over them gets this many times the budget of
// independent ones.
constexpr double kOwnResults = 2;
// A narrow intermediate hides what the accumulator adds, which in fp64 is up to this many times
// more.
constexpr double kHiddenAccumulation = 64;

// Where a reference's own gradient differs from its trace's, the reference itself is differenced
// at up to kMostDisputes elements. The quotient decides for the trace if it lies kDisputeMargin
// times nearer to that; or, against a gradient that is not finite, within kDisputeShare of it.
constexpr int kMostDisputes = 12;
constexpr double kDisputeMargin = 4;
constexpr double kDisputeShare = 0.01;

// The other calls.

// New values in the likeness of an example follow this many of its quantiles. For an example of
// zeros they have this deviation.
constexpr int kQuantiles = 4096;
constexpr double kBlankDeviation = 0.25;
// The draws that are tried for new data on which a reference is defined, and not all zero.
constexpr int kMostDraws = 4;

// Where a case's work is counted in multiplications, a step that streams through memory costs this
// many for each element.
constexpr double kWorkPerElement = 64;
// The multiplications that the integer run may spend on one order, and the most calls that it
// makes.
constexpr double kIntegerWork = 4e9;
constexpr int64_t kMostIntegerCalls = 512;
// Where a quantiser changes 1 a little, sums stay so small that it does not show. Below this they
// are not worth the calls.
constexpr double kLeastIntegerLimit = 64;
// A quantised op, whose terms are large and so must be few, may spend this many times more.
constexpr double kQuantisedWork = 4;
// A case with more multiplications than this gets fewer calls.
constexpr double kLargeCase = kIntegerWork / 16;
// A result that is added to starts at its own size, or at this many of its spreads.
constexpr double kStartSpreads = 64;
// In their tails, the arguments of activations reach this far, past the usual thresholds of 4
// to 20. No input is scaled by more than kMostTailFactor for that.
constexpr double kTailReach = 30;
constexpr double kMostTailFactor = 64;
// At most this many inputs are scaled, each in calls of its own.
constexpr int kMostTailInputs = 4;
// The gradients that are asked for alone, and the repeats of a call whose bits must not change.
constexpr int kMostGradientsAlone = 8;
constexpr int kRepeats = 3;

}  // namespace opcheck::limits
