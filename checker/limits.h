// Every chosen number that decides a verdict, but for the sizes of the primitives' own errors,
// which are in ops/primitives/error_sizes.h. docs/budget.md says how they work together. When a
// right kernel fails, find the rounding that the graph lacks: this is not the place to make room.
#pragma once

#include <cstdint>

namespace opcheck::limits {

// The verdict. Errors are counted in RMS errors, and one real rounding has a root mean square of
// 0.4.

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
constexpr int kMostPooledDraws = 64;
// The mean square may also stray by this many of its deviations between samples.
constexpr double kSquareDeviations = 3;
// The mean error away from zero may be this much, plus the larger of two terms: kMeanErrorByChance
// over the root of the number of elements, and kMeanErrorDeviations times the samples' own bias.
constexpr double kMeanError = 0.15;
constexpr double kMeanErrorByChance = 3;
constexpr double kMeanErrorDeviations = 2;
// A result in fp8 has an RMS error of this many roundings: six whole ones would admit nearly
// anything.
constexpr double kFp8Store = 0.5;
constexpr double kFp8TruncatingStore = 2;
// On small integers: far below a lost term, yet above a kernel that scales and unscales.
constexpr double kIntegerRmsError = 1.0 / 64;
// fp8 tensor cores add integers exactly up to this many fraction bits.
constexpr int kShortSumBits = 10;

// Samples.

constexpr int kSamples = 8;
// A rough budget is cut to this share, so that no element has more than samples would give it.
constexpr double kRoughShare = 0.8;
// A verdict in doubt is given again on this many.
constexpr int kMoreSamples = 64;
// It is in doubt from this share of a limit on. In a tensor of more than kFewElements some RMS
// error always comes out small by chance, so there one element must be past its limit.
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
// A decision sees its arguments' errors this many times larger, since a tail is enough to flip it.
constexpr double kDecisionReach = 4;
// Likewise a divisor, or the argument of a logarithm, that may reach zero.
constexpr double kPoleReach = 2;
// Cotangents are zeroed next to kinks, unless that would be more than this share of them.
constexpr double kMostZeroed = 0.25;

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
// at up to kMostDisputes elements, kDisputesPerGradient of each gradient. The quotient decides for
// the trace if it lies kDisputeMargin times nearer to that; or, against a gradient that is not
// finite, within kDisputeShare of it.
constexpr int kMostDisputes = 12;
constexpr size_t kDisputesPerGradient = 3;
constexpr double kSizeOfZero = 1.0 / 16;  // for the step at an element that is zero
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
// A result that is added to starts at its own size, or at this many of its RMS errors.
constexpr double kStartRmsErrors = 64;
// In their tails, the arguments of activations reach this far, past the usual thresholds of 4
// to 20. No input is scaled by more than kMostTailFactor for that.
constexpr double kTailReach = 30;
constexpr double kMostTailFactor = 64;
// A factor that goes too far is cut by kTailBackOff, down to kLeastTailFactor, and must take some
// argument kTailGain times further. If the op refuses the values, the reach is cut by kTailRetreat.
constexpr double kTailBackOff = 0.75;
constexpr double kLeastTailFactor = 1.5;
constexpr double kTailGain = 1.25;
constexpr double kTailRetreat = 0.6;
// There a result may err by this many more roundings of f32, or of f64 if it has that dtype.
constexpr double kTailRoundings = 128;
// At most this many inputs are scaled, each in calls of its own.
constexpr int kMostTailInputs = 4;
// The gradients that are asked for alone, and the repeats of a call whose bits must not change.
constexpr int kMostGradientsAlone = 8;
constexpr int kRepeats = 3;
constexpr int kMostNanRowCalls = 16;
// The inputs of one case that get special values, NaN or values on thresholds.
constexpr size_t kMostOddInputs = 8;
// For numbers of every size in one input. A formula of several inputs gets none above
// kLargestFactor, of which a product of three still fits f32.
constexpr int64_t kMostSpecialCalls = 32;
constexpr double kLargestFactor = 1e12;
constexpr size_t kMostThresholds = 16;
// On a threshold, a slope may lie outside those of the two sides by this share of the largest one.
constexpr double kSlopeShare = 0.02;
constexpr double kNarrowSlopeShare = 0.2;  // in 16 bits
// Of an exhaustive check.
constexpr int64_t kValuesInACall = int64_t{1} << 17;
// The multiplications that a larger batch may take.
constexpr double kBatchWork = 2e9;
// A difference of this many budgets is not put down to another order of adding.
constexpr double kBeyondReordering = 10;

// The draws off the diagonal of a matrix that must be well conditioned are divided by this many
// roots of its side.
constexpr double kStrongDiagonal = 3;
// Pivots are valid if no multiplier is larger than this. Partial pivoting keeps them below 1.
constexpr double kLargestMultiplier = 10;
// How often the values near a tie are replaced, before other data is drawn.
constexpr int kMostUntyings = 16;

// Random ops.

// The probability that the statistical tests fail a right kernel, for a whole case.
constexpr double kFalseAlarms = 1e-6;
// The first calls show the tests where to look, on up to kMostLearntElements of each result.
constexpr int kLearningCalls = 64;
constexpr int64_t kMostLearntElements = 8192;
// The calls that follow are as many as the reference can match in this many multiplications.
constexpr double kRandomWork = 2e9;
constexpr int kLeastTestedCalls = 192;
constexpr int kMostTestedCalls = 1024;
// The samples that tell the likely whole numbers from the unlikely.
constexpr int kMostBucketSamples = 8192;
// The samples on which the effect of rounding is measured.
constexpr int kRoundedSamples = 4;
// No element counts as further from its mean than this many deviations.
constexpr double kFarthestDeviation = 16;
// The outcomes of a categorical draw are listed up to this many.
constexpr size_t kMostListedOutcomes = 2048;
// A case is inconclusive if ties leave more than this share of a result unchecked.
constexpr double kMostUndecided = 0.5;
// A kernel makes the reference's draws if, from each of kSharedSeeds seeds, its squared distance
// from the reference is this many times less than that of any other draw.
constexpr double kNearerThanChance = 16;
constexpr int kSharedSeeds = 3;

// Models.

// In 16 bits, the budget of more matrix products than this in a row could hide a gross fault.
constexpr int kMostNarrowProducts = 24;
// A module with a wrong layer is searched for causes as a whole only if it has no more than this.
constexpr int kMostDiagnosedProducts = 3;
// A recording may end before this many of the reference's products, as one without the head does.
constexpr int kMostUncoveredProducts = 1;
// A tensor without a known name is taken for a step if their distance (models/sketch.h) is below
// this, or if it has fewer than kEnoughElements, below kNearForFew.
constexpr double kNear = 0.25;
constexpr double kNearForFew = 0.02;
// A tensor is further away, but still worth a try, if fewer of its signs than this differ.
constexpr double kRelatedSigns = 0.4;
// Whether the model went on from a tensor is decided if later ones lie this many times nearer.
constexpr double kClearlyNearer = 4;
// Masks differ in their constants. Two numbers both mask if they are below the first of these, and
// one is below the second.
constexpr double kMasking = -9e3;
constexpr double kSurelyMasking = -6e4;
// A run without hooks needs no budget of its own while it is as accurate as the recorded run, but
// for these factors: in its root mean square error, and in its largest.
constexpr double kPlainRunError = 2;
constexpr double kPlainRunLargestError = 4;
// A trace is not trusted if its results lie this far from the reference's own: in 32 and 16 bits.
constexpr double kUnfaithfulTrace = 1e-3;
constexpr double kUnfaithfulNarrowTrace = 0.1;

// Audits.

// A failure counts if the test's own reference passes too, or lies this many times nearer to the
// trace than the kernel does. Otherwise the trace may be at fault.
constexpr double kNearerReference = 2;

// Hunts.

// On values unlike a reference's example, a failure must be kUnlikeBudgets times over its budget.
// On values far from any usual ones it must be kFarBudgets times over, and wrong by kPlainShare of
// itself. In a narrow dtype, as many budgets as make kPlainShare of a result will do.
constexpr double kUnlikeBudgets = 100;
constexpr double kFarBudgets = 1000;
constexpr double kPlainShare = 0.1;
// On such values an error is excused if the reference's own differs from it by this share at most.
constexpr double kAlikeErrors = 0.1;
// Examples of this many elements between 0 and 1 are taken for probabilities.
constexpr int64_t kLeastProbabilities = 8;
// A hunt is inconclusive unless this many trials gave a verdict, and one in kTrialsPerVerdict up to
// kEnoughVerdicts.
constexpr int64_t kLeastVerdicts = 5;
constexpr int64_t kTrialsPerVerdict = 10;
constexpr int64_t kEnoughVerdicts = 30;

}  // namespace opcheck::limits
