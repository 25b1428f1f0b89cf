#include <random>

#include "ops/graph/evaluate.h"
#include "ops/tensor/algebra.h"
#include "tests/support.h"

namespace opcheck {
namespace {

using testing::HasSubstr;

Program program_of(const std::string& formula) {
  return Program(
      case_of(R"("op": "f", "dtype": "f64", "inputs": {"x": [2, 3], "y": [3]})",
              cat(R"("f": {"inputs": ["x", "y"], "outputs": ["out"], "define": ["out = )", formula,
                  "\"]}"))
          .signature);
}

TEST(Definitions, MeanWhatTheyMeanInNumPy) {
  const std::vector<Values> inputs{Values({2, 3}, {1, 2, 3, 4, 5, 6}), Values({3}, {10, -20, 30})};
  for (const auto& [formula, wanted] : std::map<std::string, std::vector<double>>{
           {"-x[0] ** 2 + 2 ** -1", {-0.5, -3.5, -8.5}},
           {"x @ y", {60, 120}},
           {"x.T[::-1, 0]", {3, 2, 1}},
           {"where((x > 1) & (y > 0), x, 0)", {0, 0, 3, 4, 0, 6}},
           {"x.sum(axis=0) / x.shape[0]", {2.5, 3.5, 4.5}},
           {"min(x, axis=-1, keepdims=True) + y[None, :1]", {11, 14}},
           {"einsum('ij,kj->ik', x, x)", {14, 32, 32, 77}},
           {"einsum('ii', x[:, :2])", {6}},
           {"concat([y, arange(1, 6, 2)]) // 4", {2, -5, 7, 0, 0, 1}},
           {"reshape(transpose(x), (-1,))[1:3]", {4, 2}},
           {"cast(y / 3, bf16) * 0 + cast(y / 4, i32)", {2, -5, 7}},
           {"relu(y) if x.ndim == 2 else y", {10, 0, 30}}}) {
    const Program program = program_of(formula);
    EXPECT_EQ(elements(evaluate(program.graph(), program.at_order(0).roots(), inputs)[0]), wanted)
        << formula;
  }
}

TEST(Definitions, PointAtTheCharacterThatIsWrong) {
  EXPECT_THAT(error_of([] { program_of("x ^ 2"); }),
              testing::EndsWith("A power is written **. (for cases[0])\nout = x ^ 2\n        ^"));
  EXPECT_THAT(error_of([] { program_of("tahn(x)"); }), HasSubstr("Did you mean \"tan"));
  EXPECT_THAT(error_of([] { program_of("y + x @ x"); }),
              testing::EndsWith("out = y + x @ x\n            ^"));
  EXPECT_THAT(error_of([] { program_of("mul(x, y)"); }), HasSubstr("write a * b"));
  EXPECT_THAT(error_of([] { program_of(std::string(5000, '(')); }), HasSubstr("depth limit"));
}

// A formula of the shape [2, 3] that is defined everywhere.
std::string random_formula(std::mt19937_64& random, int depth) {
  const std::vector<std::string> forms{"# + #",
                                       "# * #",
                                       "# - y",
                                       "# / (2 + sin(#))",
                                       "tanh(#)",
                                       "sigmoid(#)",
                                       "erf(#)",
                                       "exp(cos(#))",
                                       "log(2 + square(#))",
                                       "log1p(square(#))",
                                       "softplus(#)",
                                       "expm1(sin(#))",
                                       "(1 + square(#)) ** -0.3",
                                       "softmax(#)",
                                       "log_softmax(#, 0)",
                                       "maximum(#, #)",
                                       "# * mean(#, axis=0)",
                                       "# - max(#, axis=1, keepdims=True)",
                                       "# @ #.T @ x",
                                       "concat([#[:, 2:], #[:, 1::-1]], 1)",
                                       "reshape(#.T, 2, 3)",
                                       "layer_norm(#, y, eps=0.5)",
                                       "gelu(#, 'tanh')",
                                       "# + logsumexp(#)"};
  if (depth == 0) return random() % 2 == 0 ? "x" : "(x * y + 0.3)";
  std::string text = "(";
  for (const char letter : forms[random() % forms.size()])
    text += letter == '#' ? random_formula(random, depth - 1) : std::string(1, letter);
  return text + ")";
}

double inner(const Values& a, const Values& b) {
  return sum_over(map(std::multiplies(), a, b), all_axes(a.shape()))[0];
}

TEST(DerivativeRules, AgreeWithPlainCentralDifferencesOnRandomFormulas) {
  constexpr double kStep = 1e-6;
  std::mt19937_64 random(3);
  for (uint64_t trial = 0; trial < 150; ++trial) {
    const std::string formula = random_formula(random, 2);
    const Program program = program_of(formula);
    std::vector<Values> inputs;
    for (const Slot& slot : program.at_order(3).inputs)
      inputs.push_back(draw({}, slot.shape, trial, slot.name));
    for (int order = 1; order <= 3; ++order) {
      const DerivativeOrder& below = program.at_order(order - 1);
      const std::vector<Values> gradients =
          evaluate(program.graph(), program.at_order(order).roots(), inputs);
      for (size_t slot = 0; slot < below.inputs.size(); ++slot) {
        const Values direction = draw({}, inputs[slot].shape(), trial, "direction");
        double slope = 0;
        for (const double step : {kStep, -kStep}) {
          std::vector<Values> moved = inputs;
          moved[slot] =
              map([step](double x, double d) { return x + (step * d); }, inputs[slot], direction);
          size_t cotangent = below.inputs.size();
          for (const Values& result : evaluate(program.graph(), below.roots(), moved))
            slope += inner(result, inputs[cotangent++]) / (2 * step);
        }
        ASSERT_NEAR(inner(gradients[slot], direction), slope, 1e-5 * (1 + std::abs(slope)))
            << formula << ", order " << order << ", slot " << slot;
      }
    }
  }
}

TEST(Programs, NameTheirSlotsAsThePlugInHeaderDoes) {
  const Program program(case_of(R"("op": "matmul", "dims": {"M": 2, "N": 3, "K": 4})").signature);
  EXPECT_EQ(join(names_of(program.at_order(3).inputs)),
            "x, y, v_out, v_dx, v_dy, v_d2x, v_d2y, v_d2v_out");
  EXPECT_EQ(join(names_of(program.at_order(3).outputs)), "d3x, d3y, d3v_out, d3v_dx, d3v_dy");
}

}  // namespace
}  // namespace opcheck
