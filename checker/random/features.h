// Numbers that sum up one sample of a random op's results, each sensitive to one kind of fault.
//
// Elements are first standardised, by the mean and the deviation that the reference gives them.
// Some features are *learnt*: they measure whatever told the kernel's first samples from the
// reference's. Those samples take no part in the test, so learning costs no false alarms.
#pragma once

#include "ops/tensor/array.h"

namespace opcheck {

struct Feature {
  // In the order in which they explain a failure.
  enum class Kind : uint8_t {
    kNextCall,  // correlation with the call before
    kRate,      // of the outcomes of comparisons
    kBucket,    // a frequency; `detail` is the bucket
    kScale,     // the mean, relative to the reference's
    kVariance,
    kMean,
    kNeighbours,  // correlation at a distance of `detail` elements
    kJoint,       // dependence on the result number `detail`
    kDependence,  // any between elements
    kShape,       // higher moments
  };
  Kind kind = Kind::kMean;
  size_t result = 0;
  int64_t detail = 0;
};

// What is known of one result.
struct Moments {
  Values mean;  // no array for a result that is absent
  Values deviation;
  Values rounding;  // the RMS error that a right kernel may have
  bool is_bucketed = false;
};

class Features {
 public:
  // The first `leading` results are compared with each of the others, for their joint distribution.
  Features(const std::vector<Moments>& moments, size_t leading);

  void learn(const std::vector<Values>& kernel, const std::vector<Values>& reference);
  // The signs of the differences of the means that were learnt.
  Values learnt_signs(size_t result) const;

  using Standardised = std::vector<std::vector<float>>;
  Standardised standardised(const std::vector<Values>& sample) const;
  // Always the same features in the same order. `before` is the sample of the previous call.
  std::vector<std::pair<Feature, double>> of(const Standardised& sample,
                                             const Standardised& before) const;

 private:
  struct Result {
    Moments moments;
    std::vector<float> weights;  // from an element's deviation from its mean to a standard one
    std::vector<float> heights;  // the means in those units
    std::vector<int64_t> lags;
    std::vector<int64_t> corner;   // the positions on which dependence is learnt
    std::vector<float> mean_gaps;  // learnt
    std::vector<float> variance_gaps;
    std::vector<std::vector<float>>
        examples;  // the corners of the kernel's and the reference's, in turn
  };

  std::vector<Result> results_;
  size_t leading_;
};

}  // namespace opcheck
