// How NVIDIA's tensor cores add products, bit for bit.
//
// One step takes a few exact products and the running total. It finds the largest exponent among
// them, where a product's is the sum of its factors'. All are cut toward zero, a fixed number of
// bits below that, and added; the total is cut again. Nothing rounds, so terms of one sign lose
// something at every step, and the error grows as K.
//
// The parameters are those of Khattak and Mikaitis, "Accurate Models of NVIDIA Tensor Cores".
#pragma once

#include <array>
#include <span>

#include "ops/tensor/dtype.h"

namespace opcheck {

struct TensorCore {
  std::string_view name;
  int64_t terms = 0;  // products in one step
  int bits = 0;       // kept below the largest exponent
};

inline constexpr TensorCore kA100Half{"an A100", 8, 24};  // f16 and bf16
inline constexpr TensorCore kA100Tf32{"an A100", 4, 24};
inline constexpr TensorCore kH100Half{"an H100", 16, 25};
inline constexpr TensorCore kH100Tf32{"an H100", 8, 25};
inline constexpr TensorCore kH100Fp8{"an H100", 32, 13};

struct CoreSums {
  TensorCore core;
  // After this many terms the total is added to one in f32, and starts anew. 0: never.
  int64_t promote_every = 0;
  // A subnormal factor counts with the least exponent of its format.
  std::array<int, 2> min_exponents{kF32.min_exponent, kF32.min_exponent};

  CoreSums swapped() const { return {core, promote_every, {min_exponents[1], min_exponents[0]}}; }
};

// A row of K numbers times a row-major matrix of K rows, which has one column for each total.
void multiply_row(const CoreSums& sums, std::span<const double> row, const double* matrix,
                  std::span<double> totals);

// The same as one mma instruction does it: on top of up to 32 totals, which are never promoted.
void accumulate_row(const CoreSums& sums, std::span<const double> row, const double* matrix,
                    std::span<double> totals);

}  // namespace opcheck
