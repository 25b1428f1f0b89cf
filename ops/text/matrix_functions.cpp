// Linear algebra, with the names and the results of numpy.linalg and scipy.linalg.
#include "ops/graph/indexing.h"
#include "ops/graph/linear_algebra.h"
#include "ops/support/text.h"
#include "ops/text/functions.h"

namespace opcheck {
namespace {

template <size_t kCount>
Value listed(const std::array<Expr, kCount>& results) {
  return {collect(results, [](Expr x) { return Value{x}; })};
}

// As in NumPy, a right side of one axis is a vector.
Value solved_for(Expr b, const std::function<Expr(Expr)>& solve) {
  if (b.rank() != 1) return {solve(b)};
  const Expr x = solve(reshape(b, {b.size(0), 1}));
  return {squeeze(x, axis_bit(x.rank() - 1))};
}

Value triangular_function(Call call) {
  Expr a = call.tensor(0);
  checked_axis(-2, a.rank());
  if (call.flag(3)) a = where(identity_like(a), 1.0, a);
  return solved_for(call.tensor(1), [&](Expr b) { return solve_triangular(a, b, !call.flag(2)); });
}

Value lu_function(Call call) {
  const auto [both, swaps] = lu_factors(call.tensor(0));
  const int64_t rank = both.rank();
  const int64_t m = both.size(-2);
  const int64_t k = swaps.size(-1);
  Shape row = swaps.shape();
  row.back() = 1;
  const Expr order = reshape(row_order(swaps, m), joined(row, {m}));
  const Expr p = cast(equal(order, reshape(iota(call.graph, m), {m, 1})), both.node().dtype);
  const Expr l = slice(both, {rank - 1, 0, 1, k});
  return listed<3>(
      {p, where(identity_like(l), 1.0, tril(l)), triu(slice(both, {rank - 2, 0, 1, k}))});
}

Value qr_function(Call call) {
  const std::vector<std::string> modes{"reduced", "complete"};
  const std::string mode = call.word_or(1, "reduced");
  if (!contains(modes, mode))
    throw Error(cat("mode cannot be \"", mode, "\". ", suggestion(mode, modes)));
  return listed(qr(call.tensor(0), mode == "complete"));
}

Value cross_function(Call call) {
  const Shape shape = (call.tensor(0) + call.tensor(1)).shape();
  const int64_t axis = checked_axis(call.integer_or(2, -1), std::ssize(shape));
  if (shape[axis] != 3) throw Error("this takes vectors of 3 elements");
  const auto turned = [&](size_t i, int64_t by) {
    const Expr x = expand(call.tensor(i), shape);
    return concat({slice(x, {axis, by, 1, 3 - by}), slice(x, {axis, 0, 1, by})}, axis);
  };
  return {(turned(0, 1) * turned(1, 2)) - (turned(0, 2) * turned(1, 1))};
}

// The norm of the elements along any axes. At zero its gradient is taken to be zero.
Value norm_function(Call call) {
  const Value& given = call.arguments[0];
  const Expr x = given.is_complex() ? abs(given.complex(call.graph)) : call.tensor(0);
  const Axes axes = axes_of(call.arguments[2], x);
  const bool is_stated = !call.arguments[1].is_none();
  if (is_stated && std::popcount(axes) > 1)
    throw Error("with ord, this takes one axis. For the norms of a matrix, use svdvals or sum");
  const double order = is_stated ? call.arguments[1].number() : 2;
  Expr norm;
  if (std::isinf(order)) {
    norm = order > 0 ? max(abs(x), axes) : -max(-abs(x), axes);
  } else if (order == 0) {
    norm = cast(sum(cast(x, DType::kBool), axes), x.node().dtype);
  } else {
    const Expr total = sum(order == 2 ? square(x) : power(abs(x), order), axes);
    norm = order > 1 ? where(equal(total, 0.0), 0.0, power(total, 1 / order))
                     : power(total, 1 / order);
  }
  return {call.flag(3) ? norm : squeeze(norm, axes)};
}

}  // namespace

void add_linear_algebra(Table& table) {
  const auto of_matrix = [&](const char* name, Value (*function)(Expr)) {
    table[name] = {{"a"}, [function](Call call) { return function(call.tensor(0)); }};
  };
  of_matrix("inv", [](Expr a) { return Value{inverse(a)}; });
  of_matrix("pinv", [](Expr a) { return Value{pseudo_inverse(a)}; });
  of_matrix("det", [](Expr a) { return Value{determinant(a)}; });
  of_matrix("slogdet", [](Expr a) { return listed(signed_log_determinant(a)); });
  of_matrix("cholesky", [](Expr a) { return Value{cholesky(symmetric_from_lower(a))}; });
  of_matrix("eigvalsh",
            [](Expr a) { return Value{symmetric_eigenvalues(symmetric_from_lower(a))}; });
  of_matrix("eigh", [](Expr a) { return listed(symmetric_eigensystem(symmetric_from_lower(a))); });
  of_matrix("svdvals", [](Expr a) { return Value{singular_values(a)}; });
  of_matrix("lu_factor", [](Expr a) { return listed(lu_factors(a)); });
  table["solve"] = {{"a", "b"}, [](Call call) {
                      return solved_for(call.tensor(1),
                                        [&](Expr b) { return solve(call.tensor(0), b); });
                    }};
  table["solve_triangular"] = {{"a", "b", "lower?", "unit_diagonal?"}, triangular_function};
  table["lu"] = {{"a"}, lu_function};
  table["row_order"] = {
      {"pivots", "rows"}, [](Call call) {
        return Value{row_order(call.tensor(0), std::max<int64_t>(call.arguments[1].integer(), 0))};
      }};
  table["qr"] = {{"a", "mode?"}, qr_function};
  table["svd"] = {
      {"a", "full_matrices?"}, [](Call call) {
        return listed(singular_system(call.tensor(0), call.arguments[1].is_none() || call.flag(1)));
      }};
  table["cross"] = {{"a", "b", "axis?"}, cross_function};
  table["norm"] = {{"x", "ord?", "axis?", "keepdims?"}, norm_function, true};
}

}  // namespace opcheck
