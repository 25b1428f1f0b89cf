// Ops that work element by element.
#include <numbers>

#include "ops/library/library.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

void require_same_shape(const std::string& name, Expr x, Expr first) {
  if (x.shape() != first.shape()) {
    throw ArgumentError(name, cat("every input must be ", shape_text(first.shape()),
                                  " like the first, but one is ", shape_text(x.shape()), "."));
  }
}

std::vector<Expr> define_gelu(const Arguments& in) {
  return {in.word("approximate") == "tanh" ? gelu_tanh(in["x"]) : gelu_erf(in["x"])};
}

std::vector<Expr> define_swiglu(const Arguments& in) {
  require_same_shape("up", in["up"], in["gate"]);
  return {silu(in["gate"]) * in["up"]};
}

std::vector<Expr> define_add_n(const Arguments& in) {
  const std::vector<Expr>& xs = in.tensors.at("xs");
  Expr total = xs.front();
  for (const Expr x : std::span(xs).subspan(1)) {
    require_same_shape("xs", x, total);
    total = total + x;
  }
  return {total};
}

}  // namespace

Expr relu(Expr x) { return maximum(x, 0.0); }

Expr silu(Expr x) { return x * sigmoid(x); }

Expr gelu_tanh(Expr x) {
  constexpr double kRootTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return 0.5 * x * (1.0 + tanh(kRootTwoOverPi * (x + 0.044715 * power(x, 3))));
}

Expr gelu_erf(Expr x) { return 0.5 * x * (1.0 + erf(x / std::numbers::sqrt2)); }

std::vector<Op> activation_ops() {
  return {
      {.name = "relu",
       .summary = "max(x, 0)",
       .inputs = {{"x"}},
       .define = [](const Arguments& in) { return std::vector{relu(in["x"])}; },
       .example = R"("inputs": {"x": [33, 259]})"},
      {.name = "silu",
       .summary = "x sigmoid(x)",
       .inputs = {{"x"}},
       .define = [](const Arguments& in) { return std::vector{silu(in["x"])}; },
       .example = R"("inputs": {"x": [33, 259]})"},
      {.name = "gelu",
       .summary = "x times the normal distribution function of x, or its tanh form",
       .inputs = {{"x"}},
       .attributes = {{"approximate", "none", {"none", "tanh"}}},
       .define = define_gelu,
       .example = R"("inputs": {"x": [33, 259]})"},
      {.name = "swiglu",
       .summary = "silu(gate) up",
       .inputs = {{"gate"}, {"up"}},
       .define = define_swiglu,
       .example = R"("inputs": {"gate": [33, 259], "up": [33, 259]})"},
      {.name = "add_n",
       .summary = "the sum of a list of tensors",
       .inputs = {{"xs", InputDeclaration::Kind::kList}},
       .define = define_add_n,
       .example = R"("inputs": {"xs": [[33, 259], [33, 259]]})"},
  };
}

}  // namespace opcheck
