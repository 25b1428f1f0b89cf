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
      "argmax_weights", "argsort", "backward_error", "bessel_i", "bessel_ie", "bessel_j",
      "bessel_k", "bessel_ke", "bessel_y", "bitcast", "bitwise_and", "bitwise_or", "bitwise_xor",
      "cast", "categorical", "cbrt", "centre", "cholesky", "concat", "constant", "contract",
      "convolve", "cos", "cosh", "cumsum", "custom_gradient", "detached_max", "determinant",
      "determinant_sign", "divide", "draw", "eigenvalues", "eigenvectors", "equal", "erf", "erfc",
      "erfcx", "erfinv", "exp", "exp2", "expand", "expm1", "floor", "floor_divide", "fourier",
      "free_rotation", "free_signs", "gamma", "gammainc", "gammaincc", "gather", "guide", "index",
      "input", "integer_add", "integer_multiply", "iota", "left_shift", "less", "less_equal",
      "lgamma", "log", "log10", "log1p", "log2", "log_abs_determinant", "log_decay",
      "log_decay_gradient", "log_ndtr", "log_softmax", "lu", "max", "maximum", "multiply",
      "multiply_no_nan", "ndtri", "negate", "normaliser", "pad", "permute", "polygamma", "power",
      "qr", "recorded", "remainder", "reshape", "right_shift", "round", "round_to", "rounded_again",
      "rounded_on_the_way", "row_order", "row_swaps", "saved_normaliser", "scatter_add",
      "scatter_max", "second_is_larger", "sigmoid", "sigmoid_slope", "sin", "singular_values",
      "singular_vectors", "sinh", "slice", "softmax", "softplus", "solve", "solve_triangular",
      "sort", "squared_deviation", "stable_argsort", "stop_gradient", "straight_through", "sum",
      "table", "tan", "tanh", "tanh_factor", "tanh_slope", "tensor_power", "to_integer", "where",
      "zeta",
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
