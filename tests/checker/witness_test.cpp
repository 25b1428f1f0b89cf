// Finite differences hold opcheck's own derivatives to account.
#include "checker/checks/differences.h"
#include "checker/checks/verify.h"
#include "checker/worker/compile.h"
#include "ops/graph/expr.h"
#include "tests/support.h"

namespace opcheck {
namespace {

// The check of dx for sin(x), as a primitive with this derivative, on a kernel that gives `slope`.
Check differences_of_sine(const std::string& dtype, Derivative derivative,
                          double (*slope)(double)) {
  Primitive sine = primitive_named("sin");
  sine.derivative = derivative;
  Case c = case_of(cat(R"("op": "relu", "inputs": {"x": [9, 33]}, "dtype": ")", dtype, '"'));
  Op op = *c.signature.op;
  op.define = [&sine](const Arguments& in) {
    return std::vector{make(*in.graph, {.primitive = &sine, .arguments = {in["x"].id}})};
  };
  c.signature.op = std::make_shared<const Op>(op);
  Problem problem(c);
  Dataset& dataset = problem.dataset(Device::kCpu);
  const Arrays& inputs = dataset.inputs(1);
  const Values got =
      stored_as(map([slope](double x, double v) { return v * slope(x); }, inputs[0], inputs[1]),
                c.signature.dtype);
  return check_differences(c, problem.program(), dataset, 1, 0, dataset.criterion(1, 0), got, {});
}

TEST(Witness, ContradictsADerivativeRuleThatIsBrokenOnPurpose) {
  const Derivative right = primitive_named("sin").derivative;
  const Derivative broken{[](Expr y, Expr g, size_t) {
    return chain(g, 1.00001 * elementwise("cos", {y.argument(0)}));
  }};
  const auto cosine = [](double x) { return std::cos(x); };
  const auto same_mistake = [](double x) { return 1.00001 * std::cos(x); };
  for (const char* dtype : {"f64", "f32", "bf16"}) {
    EXPECT_EQ(differences_of_sine(dtype, right, cosine).status, Status::kPassed) << dtype;
    for (const auto slope : {+cosine, +same_mistake}) {
      const Check check = differences_of_sine(dtype, broken, slope);
      EXPECT_EQ(check.status, Status::kInconclusive) << dtype;
      EXPECT_TRUE(check.contradicts_opcheck) << check.message;
    }
  }
}

TEST(Witness, IsSilentOnTiesAmongValuesTooLargeForAnyStep) {
  const Case c = case_of(R"("op": "log_softmax", "attrs": {"axis": 0}, "seed": 56,
      "inputs": {"x": {"shape": [9, 259], "fill": {"normal": [-1e35, 1e28]}}})");
  Problem problem(c);
  Dataset& dataset = problem.dataset(Device::kCpu);
  const Criterion criterion = dataset.criterion(2, 0);
  const Check check = check_differences(c, problem.program(), dataset, 2, 0, criterion,
                                        criterion.expected->value, {});
  EXPECT_EQ(check.status, Status::kSkipped) << check.message;
}

// The worker knows only the library's silu, so there `cpu` is a right kernel.
TEST(Witness, KeepsABrokenRuleFromPassingOrFailingAKernel) {
  Primitive broken = primitive_named("sigmoid");
  broken.derivative = Derivative{[](Expr y, Expr g, size_t) { return chain(g, y * (1.001 - y)); }};
  for (const char* dtype : {"f32", "bf16"}) {
    Case c = case_of(cat(R"("op": "silu", "inputs": {"x": [9, 33]}, "dtype": ")", dtype, '"'));
    Op op = *c.signature.op;
    op.define = [&broken](const Arguments& in) {
      return std::vector{in["x"] *
                         make(*in.graph, {.primitive = &broken, .arguments = {in["x"].id}})};
    };
    c.signature.op = std::make_shared<const Op>(op);
    Problem problem(c);
    Harness harness(60);
    const CaseResult result =
        verify(problem, prepare(parse_implementation("cpu", ""), {}, "", Device::kCpu), harness);
    EXPECT_EQ(result.status, Status::kInconclusive) << dtype;
    EXPECT_EQ(result.order, 1);
    EXPECT_EQ(std::ranges::count_if(result.checks, &Check::contradicts_opcheck), 1);
  }
}

}  // namespace
}  // namespace opcheck
