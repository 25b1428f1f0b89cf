#include "checker/models/sketch.h"

#include <numeric>

#include "checker/limits.h"
#include "ops/tensor/scalar.h"

namespace opcheck {
namespace {

constexpr size_t kMostTurnedAxes = 5;

Shape long_sizes(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

uint64_t scrambled(uint64_t x) {
  x = (x ^ (x >> 31)) * 0x9E3779B97F4A7C15U;
  return x ^ (x >> 29);
}

std::vector<float> some_elements(const Values& values, size_t most) {
  const auto size = static_cast<size_t>(values.size());
  std::vector<float> elements(std::min(size, most));
  for (size_t i = 0; i < elements.size(); ++i) {
    const size_t position = size <= most ? i : scrambled(scrambled(i + 1)) % size;
    elements[i] = static_cast<float>(values[static_cast<int64_t>(position)]);
  }
  return elements;
}

// The median of the ordinary elements, and their mean distance from it without the furthest few.
std::pair<double, double> median_and_scale(std::vector<float> elements) {
  std::erase_if(elements, [](float x) { return !is_finite(x) || x < limits::kSurelyMasking; });
  if (elements.empty()) return {0, 0};
  std::ranges::sort(elements);
  const float median = elements[elements.size() / 2];
  std::erase(elements, median);
  for (float& x : elements) x = std::abs(x - median);
  std::ranges::sort(elements);
  elements.resize(elements.size() - (elements.size() / 16));
  if (elements.empty()) return {median, std::abs(median)};
  return {median, std::accumulate(elements.begin(), elements.end(), 0.0) /
                      static_cast<double>(elements.size())};
}

class DistanceSum {
 public:
  DistanceSum(double median, double scale) : median_(median), scale_(scale) {}

  // Zeros and masks that both have say nothing.
  void operator()(double recorded, double exact) {
    if ((recorded == exact && (exact == 0 || std::isinf(exact))) || both_mask(recorded, exact) ||
        (std::isnan(recorded) && std::isnan(exact)))
      return;
    const double share = std::abs(recorded - exact) / (scale_ + std::abs(exact - median_));
    total_ += share < 1 ? share : 1;
    ++count_;
  }
  double mean() const { return total_ / std::max(count_, 1.0); }

 private:
  double median_;
  double scale_;
  double total_ = 0;
  double count_ = 0;
};

}  // namespace

Values Arrangement::applied(const Values& recorded, const Shape& shape) const {
  if (!of_recorded.empty())
    return recorded.reshaped(long_sizes(recorded.shape()))
        .permuted(of_recorded)
        .dense()
        .reshaped(shape);
  if (of_step.empty()) return recorded.reshaped(shape);
  return recorded.reshaped(reordered(long_sizes(shape), of_step))
      .permuted(inverse_order(of_step))
      .dense()
      .reshaped(shape);
}

bool both_mask(double a, double b) {
  return a < limits::kMasking && b < limits::kMasking && std::min(a, b) < limits::kSurelyMasking;
}

double distance(const Values& recorded, const Values& exact) {
  const auto [median, scale] = median_and_scale(some_elements(exact, 512));
  DistanceSum sum(median, scale);
  for_each(std::ref(sum), recorded, exact);
  return sum.mean();
}

uint64_t hash_of_values(const Values& values) {
  uint64_t hash = 0;
  for_each([&](double v) { hash += scrambled(scrambled(std::bit_cast<uint64_t>(v) + 1)); }, values);
  return hash;
}

Sketch::Sketch(const Values& values) {
  const Values plain = values.reshaped(long_sizes(values.shape()));
  Shape order = identity_order(plain.shape().size());
  for (bool has_more = true; has_more;) {
    views_.push_back({order, some_elements(plain.permuted(order), kElements)});
    has_more = order.size() <= kMostTurnedAxes && std::ranges::next_permutation(order).found;
  }
  views_[0].order.clear();
  std::vector<float> sorted = views_[0].elements;
  std::tie(median_, scale_) = median_and_scale(sorted);
  for (View& view : views_) {
    for (size_t i = 0; i < view.elements.size(); ++i) view.signs[i] = view.elements[i] > median_;
  }
  std::erase_if(sorted, [](float x) { return std::isnan(x); });
  std::ranges::sort(sorted);
  const auto different = std::ranges::unique(sorted).begin() - sorted.begin();
  is_featureless_ = different < std::min<int64_t>(3, values.size()) || scale_ == 0;
}

Resemblance Sketch::resemblance_of(const Sketch& recorded) const {
  Resemblance best;
  const auto consider = [&](const View& ours, const View& theirs) {
    const size_t count = ours.elements.size();
    const double signs =
        static_cast<double>((ours.signs ^ theirs.signs).count()) / static_cast<double>(count);
    if (signs > limits::kRelatedSigns && std::cmp_greater_equal(count, limits::kEnoughElements))
      return;
    DistanceSum sum(median_, scale_);
    for (size_t i = 0; i < count; ++i) sum(theirs.elements[i], ours.elements[i]);
    if (sum.mean() < best.distance) best = {signs, sum.mean(), {theirs.order, ours.order}};
  };
  for (const View& theirs : recorded.views_) consider(views_[0], theirs);
  for (size_t i = 1; i < views_.size(); ++i) consider(views_[i], recorded.views_[0]);
  return best;
}

}  // namespace opcheck
