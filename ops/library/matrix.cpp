// The matrix products.
#include "ops/library/library.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

using Kind = InputDeclaration::Kind;

// An input as the product sees it, and the flag that would turn it round.
struct Factor {
  std::string name;
  std::string flag;
  Expr value;
};

Factor factor(const Arguments& in, const std::string& name, const std::string& flag,
              int64_t least_rank, int64_t most_rank = kMaxRank) {
  const Expr x = in[name];
  if (x.rank() < least_rank || x.rank() > most_rank) {
    throw ArgumentError(
        name, cat(name, " needs ", least_rank == most_rank ? "" : "at least ", least_rank,
                  least_rank == 1 ? " axis" : " axes", ", but is ", shape_text(x.shape()), "."));
  }
  return {name, flag, !flag.empty() && in.flag(flag) ? transpose(x) : x};
}

void require_inner_sizes(const std::string& op, const Arguments& in, const Factor& a,
                         const Factor& b) {
  const int64_t inner = a.value.size(-1);
  const bool is_vector = b.value.rank() == 1;
  const int64_t rows = b.value.size(is_vector ? 0 : -2);
  if (rows == inner) return;
  const char* unit = in.flag(b.flag) ? "columns" : "rows";
  std::string message = cat(op, " needs ", inner, " ", is_vector ? "elements" : unit,
                            " here to match ", a.name, " ", shape_text(in[a.name].shape()),
                            ", but ", b.name, " is ", shape_text(in[b.name].shape()), ".");
  const auto hint = [&](const std::string& flag) {
    message += cat("\nDid you mean \"", flag, "\": ", in.flag(flag) ? "false" : "true", "?");
  };
  if (!is_vector && b.value.size(-1) == inner) {
    hint(b.flag);
  } else if (!a.flag.empty() && a.value.rank() > 1 && a.value.size(-2) == rows) {
    hint(a.flag);
  }
  throw ArgumentError(b.name, message);
}

// [..., K] by [K, N], as one product over all leading axes.
Expr rows_times(Expr x, Expr y) {
  Contraction how = matrix_contraction(std::max<int64_t>(x.rank(), 2));
  if (x.rank() == 1) how = {"k", "", "n"};
  how.right = "kn";
  return contract(x, y, how);
}

Expr plus_bias(const Arguments& in, Expr product) {
  require_broadcast(in, "bias", product.shape());
  const std::optional<Expr> bias = in.optional("bias");
  return bias ? product + *bias : product;
}

std::vector<Expr> define_matmul(const Arguments& in) {
  const Factor x = factor(in, "x", "trans_x", 1);
  const Factor y = factor(in, "y", "trans_y", 1);
  require_inner_sizes("matmul", in, x, y);
  try {
    return {matmul(x.value, y.value)};
  } catch (const Error& error) {
    throw ArgumentError("y", cat(error.what(), "."));
  }
}

// out = flatten(x) flatten(y), with x's leading and y's trailing axes restored.
std::vector<Expr> define_mul(const Arguments& in) {
  const auto split = [&](const std::string& name) {
    const Shape& shape = factor(in, name, "", 2).value.shape();
    const std::string key = name + "_num_col_dims";
    const auto at = static_cast<int64_t>(in.number(key));
    if (at < 1 || at >= std::ssize(shape)) {
      throw ArgumentError(key, cat(key, " must be from 1 to ", shape.size() - 1, " for ", name, " ",
                                   shape_text(shape), ", but is ", at, "."));
    }
    return std::pair(Shape(shape.begin(), shape.begin() + at),
                     Shape(shape.begin() + at, shape.end()));
  };
  const auto [rows, x_inner] = split("x");
  const auto [y_inner, columns] = split("y");
  const int64_t inner = element_count(x_inner);
  if (element_count(y_inner) != inner) {
    throw ArgumentError(
        "y",
        cat("mul needs ", inner, " rows here to match x ", shape_text(in["x"].shape()), ", but y ",
            shape_text(in["y"].shape()), " flattens to ", element_count(y_inner),
            ".\nSee x_num_col_dims and ", "y_num_col_dims, which say where each is flattened."));
  }
  const Expr product = matmul(reshape(in["x"], {element_count(rows), inner}),
                              reshape(in["y"], {inner, element_count(columns)}));
  return {reshape(product, joined(rows, columns))};
}

// out = x weight + bias
std::vector<Expr> define_linear(const Arguments& in) {
  const Factor x = factor(in, "x", "", 1);
  const Factor weight = factor(in, "weight", "trans_w", 2, 2);
  require_inner_sizes("linear", in, x, weight);
  return {plus_bias(in, rows_times(x.value, weight.value))};
}

// out = activation(x y + bias)
std::vector<Expr> define_epilogue(const Arguments& in) {
  Factor x = factor(in, "x", "trans_x", 1);
  if (in.flag("trans_x")) x.value = permute(in["x"], rotated_order(in["x"].rank()));
  const Factor y = factor(in, "y", "trans_y", 2, 2);
  require_inner_sizes("fused_gemm_epilogue", in, x, y);
  const Expr z = plus_bias(in, rows_times(x.value, y.value));
  const std::string activation = in.word("activation");
  if (activation == "relu") return {relu(z)};
  if (activation == "gelu") return {gelu_tanh(z)};
  return {activation == "gelu_erf" ? gelu_erf(z) : z};
}

// out = (alpha a) b + beta c. With the factor inside, kernels may scale before or after the sum.
std::vector<Expr> define_gemm(const Arguments& in) {
  const Factor a = factor(in, "a", "trans_a", 2, 2);
  const Factor b = factor(in, "b", "trans_b", 2, 2);
  require_inner_sizes("gemm", in, a, b);
  const Expr product = matmul(in.number("alpha") * a.value, b.value);
  require_broadcast(in, "c", product.shape());
  const std::optional<Expr> c = in.optional("c");
  return {c && in.number("beta") != 0 ? product + in.number("beta") * *c : product};
}

InputDeclaration transposable(const char* name, const char* flag) {
  return {.name = name, .transposed_by = flag};
}

}  // namespace

std::vector<Op> matrix_ops() {
  return {
      {.name = "matmul",
       .summary = "x y, with NumPy's vectors, batches and broadcasting",
       .inputs = {transposable("x", "trans_x"), transposable("y", "trans_y")},
       .attributes = {{"trans_x", false}, {"trans_y", false}},
       .define = define_matmul,
       .example = R"("dims": {"M": 33, "N": 20, "K": 259})",
       .matrix_axes = {"MK", "KN"}},
      {.name = "mul",
       .summary = "the product of x and y, each flattened to a matrix",
       .inputs = {{"x"}, {"y"}},
       .attributes = {{"x_num_col_dims", 1.0, {}, true}, {"y_num_col_dims", 1.0, {}, true}},
       .define = define_mul,
       .example = R"("dims": {"M": 33, "N": 20, "K": 259})",
       .matrix_axes = {"MK", "KN"}},
      {.name = "linear",
       .summary = "x weight + bias",
       .inputs = {{"x"}, transposable("weight", "trans_w"), {"bias", Kind::kOptional}},
       .attributes = {{"trans_w", false}},
       .define = define_linear,
       .example = R"("dims": {"M": 33, "N": 20, "K": 259}, "inputs": {"bias": ["N"]})",
       .matrix_axes = {"MK", "KN", "N"}},
      {.name = "fused_gemm_epilogue",
       .summary = "activation(x y + bias)",
       .inputs = {transposable("x", "trans_x"), transposable("y", "trans_y"), {"bias"}},
       .attributes = {{"trans_x", false},
                      {"trans_y", false},
                      {"activation", "none", {"none", "relu", "gelu", "gelu_erf"}}},
       .define = define_epilogue,
       .example = R"("dims": {"M": 33, "N": 20, "K": 259}, "attrs": {"activation": "relu"})",
       .matrix_axes = {"MK", "KN", "N"},
       .transposes_by_rotation = true},
      {.name = "gemm",
       .summary = "alpha a b + beta c",
       .inputs = {transposable("a", "trans_a"),
                  transposable("b", "trans_b"),
                  {"c", Kind::kOptional}},
       .attributes = {{"trans_a", false}, {"trans_b", false}, {"alpha", 1.0}, {"beta", 1.0}},
       .define = define_gemm,
       .example = R"("dims": {"M": 33, "N": 20, "K": 259}, "inputs": {"c": ["M", "N"]}, )"
                  R"("attrs": {"alpha": 0.5, "beta": 2})",
       .matrix_axes = {"MK", "KN", "MN"}},
  };
}

}  // namespace opcheck
