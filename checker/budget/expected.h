// The fp64 value of a result, or of one tile of it, and how far a right kernel may stray from it.
#pragma once

#include "checker/budget/averages.h"
#include "checker/budget/packing.h"
#include "checker/budget/ranking.h"

namespace opcheck {

struct Expected {
  Values value;      // none for a result that is absent
  Values rms_error;  // the root mean square of its errors in the samples
  Averages averages;
  DType dtype = DType::kF64;
  // The RMS error that the same steps would have in fp64, over `rms_error`.
  double fp64_share = 1;
  bool is_exact = false;  // it lies on a grid that its dtype holds, and is no whole number
  // Of numbers on a grid that depend on a decision which could go either way: the allowed ones.
  Values lowest;
  Values highest;
  std::shared_ptr<const Ranking> ranking;  // in their place, if it holds places in an order
  std::shared_ptr<const Packing> packing;  // and if it holds packed codes
  // Not zero where such a decision is behind the result. None if nowhere.
  Values near_kink;

  // The format whose range and rounding are granted.
  const Format& format() const { return is_exact ? kF64 : format_of(dtype); }
  // All that have the result's shape. Some may be no array.
  std::array<Values*, 5> arrays() { return {&value, &rms_error, &lowest, &highest, &near_kink}; }
};

}  // namespace opcheck
