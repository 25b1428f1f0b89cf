#include "checker/random/experiment.h"

#include "checker/budget/cost.h"
#include "checker/support/process.h"

namespace opcheck {
namespace {

using Of = Feature::Kind;

// Stands for a value that is not finite, so that sums exist.
constexpr double kFarValue = 1e100;

Values tamed(const Values& x) {
  return map(
             [](double v) {
               return std::isnan(v) ? kFarValue / 2 : std::clamp(v, -kFarValue, kFarValue);
             },
             x)
      .dense();
}

Values larger_of(const Values& a, const Values& b) {
  return map([](double x, double y) { return is_finite(y) ? std::max(x, y) : x; }, a, b);
}

// Welford's running mean and sum of squared deviations.
struct RunningMoments {
  void add(const Values& x) {
    if (!mean) mean = squares = Values::constant(x.shape(), 0);
    const Values next =
        map([n = ++count](double m, double v) { return m + ((v - m) / n); }, mean, x);
    squares = map([](double s, double v, double a, double b) { return s + ((v - a) * (v - b)); },
                  squares, x, mean, next);
    mean = next;
  }
  Values deviation() const {
    return map([n = count](double s) { return std::sqrt(std::max(s, 0.0) / n); }, squares).dense();
  }
  double count = 0;
  Values mean;
  Values squares;
};

}  // namespace

Experiment::Experiment(const RandomSamples& samples, const Outcomes& outcomes,
                       const BudgetsGiven& budgets, size_t leading, bool is_brief)
    : samples_(samples),
      outcomes_(outcomes),
      moments_(samples.roots().size()),
      may_be_nan_(moments_.size()) {
  double work = 1;
  for (const int id : samples.random_steps()) work += work_of(samples.graph(), samples.graph()[id]);
  const auto affordable = [work](double least, double most) {
    return static_cast<int64_t>(std::clamp(limits::kRandomWork / work, least, most)) / 2 * 2;
  };
  tested_calls_ = is_brief ? limits::kLeastTestedCalls
                           : affordable(limits::kLeastTestedCalls, limits::kMostTestedCalls);
  for (size_t k = 0; k < moments_.size(); ++k) {
    const int root = samples.roots()[k];
    if (root >= 0 && is_integer(samples.graph()[root].dtype) &&
        element_count(samples.graph()[root].shape) <= limits::kMostLearntElements)
      buckets_[k];
  }
  for (int64_t left =
           buckets_.empty() ? 0 : affordable(limits::kLeastTestedCalls, limits::kMostBucketSamples);
       left > 0; --left) {
    const Arrays sample = samples_.sample(++drawn_);
    for (auto& [k, buckets] : buckets_) buckets.learn(sample[k]);
  }
  for (auto& [k, buckets] : buckets_) buckets.finish_learning();
  measure_reference(budgets);
  features_.emplace(moments_, leading);
  elements_ = collect(moments_, [](const Moments& each) {
    const std::vector<PairedSums> blank(each.mean ? each.mean.size() : 0);
    return ElementSums{blank, blank};
  });
}

void Experiment::measure_reference(const BudgetsGiven& budgets) {
  std::vector<RunningMoments> running(moments_.size());
  for (int n = 0; n < limits::kLeastTestedCalls; ++n) {
    if (interrupted()) throw Interrupted();
    const Arrays plain = samples_.sample(++drawn_);
    const Arrays sample = encoded(plain);
    for (size_t k = 0; k < sample.size(); ++k) {
      if (!sample[k]) continue;
      running[k].add(sample[k]);
      may_be_nan_[k] =
          may_be_nan_[k] || count_if([](double v) { return std::isnan(v); }, plain[k]) > 0;
    }
  }
  std::vector<std::vector<Expected>> rounded = outcomes_.extremes();
  for (int n = 0; n < limits::kRoundedSamples; ++n)
    rounded.push_back(budgets(samples_.draws(++drawn_)));
  for (size_t k = 0; k < moments_.size(); ++k) {
    if (!running[k].mean) continue;
    Moments& own =
        moments_[k] = {running[k].mean.dense(), running[k].deviation(), {}, buckets_.contains(k)};
    // The draws that were tried may have missed an element's larger values.
    const double u = rounded[0][k].format().unit();
    own.rounding =
        map([u](double mean, double deviation) { return u * quadrature(mean, deviation); },
            own.mean, own.deviation);
    for (size_t n = 0; n < rounded.size() && !own.is_bucketed; ++n)
      own.rounding = larger_of(own.rounding, rounded[n][k].rms_error);
    own.rounding = own.rounding.dense();
  }
}

Arrays Experiment::encoded(const Arrays& results) const {
  Arrays all = results;
  for (size_t k = 0; k < all.size(); ++k) {
    if (!all[k]) continue;
    if (const Values& undecided = outcomes_.undecided()[k])
      all[k] = map([](double x, double is_left_out) { return is_left_out != 0 ? 0 : x; }, all[k],
                   undecided);
    all[k] = tamed(buckets_.contains(k) ? buckets_.at(k).encoded(all[k]) : all[k]);
  }
  return all;
}

std::vector<std::pair<Feature, double>> Experiment::features_of(const Arrays& sample,
                                                                double low_share,
                                                                Side& side) const {
  Features::Standardised own = features_.value().standardised(sample);
  auto all = features_.value().of(own, side.before.empty() ? own : side.before);
  side.before = std::move(own);
  const auto first =
      std::ranges::find_if(sample, [](const Values& x) { return static_cast<bool>(x); });
  all.push_back({{Of::kRate, static_cast<size_t>(first - sample.begin())}, low_share});
  for (const auto& [k, buckets] : buckets_) {
    const Values shares = mean_over(sample[k], axis_bit(0));
    for (int64_t bucket = 0; bucket < Buckets::kCount; ++bucket)
      all.push_back({{Of::kBucket, k, bucket}, shares[bucket]});
  }
  return all;
}

std::optional<Impossible> Experiment::add(const Arrays& results) {
  const Outcomes::Reading reading = outcomes_.read(results);
  if (reading.impossible) return reading.impossible;
  for (size_t k = 0; k < results.size(); ++k) {
    if (!results[k] || may_be_nan_[k] ||
        count_if([](double v) { return std::isnan(v); }, results[k]) == 0)
      continue;
    int64_t at = 0;
    while (!std::isnan(results[k][at])) ++at;
    return Impossible{k, at, kNaN};
  }
  const Arrays drawn = samples_.sample(++drawn_);
  const std::array pair{encoded(results), encoded(drawn)};
  if (made_++ < limits::kLearningCalls) {
    features_.value().learn(pair[0], pair[1]);
    return std::nullopt;
  }
  const std::array features{features_of(pair[0], reading.low_share, sides_[0]),
                            features_of(pair[1], outcomes_.read(drawn).low_share, sides_[1])};
  sums_.resize(features[0].size());
  for (size_t i = 0; i < sums_.size(); ++i) {
    sums_[i].first = features[0][i].first;
    // Pairs of calls must not overlap.
    if (sums_[i].first.kind == Of::kNextCall && made_ % 2 == 1) continue;
    sums_[i].second.add(features[0][i].second - features[1][i].second);
    for (const size_t side : {0, 1}) {
      sides_[side].totals.resize(sums_.size());
      sides_[side].totals[i] += features[side][i].second;
    }
  }
  for (size_t k = 0; k < elements_.size(); ++k) {
    for (size_t i = 0; i < elements_[k].values.size(); ++i) {
      const double mean = moments_[k].mean.data()[i];
      const double got = pair[0][k].data()[i];
      const double other = pair[1][k].data()[i];
      elements_[k].values[i].add(got - other);
      elements_[k].distances[i].add(std::abs(got - mean) - std::abs(other - mean));
    }
  }
  return std::nullopt;
}

std::vector<double> Experiment::effect_of(
    const std::function<Values(size_t, const Values&, int)>& change) const {
  std::vector<double> effects(sums_.size());
  std::array<Side, 2> sides;
  for (int n = 0; n <= limits::kRoundedSamples; ++n) {
    const Arrays plain = encoded(samples_.sample(drawn_ + 1 + n));
    Arrays changed = plain;
    for (size_t k = 0; k < plain.size(); ++k)
      changed[k] = plain[k] ? change(k, plain[k], n) : plain[k];
    const std::array both{features_of(changed, 0, sides[0]), features_of(plain, 0, sides[1])};
    for (size_t i = 0; i < effects.size() && n > 0; ++i)
      effects[i] += (both[0][i].second - both[1][i].second) / limits::kRoundedSamples;
  }
  return effects;
}

std::vector<TestResult> Experiment::finish(double false_alarms) const {
  // A right kernel's roundings may lean in any of these directions.
  const std::array<std::function<Values(size_t, const Values&, int)>, 4> directions{
      [](size_t, const Values& x, int) {
        return map([](double v) { return v == 0 ? 0 : std::copysign(1.0, v); }, x);
      },
      [](size_t, const Values& x, int) { return Values::constant(x.shape(), 1); },
      [](size_t, const Values& x, int n) {
        return draw({Fill::Kind::kSigns}, x.shape(), n, "rounding");
      },
      [this](size_t k, const Values&, int) { return features_.value().learnt_signs(k); }};
  std::vector<double> slacks(sums_.size());
  for (const auto& direction : directions) {
    const std::vector<double> effects = effect_of([&](size_t k, const Values& x, int n) {
      return map([](double v, double side, double size) { return v + (side * size); }, x,
                 direction(k, x, n), moments_[k].rounding);
    });
    for (size_t i = 0; i < slacks.size(); ++i) slacks[i] += std::abs(effects[i]);
  }
  constexpr double kTrialError = 0.01;
  const std::vector<double> gains = effect_of([](size_t, const Values& x, int) {
    return map([](double v) { return v * (1 + kTrialError); }, x);
  });
  const double critical = critical_value(false_alarms / 2, static_cast<double>(sums_.size()));
  std::vector<TestResult> tests;
  for (size_t i = 0; i < sums_.size(); ++i) {
    const auto& [feature, sums] = sums_[i];
    const double count =
        static_cast<double>(tested_calls_) / (feature.kind == Of::kNextCall ? 2 : 1);
    TestResult& test = tests.emplace_back(TestResult{feature,
                                                     {},
                                                     sums.score(critical, count, slacks[i]),
                                                     sides_[0].totals[i] / count,
                                                     sides_[1].totals[i] / count});
    const double least = sums.limit(critical, count, slacks[i]) / count;
    if (feature.kind == Of::kBucket && feature.detail == 0) test.sensitivity = least;
    if ((feature.kind == Of::kScale || feature.kind == Of::kVariance) &&
        !buckets_.contains(feature.result))
      test.sensitivity = least * kTrialError / std::abs(gains[i]);
  }
  add_element_tests(false_alarms / 2, tests);
  return tests;
}

// Only the worst of each result is reported.
void Experiment::add_element_tests(double false_alarms, std::vector<TestResult>& tests) const {
  double all = 1;
  for (const ElementSums& each : elements_) all += 2 * static_cast<double>(each.values.size());
  const double critical = critical_value(false_alarms, all);
  const auto count = static_cast<double>(tested_calls_);
  for (size_t k = 0; k < elements_.size(); ++k) {
    TestResult worst{.feature = {Of::kMean, k}};
    double sensitivity = kInfinity;
    for (int64_t i = 0; i < std::ssize(elements_[k].values); ++i) {
      const double slack = limits::kElement * moments_[k].rounding.data()[i];
      const double mean = moments_[k].mean.data()[i];
      const PairedSums& values = elements_[k].values[i];
      sensitivity =
          std::fmin(sensitivity, values.limit(critical, count, slack) / count / std::abs(mean));
      for (const PairedSums* sums : {&values, &elements_[k].distances[i]}) {
        const double score = sums->score(critical, count, slack);
        if (score <= worst.score) continue;
        const int64_t element = moments_[k].is_bucketed ? i / (Buckets::kCount + 1) : i;
        worst = {{sums == &values && !moments_[k].is_bucketed ? Of::kMean : Of::kShape, k},
                 element,
                 score,
                 mean + (values.total / count),
                 mean};
      }
    }
    if (!moments_[k].is_bucketed) worst.sensitivity = sensitivity;
    if (moments_[k].mean) tests.push_back(worst);
  }
}

bool Experiment::is_all_zero(size_t result) const {
  const Moments& own = moments_[result];
  return count_if(
             [](double mean, double deviation, double rounding) {
               return quadrature(mean, deviation) > limits::kElement * rounding;
             },
             own.mean, own.deviation, own.rounding) == 0;
}

}  // namespace opcheck
