// The functions that draw random numbers. Each call makes a new draw, unless it has the `number` of
// an earlier one.
#include "ops/graph/choices.h"
#include "ops/text/functions.h"

namespace opcheck {
namespace {

std::optional<int64_t> number_in(const Value& given) {
  if (given.is_none()) return std::nullopt;
  if (given.integer() < 0) throw Error("the number of a draw cannot be negative");
  return given.integer();
}

Value categorical_function(Call call) {
  const int64_t count = call.arguments[1].is_none() ? 1 : sizes_of(call.arguments[1]).at(0);
  const Expr places = categorical(call.tensor(0), count, number_in(call.arguments[2]));
  return {call.arguments[1].is_none() ? squeeze(places, axis_bit(places.rank() - 1)) : places};
}

Value dropout_function(Call call) {
  const Expr x = call.tensor(0);
  const double rate = call.arguments[1].number();
  if (!(rate >= 0 && rate < 1)) throw Error("the rate must be at least 0, and below 1");
  if (rate == 0) return {x};
  return {where(less(random_draw(call.graph, "uniform", x.shape()), rate), 0.0, x / (1 - rate))};
}

}  // namespace

void add_random_functions(Table& table) {
  for (const std::string kind : {"uniform", "normal"}) {
    table["random_" + kind] = {
        {"shape", "number?"}, [kind](Call call) {
          return Value{random_draw(call.graph, kind, sizes_of(call.arguments[0]),
                                   number_in(call.arguments[1]))};
        }};
  }
  table["categorical"] = {{"weights", "count?", "number?"}, categorical_function};
  table["dropout"] = {{"x", "p"}, dropout_function};
}

}  // namespace opcheck
