// Recorded values are compared without a kernel, each from the nearest recorded ones before it.
#include "checker/checks/recorded.h"

#include "checker/checks/verification.h"
#include "ops/graph/evaluate.h"
#include "tests/support.h"

namespace opcheck {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Recorded = std::map<std::string, Values>;

constexpr int kLayers = 30;

// A residual network in bf16, whose layers give h1, h2 and so on.
Case deep_case() {
  std::vector<std::string> lines{R"("h = x")"};
  for (int i = 1; i <= kLayers; ++i)
    lines.push_back(
        cat(R"("h)", i, " = recorded(h + tanh(h @ w), 'h", i, R"j(')", "h = h)j", i, '"'));
  return case_of(
      R"("op": "f", "dtype": "bf16", "no_grad": "w", "inputs": {"x": [24, 32], "w": {"shape": [32, 32], "fill": {"normal": [0, 0.2]}}})",
      cat(R"("f": {"inputs": ["x", "w"], "outputs": ["out"], "define": [)", join(lines),
          R"(, "out = h * 0.7"], "places": [{"module": "layers.20", "file": "model.py", "line": 33, "steps": ["h21"]}]})"));
}

// A kernel that rounds every step to the case's dtype, and whose recorded value `faulty` is
// off by `factor`, up and down in turn.
class Recording {
 public:
  Recording(const Case& c, int order, const std::string& faulty = "", double factor = 1)
      : case_(c), problem_(case_), order_(order) {
    const Graph& graph = problem_.program().graph();
    const Arrays& inputs = problem_.dataset(Device::kCpu).inputs(order);
    outputs = traverse<Values>(
        graph, problem_.program().at_order(order).roots(), [&](int id, const Arrays& x) {
          const Node& node = graph[id];
          Values y = value_of(node, x, inputs);
          if (node.is("recorded") && node.label() == faulty)
            y = generate(y.shape(),
                         [&](int64_t i) { return i % 2 == 0 ? y[i] * factor : y[i] / factor; });
          if (node.rounds() || node.is("recorded")) y = stored_as(y, c.signature.dtype);
          return node.is("recorded") ? intermediates[node.label()] = y : y;
        });
  }

  Comparison compared_with(const Recorded& recorded) {
    return compare_recorded(problem_.dataset(Device::kCpu).standard(order_), outputs, recorded);
  }

  std::vector<std::string> failing(const Recorded& recorded) {
    std::vector<std::string> names;
    for (const Check& check : compared_with(recorded).checks) {
      if (check.status == Status::kFailed) names.push_back(check.tensor);
    }
    return names;
  }

  Arrays outputs;
  Recorded intermediates;

 private:
  Case case_;
  Problem problem_;
  int order_;
};

TEST(Recorded, ValuesAndGradientsOfARightKernelPass) {
  for (const int order : {0, 1}) {
    Recording right(deep_case(), order);
    const std::vector<Check> checks = right.compared_with(right.intermediates).checks;
    EXPECT_EQ(std::ranges::count(checks, Status::kPassed, &Check::status), kLayers + 1) << order;
    EXPECT_EQ(checks.size(), kLayers + 1);
  }
}

TEST(Recorded, AFaultThatTheOutputHidesFailsItsOwnLayerAlone) {
  Recording wrong(deep_case(), 0, "h21", 1.03);
  EXPECT_THAT(wrong.failing({}), IsEmpty());
  EXPECT_THAT(wrong.failing(wrong.intermediates), ElementsAre("h21"));
  EXPECT_THAT(wrong.compared_with(wrong.intermediates).checks.at(21).message,
              testing::EndsWith(", in layers.20, at model.py:33"));
}

TEST(Recorded, AValueThatIsLeftOutMakesTheSpanLonger) {
  Recording wrong(deep_case(), 0, "h21", 1.2);
  wrong.intermediates.erase("h21");
  EXPECT_THAT(wrong.failing(wrong.intermediates), ElementsAre("h22"));
}

TEST(Recorded, AGradientIsComparedFromTheGradientAfterIt) {
  Recording wrong(deep_case(), 1, "dh9", 1.1);
  EXPECT_THAT(wrong.failing(wrong.intermediates), ElementsAre("dh9"));
}

TEST(Recorded, ValuesMayBeLargeEnoughForTiles) {
  const Case c = case_of(
      R"("op": "f", "inputs": {"x": [4300, 1], "y": [4000]})",
      R"j("f": {"inputs": ["x", "y"], "outputs": ["out"], "define": ["h = recorded(tanh(x) * 3, 'h')", "out = sum(abs(h * y) * y, -1)"]})j");
  Recording wrong(c, 0, "h", 1.001);
  EXPECT_THAT(wrong.failing(wrong.intermediates), ElementsAre("h"));
}

TEST(Recorded, AnUnknownNameOrShapeIsAnError) {
  Recording right(deep_case(), 0);
  EXPECT_THAT(error_of([&] { right.compared_with({{"dh3", right.outputs[0]}}); }),
              HasSubstr("value \"dh3\""));
  EXPECT_THAT(error_of([&] { right.compared_with({{"h3", Values::constant({2}, 0)}}); }),
              HasSubstr("h3 should be [24, 32], but was recorded as [2]"));
}

}  // namespace
}  // namespace opcheck
