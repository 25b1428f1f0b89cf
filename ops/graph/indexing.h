// Indexing, sorting and running totals. Axes count from the front.
#pragma once

#include "ops/graph/expr.h"

namespace opcheck {

// Numbers that are written out. They are whole, and exact, if `dtype` is no float.
Expr table(Graph& graph, const Values& values, DType dtype);

// Places in an axis of `size` elements, from whole numbers that may count from its end. Those
// below take such places.
Expr places_in(Expr index, int64_t size);

// `places` has the rank of `x`, and along the other axes they broadcast.
Expr gather(Expr x, Expr places, int64_t axis);
// The axes of `places` stand where `axis` stood.
Expr take(Expr x, Expr places, int64_t axis);
// NumPy's indexing by arrays, with one entry for each leading axis. Nothing keeps the axis.
Expr indexed(Expr x, const std::vector<std::optional<Expr>>& indices);

// The reverses of `gather`. `places` and `values` broadcast to `base` along the other axes.
Expr scatter_add(Expr base, Expr places, Expr values, int64_t axis);
Expr scatter_max(Expr base, Expr places, Expr values, int64_t axis);
// Of the values for one place, the last one stays.
Expr scatter(Expr base, Expr places, Expr values, int64_t axis);

Expr flip(Expr x, int64_t axis);

struct Ordering {
  int64_t axis = 0;
  bool descending = false;
  bool stable = false;  // else equal elements may come in any order
};
Expr argsort(Expr x, const Ordering& how);
Expr sort(Expr x, const Ordering& how);
// These keep the axis, at size 1. NaN wins.
Expr argmax(Expr x, int64_t axis);
Expr argmin(Expr x, int64_t axis);

Expr cumsum(Expr x, int64_t axis);
// Products are trees of multiplications, so their derivatives are right at zeros.
Expr cumprod(Expr x, int64_t axis);
Expr cummax(Expr x, int64_t axis);
Expr cummin(Expr x, int64_t axis);
Expr prod(Expr x, Axes axes);
Expr logaddexp(Expr a, Expr b);
Expr logcumsumexp(Expr x, int64_t axis);

}  // namespace opcheck
