#include "ops/numerics/fourier.h"

#include <complex>
#include <numbers>
#include <unsupported/Eigen/FFT>

namespace opcheck {
namespace {

using Number = std::complex<double>;
using Line = std::vector<Number>;

// Eigen's transform takes time n p for each prime factor p.
constexpr int64_t kLargestDirectFactor = 31;

// The forward transform of one length. For a length with a large prime factor it is Bluestein's:
// since 2jk = j^2 + k^2 - (k - j)^2, it is a convolution with a chirp, which can be padded.
class Transform {
 public:
  explicit Transform(int64_t length) {
    if (prime_factors(length).back() <= kLargestDirectFactor) return;
    Line filter(std::bit_ceil(static_cast<size_t>(2 * length)));
    for (int64_t k = 0, square = 0; k < length; square = (square + (2 * k++) + 1) % (2 * length)) {
      const long double angle = std::numbers::pi_v<long double> * square / length;
      chirp_.emplace_back(std::cos(angle), -std::sin(angle));
      filter[k] = filter[(filter.size() - k) % filter.size()] = std::conj(chirp_.back());
    }
    engine_.fwd(spectrum_, filter);
  }

  void apply(Line& line) {
    if (chirp_.empty()) {
      engine_.fwd(spare_, line);
      return line.swap(spare_);
    }
    std::ranges::transform(line, chirp_, line.begin(), std::multiplies());
    line.resize(spectrum_.size());
    engine_.fwd(spare_, line);
    std::ranges::transform(spare_, spectrum_, spare_.begin(), std::multiplies());
    engine_.inv(line, spare_);
    line.resize(chirp_.size());
    std::ranges::transform(line, chirp_, line.begin(), std::multiplies());
  }

 private:
  Eigen::FFT<double> engine_;
  Line chirp_;
  Line spectrum_;
  Line spare_;
};

void transform_along(Values& dense, size_t axis, bool is_inverse) {
  const int64_t length = dense.shape()[axis];
  const int64_t stride = dense.strides()[axis] / 2;
  auto* numbers = reinterpret_cast<Number*>(dense.data());
  const auto turned = [is_inverse](Number z) { return is_inverse ? std::conj(z) : z; };
  parallel_for(dense.size() / 2 / length, 1 + (detail::kThreadGrain / length),
               [&](int64_t begin, int64_t end) {
                 Transform transform(length);
                 Line line(length);
                 for (int64_t i = begin; i < end; ++i) {
                   Number* first = numbers + (i / stride * stride * length) + (i % stride);
                   for (int64_t k = 0; k < length; ++k) line[k] = turned(first[k * stride]);
                   transform.apply(line);
                   for (int64_t k = 0; k < length; ++k) first[k * stride] = turned(line[k]);
                 }
               });
}

}  // namespace

Values fourier_transform(const Values& pairs, Axes axes, bool is_inverse) {
  Values result = pairs.copy();
  for (size_t axis = 0; axis < pairs.shape().size() && pairs.size() > 0; ++axis) {
    if (has_axis(axes & long_axes(pairs.shape()), axis)) transform_along(result, axis, is_inverse);
  }
  return result;
}

Shape prime_factors(int64_t n) {
  Shape factors;
  for (int64_t p = 2; p * p <= n; ++p) {
    for (; n % p == 0; n /= p) factors.push_back(p);
  }
  if (n > 1) factors.push_back(n);
  return factors;
}

}  // namespace opcheck
