// Spellings of one function get about the same budget.
#include "checker/checks/verification.h"
#include "tests/support.h"

namespace opcheck {
namespace {

struct Spellings {
  std::string name;
  std::vector<std::string> formulas;
};

std::vector<Spellings> spellings() {
  return {
      {"mean",
       {"mean(x, -1)", "sum(x, -1) / 96", "sum(x / 96, -1)", "einsum('ij->i', x) * (1 / 96)"}},
      {"variance",
       {"var(x, -1)", "mean((x - mean(x, -1, True)) ** 2, -1)",
        "sum(square(x - sum(x, -1, True) / 96), -1) / 96", "std(x, -1) ** 2"}},
      {"layer_norm",
       {"layer_norm(x)", "(x - mean(x, -1, True)) / sqrt(var(x, -1, True) + 1e-5)",
        "(x - mean(x, -1, True)) * (var(x, -1, True) + 1e-5) ** -0.5"}},
      {"softmax",
       {"softmax(x)", "exp(x) / sum(exp(x), -1, True)", "exp(x) * (1 / sum(exp(x), -1, True))",
        "exp(x - max(x, -1, True)) / sum(exp(x - max(x, -1, True)), -1, True)"}},
      {"logsumexp",
       {"logsumexp(x, -1)", "log(sum(exp(x), -1))",
        "log(sum(exp(x - stop_gradient(max(x, -1, True))), -1)) + stop_gradient(max(x, -1))"}},
      {"product",
       {"x @ w", "einsum('ik,kj', x, w)", "sum(x[:, :, None] * w, 1)", "(w.T @ x.T).T",
        "linear(x, w)"}},
      {"attention",
       {"attention(x, w.T, w.T, scale=0.25)", "softmax(x @ w / 4) @ w.T",
        "softmax((0.25 * x) @ w) @ w.T", "(exp(x @ w / 4) / sum(exp(x @ w / 4), -1, True)) @ w.T"}},
  };
}

// The geometric mean of the RMS errors of out and of dx.
std::array<double, 2> typical_rms_errors(const std::string& formula, const std::string& keys) {
  const Case c = case_of(
      cat(R"("op": "f", "no_grad": "w", "inputs": {"x": {"shape": [24, 96], "fill": {"normal": [1, 1]}},
          "w": {"shape": [96, 40], "fill": {"normal": [0, 0.3]}}}, )",
          keys),
      cat(R"("f": {"inputs": ["x", "w"], "outputs": ["out"], "define": ["out = )", formula,
          "\"]}"));
  Problem problem(c);
  std::array<double, 2> means{};
  for (const int order : {0, 1}) {
    const Values& rms_error = problem.dataset(Device::kCpu).expected(order)[0].rms_error;
    for_each([&](double s) { means[order] += std::log(s); }, rms_error);
    means[order] = std::exp(means[order] / static_cast<double>(rms_error.size()));
  }
  return means;
}

class EachFunction : public testing::TestWithParam<size_t> {};

TEST_P(EachFunction, HasOneBudgetWithinAFactorOfThree) {
  const std::vector<std::string> formulas = spellings()[GetParam()].formulas;
  for (const char* keys :
       {R"("dtype": "f32")", R"("dtype": "bf16")", R"("precision": {"multiply": "tf32"})",
        R"("dtype": "f16", "precision": {"intermediate": "f32", "logsumexp": true})"}) {
    std::vector<std::array<double, 2>> all;
    all.reserve(formulas.size());
    for (const std::string& formula : formulas) all.push_back(typical_rms_errors(formula, keys));
    for (size_t i = 0; i < all.size(); ++i) {
      for (size_t j = 0; j < all.size(); ++j) {
        for (const int order : {0, 1}) {
          EXPECT_LT(all[i][order] / all[j][order], 3)
              << formulas[i] << " over " << formulas[j] << ", order " << order << ", " << keys;
        }
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Spellings, EachFunction, testing::Range<size_t>(0, spellings().size()),
                         [](const auto& each) { return spellings()[each.param].name; });

}  // namespace
}  // namespace opcheck
