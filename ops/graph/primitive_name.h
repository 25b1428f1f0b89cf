// The name of a primitive. A string that names none does not compile.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace opcheck {

class PrimitiveName {
 public:
  // clang-format off
  static constexpr auto kAll = std::to_array<std::string_view>({
      "accumulate", "add", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh",
      "argmax_weights", "argsort", "bitcast", "bitwise_and", "bitwise_or", "bitwise_xor", "cast",
      "cbrt", "centre", "concat", "constant", "contract", "convolve", "cos", "cosh", "cumsum",
      "custom_gradient", "detached_max", "divide", "equal", "erf", "erfc", "exp", "exp2", "expand",
      "expm1", "floor", "floor_divide", "gather", "index", "input", "integer_add",
      "integer_multiply", "iota", "left_shift", "less", "less_equal", "log", "log10", "log1p",
      "log2", "log_softmax", "max", "maximum", "multiply", "multiply_no_nan", "negate",
      "normaliser", "pad", "permute", "power", "recorded", "remainder", "reshape", "right_shift",
      "round", "round_to", "rounded_again", "rounded_on_the_way", "saved_normaliser", "scatter_add",
      "scatter_max", "second_is_larger", "sigmoid", "sigmoid_slope", "sin", "sinh", "slice",
      "softmax", "softplus", "sort", "squared_deviation", "stable_argsort", "stop_gradient",
      "straight_through", "sum", "table", "tan", "tanh", "tanh_factor", "tanh_slope",
      "tensor_power", "to_integer", "where",
  });
  // clang-format on

  // NOLINTNEXTLINE(google-explicit-constructor)
  consteval PrimitiveName(const char* text) : index_(std::ranges::find(kAll, text) - kAll.begin()) {
    static_cast<void>(kAll.at(index_));
  }

  size_t index() const { return index_; }
  std::string_view text() const { return kAll.at(index_); }
  bool operator==(const PrimitiveName&) const = default;

 private:
  size_t index_;
};

}  // namespace opcheck
