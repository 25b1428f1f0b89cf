#include "layers.h"

#include <opcheck/gtest.h>

using opcheck::Check;
using opcheck::KernelCall;
using opcheck::Passes;

TEST(RmsNorm, AddsToItsGradients) {
  Check check("rms_norm");
  check.input("x", {"R", "N"}).input("weight", {"N"}).dim("R", 12).dim("N", 259);
  check.saved("scales", {"R"}).accumulates("gradients");
  check.forward([](const KernelCall& c) {
    rms_norm(c["out"], c["scales"], c["x"], c["weight"], c["R"], c["N"], c["eps"]);
  });
  check.backward([](const KernelCall& c) {
    rms_norm_backward(c["dx"], c["dweight"], c["v_out"], c["x"], c["weight"], c["scales"], c["R"],
                      c["N"]);
  });
  EXPECT_THAT(check.run(), Passes());
}

class Multiply : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Depths, Multiply, testing::Values(1, 259));

TEST_P(Multiply, KeepsToItsLeadingDimensions) {
  Check check("matmul");
  check.dim("M", 9).dim("N", 20).dim("K", GetParam()).layouts("padded");
  check.forward([](const KernelCall& c) {
    multiply(c["M"], c["N"], c["K"], c["x"], c.ld("x"), c["y"], c.ld("y"), c["out"], c.ld("out"));
  });
  EXPECT_THAT(check.run(), Passes());
}

template <class T>
class SoftCap : public testing::Test {};
using Types = testing::Types<float, opcheck::Half, opcheck::BFloat16>;
TYPED_TEST_SUITE(SoftCap, Types);

TYPED_TEST(SoftCap, SurvivesAHunt) {
  Check check("soft_cap");
  check.define("out = cap * tanh(x / cap)").attr("cap", 30).input("x", {"N"}).dim("N", 64);
  check.dtype<TypeParam>();
  check.forward(
      [](const KernelCall& c) { soft_cap<TypeParam>(c["out"], c["x"], c["N"], c["cap"]); });
  EXPECT_THAT(check.hunt(30), Passes());
}
