// Compares many calls of a random kernel with as many samples of its reference.
#pragma once

#include "checker/random/buckets.h"
#include "checker/random/features.h"
#include "checker/random/outcomes.h"
#include "checker/random/paired_test.h"

namespace opcheck {

// What one test found. The means are those of the feature, or of the element.
struct TestResult {
  Feature feature;
  std::optional<int64_t> element;  // if the test is of that one alone
  double score = 0;                // it fails above 1
  double kernel_mean = 0;
  double reference_mean = 0;
  // The smallest relative error of the whole result, or shift of a frequency, that would fail it.
  double sensitivity = kInfinity;
};

class Experiment {
 public:
  // `leading` is as for Features. One that `is_brief` makes the fewest calls.
  Experiment(const RandomSamples& samples, const Outcomes& outcomes, const BudgetsGiven& budgets,
             size_t leading, bool is_brief);

  // How many calls it wants.
  int64_t calls() const { return limits::kLearningCalls + tested_calls_; }
  // Takes the results of the next call, unless they are impossible.
  std::optional<Impossible> add(const Arrays& results);
  // All tests together give a false alarm with at most this probability.
  std::vector<TestResult> finish(double false_alarms) const;

  bool is_all_zero(size_t result) const;

 private:
  // The two sides of a pair.
  struct Side {
    Features::Standardised before;
    std::vector<double> totals;  // by feature
  };
  struct ElementSums {
    std::vector<PairedSums> values;
    std::vector<PairedSums> distances;  // from the mean
  };

  void measure_reference(const BudgetsGiven& budgets);
  Arrays encoded(const Arrays& results) const;
  std::vector<std::pair<Feature, double>> features_of(const Arrays& sample, double low_share,
                                                      Side& side) const;
  // How the mean of each feature changes if `change` is made to each result of the reference.
  std::vector<double> effect_of(
      const std::function<Values(size_t, const Values&, int)>& change) const;
  void add_element_tests(double false_alarms, std::vector<TestResult>& tests) const;

  const RandomSamples& samples_;
  const Outcomes& outcomes_;
  std::vector<Moments> moments_;
  std::map<size_t, Buckets> buckets_;  // by result
  std::vector<bool> may_be_nan_;
  std::optional<Features> features_;
  int64_t tested_calls_ = 0;
  int64_t made_ = 0;
  uint64_t drawn_ = 0;  // samples of the reference
  std::array<Side, 2> sides_;
  std::vector<std::pair<Feature, PairedSums>> sums_;
  std::vector<ElementSums> elements_;
};

}  // namespace opcheck
