// Kernels for cases that are too large to be held whole. FAULT is added to the element at PLACE,
// and GAIN scales every element.
#include <opcheck/view.h>

#include <cmath>
#include <vector>

#ifndef FAULT
#define FAULT 0
#endif
#ifndef PLACE
#define PLACE 0
#endif
#ifndef GAIN
#define GAIN 1
#endif

namespace {

using opcheck::KernelCall;

float spoilt(double value, int64_t place) {
  return static_cast<float>((value * (GAIN)) + (place == (PLACE) ? (FAULT) : 0));
}

// out = sum over j of softmax(x_i y_j) z_j
template <class T>
int attend(const KernelCall& call) {
  const auto x = call.input<T>(0), y = call.input<T>(1), z = call.input<T>(2);
  const auto out = call.output<T>(0);
  for (int64_t i = 0; i < x.size(); ++i) {
    double total = 0;
    double weights = 0;
    for (int64_t j = 0; j < y.size(); ++j) {
      const float weight = std::exp(static_cast<float>(x[i] * y[j]));
      total += weight * z[j];
      weights += weight;
    }
    out[i] = spoilt(total / weights, i);
  }
  return OPCHECK_OK;
}

// out = x_i y_j - mean(y), whose mean is summed as it comes
template <class T>
int outer(const KernelCall& call) {
  const auto x = call.input<T>(0), y = call.input<T>(1);
  const auto out = call.output<T>(0);
  const int64_t n = y.size();
  float total = 0;
  for (int64_t j = 0; j < n; ++j) total += y[j];
  for (int64_t i = 0; i < x.size(); ++i) {
    const double factor = x[i];
    for (int64_t j = 0; j < n; ++j)
      out[(i * n) + j] = spoilt((factor * y[j]) - (total / static_cast<float>(n)), (i * n) + j);
  }
  return OPCHECK_OK;
}

}  // namespace

OPCHECK_KERNEL(opcheck_attend, attend)
OPCHECK_KERNEL(opcheck_outer, outer)
