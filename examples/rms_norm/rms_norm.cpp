// RMS norm and its backward pass, for f64, f32, f16 and bf16, in any layout.
#include <opcheck/view.h>

#include <cmath>
#include <vector>

using opcheck::KernelCall;
using opcheck::View;
using opcheck::Wide;

template <class T>
Wide<T> inverse_rms(const KernelCall& call, const View<const T>& x, int64_t row) {
  opcheck::require(x.rank() == 2 && call.number("axis") == -1, "the rows of a matrix");
  Wide<T> squares = 0;
  for (int64_t j = 0; j < x.size(1); ++j) squares += x(row, j) * x(row, j);
  return 1 / std::sqrt(squares / x.size(1) + Wide<T>(call.number("eps")));
}

// x, weight -> out
template <class T>
int forward(const KernelCall& call) {
  const auto x = call.input<T>(0), weight = call.input<T>(1);
  const auto out = call.output<T>(0);
  opcheck::require(bool(weight), "a weight");
  for (int64_t row = 0; row < x.size(0); ++row) {
    const Wide<T> scale = inverse_rms(call, x, row);
    for (int64_t j = 0; j < x.size(1); ++j) out(row, j) = x(row, j) * scale * weight(j);
  }
  return OPCHECK_OK;
}

// x, weight, v_out -> dx, dweight. Either gradient may be unwanted.
template <class T>
int backward(const KernelCall& call) {
  const auto x = call.input<T>(0), weight = call.input<T>(1), v = call.input<T>(2);
  const auto dx = call.output<T>(0), dweight = call.output<T>(1);
  const int64_t n = x.size(1);
  std::vector<Wide<T>> sums(n);
  for (int64_t row = 0; row < x.size(0); ++row) {
    const Wide<T> scale = inverse_rms(call, x, row);
    Wide<T> slope = 0;
    for (int64_t j = 0; j < n; ++j) slope += v(row, j) * weight(j) * (x(row, j) * scale) / n;
    for (int64_t j = 0; j < n; ++j) {
      sums[j] += v(row, j) * (x(row, j) * scale);
      if (dx) dx(row, j) = scale * (v(row, j) * weight(j) - x(row, j) * scale * slope);
    }
  }
  for (int64_t j = 0; dweight && j < n; ++j) dweight(j) = sums[j];
  return OPCHECK_OK;
}

OPCHECK_KERNEL(opcheck_rms_norm, forward)
OPCHECK_KERNEL(opcheck_rms_norm_grad, backward)
