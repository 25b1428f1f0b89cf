// Walks the table of primitives, so that a new record is tested by its own example.
#include "ops/graph/evaluate.h"
#include "tests/support.h"

namespace opcheck {
namespace {

Program example_program(std::string_view formula, const std::string& p = "i32") {
  return Program(
      case_of(
          cat(R"("op": "f", "dtype": "f64", "inputs": {"x": [3, 4], "y": [4], "p": {"shape": [3, 4], "dtype": ")",
              p, "\"}}"),
          cat(R"("f": {"inputs": ["x", "y", "p"], "outputs": ["out"], "define": ["out = )", formula,
              "\"]}"))
          .signature);
}

class EachPrimitive : public testing::TestWithParam<size_t> {
 protected:
  EachPrimitive() {
    for (const Slot& slot : program_.at_order(kMaxOrder).inputs) {
      const Fill fill = is_float(slot.dtype) ? Fill{Fill::Kind::kUniform, 0.3, 2}
                                             : Fill{Fill::Kind::kIntegers, 0, 3};
      inputs_.push_back(slot.present() ? draw(fill, slot.shape, 1, slot.name) : Values());
    }
  }

  // Calls `visit` on each node of the primitive, with its arguments and its value.
  int visit_nodes(const std::function<void(const Node&, const Arrays&, const Values&)>& visit) {
    int count = 0;
    for (int order = 0; order <= kMaxOrder; ++order) {
      traverse<Values>(program_.graph(), program_.at_order(order).roots(),
                       [&](int id, const Arrays& x) {
                         const Node& node = program_.graph()[id];
                         Values y = value_of(node, x, inputs_);
                         if (node.primitive == &primitive_) visit(node, x, y), ++count;
                         return y;
                       });
    }
    return count;
  }

  const Primitive& primitive_ = primitives()[GetParam()];
  Program program_ = example_program(primitive_.example);
  Arrays inputs_;
};

TEST_P(EachPrimitive, HasTheShapeAndTheTypeThatItsRuleGives) {
  const int count = visit_nodes([&](const Node& node, const Arrays&, const Values& y) {
    EXPECT_EQ(y.shape(), node.shape);
    EXPECT_TRUE(node.discrete || is_float(node.dtype));
    if (node.discrete) {
      EXPECT_EQ(elements(y),
                elements(stored_as(y, is_float(node.dtype) ? DType::kI64 : node.dtype)));
    }
  });
  EXPECT_GT(count, 0) << "its example does not hold it";
  EXPECT_EQ(&primitive_named(primitive_.name), &primitive_) << "its name is taken";
  EXPECT_EQ(primitive_.family == Family::kDecision, primitive_.decision.margin != nullptr);
}

TEST_P(EachPrimitive, AddsAnErrorOfAFewRoundingsAtMost) {
  visit_nodes([&](const Node& node, const Arrays& x, const Values& y) {
    if (node.discrete) return;
    const OwnError error = primitive_.error({program_.graph(), node, x, y, Precision{}});
    double scale = 1 + largest_size(std::identity(), y);
    for (const Values& each : x) scale *= 1 + largest_size(std::identity(), each);
    for (const Values& size : {error.random, error.systematic}) {
      if (!size) continue;
      EXPECT_EQ(size.shape(), node.shape);
      EXPECT_LT(largest_size(std::identity(), size), 16 * kF32.unit() * scale);
    }
  });
}

TEST_P(EachPrimitive, HasDerivativesThatAgreeWithCentralDifferences) {
  constexpr double kStep = 1e-6;
  const Graph& graph = program_.graph();
  const auto inner = [](const Values& a, const Values& b) {
    return a && b ? sum_over(map(std::multiplies(), a, b), all_axes(a.shape()))[0] : 0;
  };
  for (int order = 1; order <= kMaxOrder; ++order) {
    const DerivativeOrder& below = program_.at_order(order - 1);
    const Arrays gradients = evaluate(graph, program_.at_order(order).roots(), inputs_);
    for (size_t slot = 0; slot < below.inputs.size(); ++slot) {
      if (!below.inputs[slot].differentiable) continue;
      const Values direction = draw({}, inputs_[slot].shape(), 0, "direction");
      double slope = 0;
      for (const double step : {kStep, -kStep}) {
        Arrays moved = inputs_;
        moved[slot] =
            map([step](double x, double d) { return x + (step * d); }, moved[slot], direction);
        const auto value = [&](int id, const Arrays& x) {
          const Node& node = graph[id];
          if (node.is("stop_gradient") || node.is("round_to"))
            return evaluate(graph, std::array{id}, inputs_)[0];
          return node.is("straight_through") ? node.primitive->as_decided(node, x)
                                             : value_of(node, x, moved);
        };
        size_t cotangent = below.inputs.size();
        for (const Values& result : traverse<Values>(graph, below.roots(), value))
          slope += inner(result, inputs_[cotangent++]) / (2 * step);
      }
      EXPECT_NEAR(inner(gradients[slot], direction), slope, 1e-5 * (1 + std::abs(slope)))
          << "order " << order << ", " << below.inputs[slot].name;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Table, EachPrimitive, testing::Range<size_t>(0, primitives().size()),
                         [](const auto& each) {
                           return std::string(primitives()[each.param].name.text());
                         });

std::vector<double> on_integers(const std::string& formula, const std::vector<double>& p,
                                const std::string& dtype = "i32") {
  const Program program = example_program(cat("(", formula, ")[0]"), dtype);
  const Values ones = Values::constant({3, 4}, 1);
  return elements(evaluate(program.graph(), program.at_order(0).roots(),
                           {ones, Values::constant({4}, 1), Values({4}, p).expanded({3, 4})})[0]);
}

TEST(Integers, MeanWhatTheyMeanInNumPy) {
  for (const auto& [formula, wanted] : std::map<std::string, std::vector<double>>{
           {"p & 15", {9, 0, 12, 15}},
           {"p & ~0xF", {-16, 0, 288, 2147483632}},
           {"p | 3 ^ 1", {-5, 2, 302, 2147483647}},
           {"~p", {6, -1, -301, -2147483648}},
           {"p >> 4 & 15", {15, 0, 2, 15}},
           {"p << 1", {-14, 0, 600, -2}},
           {"p << 32", {0, 0, 0, 0}},
           {"p + 1", {-6, 1, 301, -2147483648}},
           {"p + 1.0", {-6, 1, 301, 2147483648}},
           {"cast(p, i64) + 1", {-6, 1, 301, 2147483648}},
           {"p ** 4", {2401, 0, -489934592, 1}},
           {"p // -2", {3, 0, -150, -1073741824}},
           {"p % -16", {-7, 0, -4, -1}},
           {"p // 0 + p % 0", {0, 0, 0, 0}},
           {"sum(p, 0, True)", {-21, 0, 900, 6442450941}},
           {"~(p != 0) | (p > 300)", {0, 1, 0, 1}},
           {"(p > 0) + (p > 300)", {0, 0, 1, 2}},
           {"(p and 2) + (not p) * 5", {1, 5, 1, 1}},
           {"p * 0 + (3 if ~False else 4) + 10 ** 20 / 10 ** 20", {4, 4, 4, 4}}})
    EXPECT_EQ(on_integers(formula, {-7, 0, 300, 2147483647}), wanted) << formula;
}

TEST(Integers, WrapFromTheFirstResultThatDoesNotFit) {
  using testing::ElementsAre;
  EXPECT_THAT(on_integers("p + p", {63, -63, 0, 1}, "i8"), ElementsAre(126, -126, 0, 2));
  EXPECT_THAT(on_integers("p + p", {64, -64, 0, 1}, "i8"), ElementsAre(-128, -128, 0, 2));
  EXPECT_THAT(on_integers("p * p", {12, -11, 0, 1}, "i8"), ElementsAre(-112, 121, 0, 1));
  EXPECT_THAT(on_integers("p * p", {16, 15, 0, 1}, "u8"), ElementsAre(0, 225, 0, 1));
  EXPECT_THAT(on_integers("x / (p * (p + 7))", {-7, 0, 1, -8}),
              ElementsAre(kInfinity, kInfinity, 0.125, 0.125));
}

TEST(Integers, AreNeverRoundedInSilence) {
  EXPECT_THAT(on_integers("p * p % 1000", {94906265, 0, 0, 0}, "i64"),
              testing::ElementsAre(225, 0, 0, 0));
  EXPECT_THROW(on_integers("p * p % 1000", {94906267, 0, 0, 0}, "i64"), UnfitData);
}

TEST(Functions, KeepTheirTailsAndNegativeBases) {
  EXPECT_NEAR(on_integers("erfc(p)", {20, 0, 0, 0})[0] / 5.395865611607901e-176, 1, 1e-14);
  EXPECT_THAT(on_integers("(-2 * x) ** (x * p)", {3, 2, -1, 0}),
              testing::ElementsAre(-8, 4, -0.5, 1));
  EXPECT_THAT(on_integers("(0 * x) ** (x * p)", {3, 0, -1, 1}),
              testing::ElementsAre(0, 1, kInfinity, 0));
  EXPECT_THAT(on_integers("log2(exp2(p))", {3, -1074, 1023, 29}),
              testing::ElementsAre(3, -1074, 1023, 29));
}

}  // namespace
}  // namespace opcheck
