// The fp64 value of each result of one order, and how far a right kernel may stray from it.
#pragma once

#include "checker/budget/averages.h"
#include "checker/budget/packing.h"
#include "checker/budget/precision.h"
#include "checker/budget/ranking.h"
#include "checker/budget/sampler.h"
#include "ops/limits.h"

namespace opcheck {

struct Expected {
  Values value;   // none for a result that is absent
  Values spread;  // the root mean square of its errors in the samples
  Averages averages;
  int samples = 0;  // behind those; none for data on which a result is exact
  DType dtype = DType::kF64;
  // The spread that the same steps would have in fp64, over `spread`.
  double fp64_share = 1;
  bool is_exact = false;  // it lies on a grid that its dtype holds, and is no whole number
  // Of numbers on a grid that hang on a decision which could go either way: the admissible ones.
  Values lowest;
  Values highest;
  std::shared_ptr<const Ranking> ranking;  // in their place, if it holds places in an order
  std::shared_ptr<const Packing> packing;  // and if it holds packed codes
  // Not zero where such a decision is behind the result. None if nowhere.
  Values near_kink;

  bool is_tiled = false;
  bool is_rough = false;  // some of its spreads are too small: see tiled.h

  // The format whose range and rounding are granted.
  const Format& format() const { return is_exact ? kF64 : format_of(dtype); }
};

// Whether any of them is rough, though it is not taken in tiles.
bool is_rough_by_choice(const std::vector<Expected>& results);
bool are_all_zero(const std::vector<Expected>& results);

using PrecisionOf = std::function<Precision(const Slot&)>;

// In place of a number of samples: as few as will do at first.
constexpr int kRoughly = 0;
// The same for a graph that is taken in tiles, and the usual number for any other.
constexpr int kTilesRoughly = -1;

// By output slot. `inputs` are by input slot, and already rounded to their dtypes.
std::vector<Expected> reference(const Program& program, int order, const Arrays& inputs,
                                const PrecisionOf& precision_of, int samples = limits::kSamples,
                                Products* products = nullptr);

// The results of order 0 for a kernel that gave `got`. Where it returns a rounding that could go
// either way, such as a scale, the results that are computed from that one must follow its choice.
std::vector<Expected> following(const Program& program, const Arrays& inputs,
                                const PrecisionOf& precision_of, std::vector<Expected> results,
                                const Arrays& got);

// Whether a right kernel, which holds each node in `format_at(node)`, may overflow on its way to
// the results of one order.
bool may_overflow(const Program& program, int order, const Arrays& inputs,
                  const Precision& precision, const std::function<Format(int)>& format_at);

}  // namespace opcheck
