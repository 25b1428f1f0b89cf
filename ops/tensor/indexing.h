// Reading and writing arrays along one axis, at given places. An index has the rank of the array
// and its sizes along every other axis, and holds whole numbers within the axis.
#pragma once

#include <functional>

#include "ops/tensor/array.h"

namespace opcheck {

// Of the shape of `index`.
Values gathered(const Values& x, const Values& index, int64_t axis);

// A copy of `base` in which, in row-major order, each of `values` is combined into its place.
Values scattered(const Values& base, const Values& index, const Values& values, int64_t axis,
                 double (*combine)(double held, double value));

// For each line along `axis`, `work` gets that line of each array, and fills the result's.
using Lines = std::span<const std::span<const double>>;
Values along_lines(const std::vector<Values>& arrays, int64_t axis,
                   const std::function<void(Lines, std::span<double>)>& work);

}  // namespace opcheck
