#include "ops/graph/evaluate.h"
#include "tests/support.h"

namespace opcheck {
namespace {

Program program_of_formula(std::string_view formula) {
  return Program(
      case_of(
          R"("op": "f", "dtype": "f64", "inputs": {"x": [3, 4], "y": [4], "p": {"shape": [3, 4], "dtype": "i32"}})",
          cat(R"("f": {"inputs": ["x", "y", "p"], "outputs": ["out"], "define": ["out = )", formula,
              "\"]}"))
          .signature);
}

Arrays drawn_inputs(const Level& level) {
  Arrays inputs;
  for (const Slot& slot : level.inputs) {
    const Fill fill = is_float(slot.dtype) ? Fill{Fill::Kind::kUniform, 0.3, 2}
                                           : Fill{Fill::Kind::kIntegers, 0, 3};
    inputs.push_back(slot.present() ? draw(fill, slot.shape, 1, slot.name) : Values());
  }
  return inputs;
}

// Gives how many steps were never held whole, and expects the values of plain steps.
int hidden_steps(const Program& program, int order, int64_t block) {
  const Graph& graph = program.graph();
  const std::vector<int> roots = program.level(order).roots();
  const Arrays inputs = drawn_inputs(program.level(order));
  Fusion fusion(graph, roots, [](int) { return true; }, {.least = 1, .block = block});
  int hidden = 0;
  const Arrays fused = traverse<Values>(graph, roots, [&](int id, const Arrays& x) {
    const Values y = fusion.holds(id) ? fusion.take(id, x) : value_of(graph[id], x, inputs);
    hidden += y ? 0 : 1;
    return y;
  });
  const Arrays plain = evaluate(graph, roots, inputs);
  for (size_t i = 0; i < plain.size(); ++i) {
    if (!plain[i]) continue;
    EXPECT_EQ(fused[i].shape(), plain[i].shape());
    EXPECT_EQ(count_if([](double a, double b) { return a != b && (a == a || b == b); }, fused[i],
                       plain[i]),
              0);
  }
  return hidden;
}

TEST(Fusion, KeepsTheValuesOfEveryPrimitiveWhereverBlocksEnd) {
  for (const Primitive& primitive : primitives()) {
    SCOPED_TRACE(primitive.name);
    const Program program = program_of_formula(cat("sin(", primitive.example.part, ") * 3"));
    int hidden = 0;
    for (int order = 0; order <= std::min(2, program.highest_order()); ++order) {
      for (const int64_t block : {1, 3, 9, 100}) hidden += hidden_steps(program, order, block);
    }
    EXPECT_GT(hidden, 0);
  }
}

TEST(Fusion, HidesAStepOnlyIfAllItsUsesAreInOneChain) {
  EXPECT_EQ(hidden_steps(program_of_formula("sin(x) * cos(sin(x))"), 0, 5), 2);
  EXPECT_EQ(hidden_steps(program_of_formula("sin(x) * sum(sin(x))"), 0, 5), 0);
}

TEST(Fusion, WaitsForOnlyAFewLargeArguments) {
  std::string formula = "x";
  for (int i = 2; i < 30; ++i) formula = cat("(", formula, ") * cumsum(x * ", i, ", 1)");
  const Program program = program_of_formula(formula);
  const std::vector<int> roots = program.level(0).roots();
  Fusion fusion(program.graph(), roots, [](int) { return true; }, {.least = 1});
  const Arrays inputs = drawn_inputs(program.level(0));
  int awaited = 0;
  int most = 0;
  traverse<Values>(program.graph(), roots, [&](int id, const Arrays& x) {
    if (!fusion.holds(id)) return value_of(program.graph()[id], x, inputs);
    const Values y = fusion.take(id, x);
    awaited = y ? 0 : awaited + 1;
    most = std::max(most, awaited);
    return y;
  });
  EXPECT_GT(most, 0);
  EXPECT_LE(most, 4);
}

}  // namespace
}  // namespace opcheck
