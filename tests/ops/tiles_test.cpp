#include "ops/graph/tiles.h"

#include "ops/graph/evaluate.h"
#include "ops/library/program.h"
#include "ops/support/text.h"
#include "specs/spec.h"
#include "tests/support.h"

namespace opcheck {
namespace {

constexpr TileSizes kTiny{
    .largest_whole = 1000, .tile = 100, .product_tile = 100, .product_rows = 3};

Program program_of(const std::string& formula, const std::string& inputs) {
  const std::string spec =
      cat(R"({"ops": {"f": {"inputs": ["x", "y", "z"], "outputs": ["out"], "define": ["out = )",
          formula, R"("]}}, "cases": [{"op": "f", "inputs": {)", inputs, "}}]}");
  return Program(parse_spec(spec, "tiles").front().signature);
}

class InTiles : public testing::TestWithParam<std::pair<const char*, const char*>> {};

TEST_P(InTiles, AGraphHasTheSameValuesAndHoldsLess) {
  const Program program = program_of(GetParam().first, GetParam().second);
  for (int order = 0; order <= 2; ++order) {
    Arrays inputs;
    for (const Slot& slot : program.at_order(order).inputs) {
      const Fill fill = is_float(slot.dtype) ? Fill{} : Fill{Fill::Kind::kIntegers, 0, 9};
      inputs.push_back(slot.present() ? draw(fill, slot.shape, 1, slot.name) : Values());
    }
    const std::vector<int> roots = program.at_order(order).roots();
    const std::optional<Tiles> tiles = in_tiles(program.graph(), roots, kTiny);
    // Tiles within tiles may save too little.
    if (!tiles && order == 2) return;
    if (!tiles) FAIL() << "no tiles at order " << order;
    const Arrays whole = evaluate(program.graph(), roots, inputs);
    const Arrays tiled = evaluate(tiles->graph, tiles->roots, inputs);
    const Arrays side_by_side = traverse_tiles<Values>(
        *tiles, tiles->roots,
        [&](int id, const Arrays& x) { return value_of(tiles->graph[id], x, inputs); });
    for (size_t i = 0; i < whole.size(); ++i) {
      if (!whole[i]) continue;
      EXPECT_EQ(elements(side_by_side[i]), elements(tiled[i]));
      ASSERT_EQ(tiled[i].shape(), whole[i].shape());
      EXPECT_LE(largest_size(std::minus(), tiled[i], whole[i]),
                1e-12 * largest_size(std::identity(), whole[i]));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    Formulas, InTiles,
    testing::Values(
        std::pair("attention(x, y, z, causal='top_left')",
                  R"("x": [2, 4, 41, 2], "y": [2, 2, 41, 2], "z": [2, 2, 41, 2])"),
        std::pair("attention(attention(x, y, z), x, attention(y, x, x))",
                  R"("x": [80, 2], "y": [80, 2], "z": [80, 2])"),
        std::pair("linear_cross_entropy(x, y, z)",
                  R"("x": [70, 2], "y": [90, 2], "z": {"shape": [70], "dtype": "i64"})"),
        std::pair("sum(cumsum(tanh(x[:, None] * y), 1) * z, 1)",
                  R"("x": [70], "y": [90], "z": [90])"),
        std::pair("sum(exp(-(x[:, None] - y) ** 2) * z) * x", R"("x": [70], "y": [90], "z": [90])"),
        std::pair("mean(tanh(conv(x, y)) * z, (2, 1))",
                  R"("x": [40, 1, 12], "y": [30, 1, 2], "z": [11])")));

constexpr int kTileTasks = 24;  // of 70 rows, in threes

// Each tile adds to the sum of those before it.
Tiles tiles_of_a_sum() {
  const Program program =
      program_of("sum(tanh(x[:, None] * y) * z)", R"("x": [70], "y": [90], "z": [90])");
  return in_tiles(program.graph(), program.at_order(0).roots(), kTiny).value_or(Tiles{});
}

TEST(TileTasks, ComputeEachStepOnceAndDropItAfterItsLastUse) {
  const Tiles tiles = tiles_of_a_sum();
  ASSERT_EQ(std::ranges::max(tiles.tasks), kTileTasks - 1);
  std::vector<std::atomic<int>> stages(tiles.graph.size());
  const auto compute = [&](int id) {
    for (const int argument : tiles.graph[id].arguments) EXPECT_EQ(stages[argument], 1);
    EXPECT_EQ(stages[id]++, 0);
  };
  for_each_step(tiles, tiles.roots, 1, compute, [&](int id) { ++stages[id]; });
  for (const int id : tiles.graph.needed_by(tiles.roots))
    EXPECT_EQ(stages[id], id == tiles.roots[0] ? 1 : 2);
}

TEST(TileTasks, ThrowTheFirstErrorAndLeaveNoThreadWaiting) {
  const Tiles tiles = tiles_of_a_sum();
  for (int first = 0; first < kTileTasks; ++first) {
    const auto compute = [&](int id) {
      const int task = tiles.tasks[id];
      if (task == first || task == first + 2) throw Error(cat("task ", task));
    };
    EXPECT_EQ(error_of([&] { for_each_step(tiles, tiles.roots, 1, compute, [](int) {}); }),
              cat("task ", first));
  }
}

TEST(Tiles, LeaveASmallGraphAndAPlainProductAlone) {
  const std::string inputs = R"("x": [70, 9], "y": [9, 90], "z": [1])";
  const Program small = program_of("tanh(x @ y)", inputs);
  EXPECT_FALSE(in_tiles(small.graph(), small.at_order(0).roots()));
  const Program product = program_of("x @ y", inputs);
  EXPECT_FALSE(in_tiles(product.graph(), product.at_order(0).roots(), kTiny));
}

}  // namespace
}  // namespace opcheck
