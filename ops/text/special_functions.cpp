// Special functions, with the names of scipy.special.
#include <numbers>

#include "ops/support/text.h"
#include "ops/text/functions.h"

namespace opcheck {
namespace {

constexpr int64_t kHighestOrder = 30;

Function of_an_order(PrimitiveName name, int64_t lowest) {
  return {{"n", "x"}, [=](Call call) {
            const int64_t order = call.arguments[0].integer();
            if (order < lowest || order > kHighestOrder)
              throw Error(cat("the order must be from ", lowest, " to ", kHighestOrder));
            return Value{elementwise(name, {call.tensor(1)}, static_cast<double>(order))};
          }};
}

Function at_order(PrimitiveName name, double order = 0) {
  return pointwise({"x"}, [=](const auto& x) { return elementwise(name, {x[0]}, order); });
}

}  // namespace

void add_special_functions(Table& table) {
  for (const PrimitiveName name :
       std::array<PrimitiveName, 6>{"gamma", "lgamma", "erfinv", "erfcx", "ndtri", "log_ndtr"})
    table[std::string(name.text())] = at_order(name);
  for (const PrimitiveName name : std::array<PrimitiveName, 3>{"gammainc", "gammaincc", "zeta"}) {
    table[std::string(name.text())] =
        pointwise({"a", "x"}, [name](const auto& x) { return elementwise(name, {x[0], x[1]}); });
  }
  table["gammaln"] = table["lgamma"];
  table["digamma"] = at_order("polygamma");
  table["polygamma"] = of_an_order("polygamma", 0);
  table["ndtr"] = pointwise({"x"}, [](const auto& x) {
    return 0.5 * elementwise("erfc", {x[0] * (-1 / std::numbers::sqrt2)});
  });
  const auto bessel = [&](const char* letter, const char* scaled, PrimitiveName name) {
    table[cat(letter, "v", scaled)] = of_an_order(name, -kHighestOrder);
    for (const int order : {0, 1}) table[cat(letter, order, scaled)] = at_order(name, order);
  };
  bessel("j", "", "bessel_j");
  bessel("y", "", "bessel_y");
  bessel("i", "", "bessel_i");
  bessel("k", "", "bessel_k");
  bessel("i", "e", "bessel_ie");
  bessel("k", "e", "bessel_ke");
}

}  // namespace opcheck
