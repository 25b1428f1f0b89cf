// The discrete Fourier transform, in time n log n for every length.
#pragma once

#include "ops/tensor/array.h"

namespace opcheck {

// The last axis of `pairs` holds real and imaginary parts. Neither direction divides by the length.
Values fourier_transform(const Values& pairs, Axes axes, bool is_inverse);

// In rising order, with repeats.
Shape prime_factors(int64_t n);

}  // namespace opcheck
