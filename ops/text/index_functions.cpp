// The functions that read and write by index, sort, and keep running totals.
#include "ops/graph/indexing.h"
#include "ops/support/text.h"
#include "ops/text/functions.h"

namespace opcheck {
namespace {

Expr places_of(Call call, size_t which, int64_t size) {
  const Value& given = call.arguments[which];
  return places_in(given.is_list() ? array_of(call.graph, given) : call.tensor(which), size);
}

using Scatter = Expr (*)(Expr base, Expr places, Expr values, int64_t axis);

// Of x, an axis, an index and values. With `by_rows`, the index is a vector along that axis.
Function scatter_function(Scatter write, bool by_rows) {
  return {{"x", "axis", "index", "values"}, [=](Call call) {
            const auto [x, axis] = call.along(1);
            Expr places = places_of(call, 2, x.size(axis));
            if (by_rows) {
              Shape shape(x.rank(), 1);
              shape[axis] = element_count(places.shape());
              places = reshape(places, shape);
            }
            return Value{write(x, places, call.tensor(3), axis)};
          }};
}

Value put_function(Call call) {
  const Expr x = flattened(call.tensor(0));
  const Expr places = places_of(call, 1, x.size(0));
  const Expr values = flattened(expand(call.tensor(2), places.shape()));
  const Scatter write = call.flag(3) ? scatter_add : scatter;
  return {reshape(write(x, flattened(places), values, 0), call.tensor(0).shape())};
}

Function arg_function(Expr (*find)(Expr, int64_t)) {
  return {{"x", "axis?", "keepdims?"}, [find](Call call) {
            const auto [x, axis] = call.along(1, true);
            const Expr found = find(x, axis);
            if (!call.flag(2)) return Value{squeeze(found, axis_bit(axis))};
            const bool is_flat = call.arguments[1].is_none();
            return Value{is_flat ? reshape(found, Shape(call.tensor(0).rank(), 1)) : found};
          }};
}

Function sort_function(Expr (*order)(Expr, const Ordering&)) {
  return {{"x", "axis?", "descending?", "stable?"}, [order](Call call) {
            const auto [x, axis] = call.along(1);
            return Value{order(x, {axis, call.flag(2), call.flag(3)})};
          }};
}

Value topk_function(Call call) {
  const auto [x, axis] = call.along(2);
  const int64_t k = call.arguments[1].integer();
  if (k < 0 || k > x.size(axis))
    throw Error(cat("there are no ", k, " among ", x.size(axis), " elements"));
  const Ordering how{axis, call.arguments[3].is_none() || call.flag(3)};
  const Slice first{axis, 0, 1, k};
  return {Value::List{{slice(sort(x, how), first)}, {slice(argsort(x, how), first)}}};
}

Function running(Expr (*total)(Expr, int64_t)) {
  return {{"x", "axis?"}, [total](Call call) {
            const auto [x, axis] = call.along(1);
            return Value{total(x, axis)};
          }};
}

// The graph holds only where x has this value. A float cannot be expected to have it exactly.
Value assume_function(Call call) {
  const Expr x = call.arguments[0].complex(call.graph).re;
  const Expr holds =
      x.node().discrete ? equal(x, call.tensor(1)) : constant(call.graph, 1, DType::kBool);
  call.graph.assumptions.push_back(holds.id);
  return call.arguments[1];
}

}  // namespace

void add_indexing(Table& table) {
  table["take"] = {{"x", "indices", "axis?"}, [](Call call) {
                     const auto [x, axis] = call.along(2, true);
                     return Value{take(x, places_of(call, 1, x.size(axis)), axis)};
                   }};
  const auto gather_function = [](size_t index, size_t along) {
    return [=](Call call) {
      const auto [x, axis] = call.along(along);
      return Value{gather(x, places_of(call, index, x.size(axis)), axis)};
    };
  };
  table["take_along_axis"] = {{"x", "indices", "axis?"}, gather_function(1, 2)};
  table["gather"] = {{"x", "axis", "index"}, gather_function(2, 1)};
  table["scatter"] = scatter_function(scatter, false);
  table["scatter_add"] = scatter_function(scatter_add, false);
  table["scatter_max"] = scatter_function(scatter_max, false);
  table["index_copy"] = scatter_function(scatter, true);
  table["index_add"] = scatter_function(scatter_add, true);
  table["put"] = {{"x", "indices", "values", "accumulate?"}, put_function};
  table["one_hot"] = {
      {"x", "classes"}, [](Call call) {
        const int64_t count = std::max<int64_t>(call.arguments[1].integer(), 0);
        const Expr places = places_of(call, 0, count);
        return Value{equal(reshape(places, joined(places.shape(), {1})), iota(call.graph, count))};
      }};
  table["assume"] = {{"x", "value"}, assume_function, true};
}

void add_ordering(Table& table) {
  table["argmax"] = arg_function(argmax);
  table["argmin"] = arg_function(argmin);
  table["sort"] = sort_function(sort);
  table["argsort"] = sort_function(argsort);
  table["topk"] = {{"x", "k", "axis?", "largest?"}, topk_function};
  table["cumprod"] = running(cumprod);
  table["cummax"] = running(cummax);
  table["cummin"] = running(cummin);
  table["logcumsumexp"] = running(logcumsumexp);
  table["prod"] = reduction(prod);
}

}  // namespace opcheck
