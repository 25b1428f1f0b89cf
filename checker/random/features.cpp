#include "checker/random/features.h"

#include <numeric>
#include <set>

#include "checker/limits.h"
#include "ops/tensor/scalar.h"

namespace opcheck {
namespace {

using Floats = std::vector<float>;
using FeatureKind = Feature::Kind;

// Partial sums side by side, so that the loop vectorises.
template <class Term>
double total_of(size_t count, const Term& term) {
  constexpr size_t kLanes = 16;
  std::array<float, kLanes> lanes{};
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (size_t k = 0; k < kLanes; ++k) lanes[k] += term(i + k);
  }
  for (; i < count; ++i) lanes[0] += term(i);
  return std::reduce(lanes.begin(), lanes.end(), 0.0);
}

double inner(const Floats& a, const Floats& b) {
  return total_of(a.size(), [x = a.data(), y = b.data()](size_t i) { return x[i] * y[i]; });
}

// Neighbours along each axis, and the distances at which a kernel's blocks may repeat.
std::vector<int64_t> lags_in(const Shape& shape) {
  const Shape strides = dense_strides(shape);
  std::set<int64_t> lags(strides.begin(), strides.end());
  const int64_t size = element_count(shape);
  for (int64_t lag = 1; lag < size; lag *= 2) lags.insert(lag);
  return {lags.begin(), lags.lower_bound(size)};
}

// The first elements along every axis.
std::vector<int64_t> corner_of(const Shape& shape) {
  Shape box = shape;
  while (element_count(box) > limits::kMostLearntElements) *std::ranges::max_element(box) /= 2;
  const Shape strides = dense_strides(shape);
  std::vector<int64_t> positions(element_count(box));
  for (int64_t i = 0; i < std::ssize(positions); ++i)
    positions[i] =
        std::inner_product(strides.begin(), strides.end(), coordinates(i, box).begin(), int64_t{0});
  return positions;
}

Floats picked(const Floats& all, const std::vector<int64_t>& positions) {
  return collect(positions, [&](int64_t i) { return all[i]; });
}

// The kernel's examples count for, and the reference's against.
double contrast(const std::vector<double>& a, const std::vector<double>& b) {
  double total = 0;
  for (size_t i = 0; i < a.size(); ++i) total += (i % 2 == 0 ? 1 : -1) * a[i] * b[i];
  return total;
}

}  // namespace

Features::Features(const std::vector<Moments>& moments, size_t leading) : leading_(leading) {
  for (const Moments& each : moments) {
    Result& result = results_.emplace_back(Result{each});
    if (!each.mean) continue;
    // An element that varies by little more than its rounding gets little weight.
    for_each(
        [&](double mean, double deviation, double rounding) {
          const double both = quadrature(deviation, rounding);
          const double weight = deviation > 0 && is_finite(both) ? deviation / both / both : 0;
          result.weights.push_back(static_cast<float>(std::min(weight, kF32.largest)));
          result.heights.push_back(static_cast<float>(std::clamp(
              times(mean, weight), -limits::kFarthestDeviation, limits::kFarthestDeviation)));
        },
        each.mean, each.deviation, each.rounding);
    result.lags = lags_in(each.mean.shape());
    result.corner = corner_of(each.mean.shape());
    result.mean_gaps = result.variance_gaps = Floats(result.weights.size());
  }
}

Features::Standardised Features::standardised(const std::vector<Values>& sample) const {
  Standardised all(results_.size());
  for (size_t k = 0; k < results_.size(); ++k) {
    const Result& result = results_[k];
    if (!result.moments.mean) continue;
    const Values x = sample[k].dense();
    Floats& z = all[k] = Floats(result.weights.size());
    for (size_t i = 0; i < z.size(); ++i) {
      // Turned so that it grows with the size of the element, as a mask's effect does.
      const double mean = result.moments.mean.data()[i];
      const double turned = (x.data()[i] - mean) * std::copysign(result.weights[i], mean);
      z[i] = static_cast<float>(
          std::clamp(turned, -limits::kFarthestDeviation, limits::kFarthestDeviation));
    }
  }
  return all;
}

void Features::learn(const std::vector<Values>& kernel, const std::vector<Values>& reference) {
  const std::array both{standardised(kernel), standardised(reference)};
  for (size_t k = 0; k < results_.size(); ++k) {
    Result& result = results_[k];
    for (size_t i = 0; i < result.weights.size(); ++i) {
      result.mean_gaps[i] += both[0][k][i] - both[1][k][i];
      result.variance_gaps[i] += (both[0][k][i] * both[0][k][i]) - (both[1][k][i] * both[1][k][i]);
    }
    for (const Standardised& each : both) result.examples.push_back(picked(each[k], result.corner));
  }
}

Values Features::learnt_signs(size_t result) const {
  const Result& own = results_[result];
  return generate(own.moments.mean.shape(), [&](int64_t i) {
    return std::copysign(1.0, own.mean_gaps[i]) * std::copysign(1.0, own.moments.mean.data()[i]);
  });
}

std::vector<std::pair<Feature, double>> Features::of(const Standardised& sample,
                                                     const Standardised& before) const {
  std::vector<std::pair<Feature, double>> all;
  std::vector<std::vector<double>> likenesses(results_.size());
  for (size_t k = 0; k < results_.size(); ++k) {
    const Result& result = results_[k];
    const size_t size = sample[k].size();
    if (size == 0) continue;
    const auto add = [&](FeatureKind kind, double total, int64_t detail = 0) {
      all.push_back({{kind, k, detail}, total / static_cast<double>(size)});
    };
    const float* z = sample[k].data();
    const float* heights = result.heights.data();
    add(FeatureKind::kNextCall, inner(sample[k], before[k]));
    add(FeatureKind::kScale, total_of(size, [=](size_t i) { return z[i] * std::abs(heights[i]); }));
    add(FeatureKind::kVariance, inner(sample[k], sample[k]));
    add(FeatureKind::kMean,
        total_of(size, [=](size_t i) { return heights[i] < 0 ? -z[i] : z[i]; }));
    add(FeatureKind::kMean, inner(sample[k], result.mean_gaps));
    add(FeatureKind::kShape, total_of(size, [z, gaps = result.variance_gaps.data()](size_t i) {
          return z[i] * z[i] * gaps[i];
        }));
    add(FeatureKind::kShape, total_of(size, [z](size_t i) { return z[i] * z[i] * z[i]; }));
    add(FeatureKind::kShape, total_of(size, [z](size_t i) { return std::abs(z[i]); }));
    for (const int64_t lag : result.lags)
      add(FeatureKind::kNeighbours,
          total_of(size - lag, [=](size_t i) { return z[i] * z[i + lag]; }), lag);
    const Floats corner = picked(sample[k], result.corner);
    likenesses[k] =
        collect(result.examples, [&](const Floats& example) { return inner(corner, example); });
    add(FeatureKind::kDependence, contrast(likenesses[k], likenesses[k]));
    for (size_t other = 0; other < std::min(k, leading_); ++other) {
      if (!likenesses[other].empty())
        add(FeatureKind::kJoint, contrast(likenesses[k], likenesses[other]),
            static_cast<int64_t>(other));
    }
  }
  return all;
}

}  // namespace opcheck
