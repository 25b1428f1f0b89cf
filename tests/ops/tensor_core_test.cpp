// Sums worked out on paper from the cards' rules.
#include "ops/tensor/core_product.h"

#include "tests/support.h"

namespace opcheck {
namespace {

double dot_on(const CoreSums& sums, const std::vector<double>& a, const std::vector<double>& b) {
  const int64_t length = std::ssize(a);
  return core_product(sums, Values({1, 1, length}, a), Values({1, length, 1}, b))[0];
}

double sum_on(const CoreSums& sums, const std::vector<double>& terms) {
  return dot_on(sums, terms, std::vector<double>(terms.size(), 1));
}

TEST(TensorCore, KeepsOneBitMoreOnAnH100) {
  const std::vector<double> terms{1, 0x1p-25, 0x1p-25, 0x1p-25, 0x1p-25};
  EXPECT_EQ(sum_on({kA100Half}, terms), 1);
  EXPECT_EQ(sum_on({kH100Half}, terms), 1 + 0x1p-23);
}

TEST(TensorCore, CutsTheTotalAfterEachStep) {
  const std::vector<double> terms{1, 0, 0, 0x1p-24, 0x1p-24};
  EXPECT_EQ(sum_on({kA100Half}, terms), 1 + 0x1p-23);
  EXPECT_EQ(sum_on({kA100Tf32}, terms), 1);
  EXPECT_EQ(sum_on({kA100Half}, {-1, -0x3p-24}), -1 - 0x1p-23);
}

TEST(TensorCore, TakesAProductsExponentFromItsFactors) {
  // 1.5 * 1.5 counts as 2^0, so that 2^-13 survives beside it.
  EXPECT_EQ(dot_on({kH100Fp8}, {1.5, -1.5, 0x1p-7}, {1.5, 1.5, 0x1p-6}), 0x1p-13);
  EXPECT_EQ(dot_on({kH100Fp8}, {2.25, -2.25, 0x1p-7}, {1, 1, 0x1p-6}), 0);
  // The subnormal 2^-9 counts as 2^-6.
  EXPECT_EQ(dot_on({kH100Fp8, 0, {-6, -6}}, {0x1p-9, 0x1p-6}, {256, 0x1p-6}), 0.5);
  EXPECT_EQ(dot_on({kH100Fp8}, {0x1p-9, 0x1p-6}, {256, 0x1p-6}), 0.5 + 0x1p-12);
}

TEST(TensorCore, LosesSmallFp8TermsUnlessItsSumsArePromoted) {
  std::vector<double> terms(256, 0x1p-14);
  terms[0] = 1;
  EXPECT_EQ(sum_on({kH100Fp8}, terms), 1);
  EXPECT_EQ(sum_on({kH100Fp8, 128}, terms), 1 + 0x1p-7);
}

TEST(TensorCore, PassesInfinityAndNaNOn) {
  EXPECT_EQ(sum_on({kH100Half}, {1, -kInfinity}), -kInfinity);
  EXPECT_TRUE(std::isnan(dot_on({kH100Fp8}, {1, 0}, {1, kInfinity})));
}

}  // namespace
}  // namespace opcheck
