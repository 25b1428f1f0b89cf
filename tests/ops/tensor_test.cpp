#include <random>

#include "checker/worker/compile.h"
#include "opcheck/view.h"
#include "ops/tensor/algebra.h"
#include "ops/tensor/functions.h"
#include "ops/tensor/gemm.h"
#include "ops/tensor/npy.h"
#include "ops/tensor/storage.h"
#include "tests/support.h"

namespace opcheck {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::array kNarrow{DType::kF16, DType::kBF16, DType::kF8E4M3, DType::kF8E5M2};

double decoded(uint16_t code, DType dtype) {
  return load<double>({reinterpret_cast<std::byte*>(&code), dtype, {}, {}})[0];
}

uint16_t encoded(double x, DType dtype) {
  uint16_t code = 0;
  store(Values::constant({}, x), {reinterpret_cast<std::byte*>(&code), dtype, {}, {}});
  return code;
}

TEST(Rounding, GoesToTheNearestCodeAndTiesToEven) {
  for (const DType dtype : kNarrow) {
    const Format& format = format_of(dtype);
    uint16_t code = 0;
    for (; decoded(code, dtype) < format.largest; ++code) {
      const double low = decoded(code, dtype);
      const double high = decoded(code + 1, dtype);
      const double middle = (low + high) / 2;
      ASSERT_EQ(encoded(low, dtype), code);
      // Rounding by way of f32 would lose these last bits.
      ASSERT_EQ(round_to(format, std::nextafter(middle, 0)), low);
      ASSERT_EQ(round_to(format, -std::nextafter(middle, kInfinity)), -high);
      ASSERT_EQ(encoded(middle, dtype), code + (code % 2));
    }
    EXPECT_EQ(decoded(code, dtype), format.largest);
    EXPECT_EQ(decoded(1, dtype), format.smallest());
  }
}

TEST(Rounding, OverflowsToInfinityOrNaN) {
  EXPECT_EQ(round_to(kF16, 65519.9), 65504);
  EXPECT_EQ(round_to(kF16, -65520), -kInfinity);
  EXPECT_EQ(round_to(kF8E4M3, 464), 448);
  EXPECT_TRUE(std::isnan(round_to(kF8E4M3, 465)));
  for (const DType dtype : kNarrow) EXPECT_TRUE(std::isnan(decoded(encoded(kNaN, dtype), dtype)));
}

TEST(Rounding, AgreesWithTheProcessorAndWithThePlugInHeader) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 100'000; ++i) {
    const double x = std::ldexp(static_cast<double>(static_cast<int64_t>(random())),
                                static_cast<int>(random() % 300) - 230);
    const auto single = static_cast<float>(x);
    ASSERT_EQ(round_to(kF32, x), single);
    ASSERT_EQ(round_to(kF16, single), static_cast<float>(Half(single)));
    ASSERT_EQ(round_to(kBF16, single), static_cast<float>(BFloat16(single)));
  }
}

TEST(Functions, AreRightToTheLastPlacesEverywhere) {
  const auto places = [](double got, long double exact) {
    const double size = std::abs(static_cast<double>(exact));
    return got == static_cast<double>(exact)
               ? 0
               : std::abs(got - exact) / (std::nextafter(size, kInfinity) - size);
  };
  for (const double reach : {1e-300, 1e-3, 1.0, 30.0, 800.0}) {
    for (const double x : elements(draw({Fill::Kind::kUniform, -reach, reach}, {40'000}, 0, "x"))) {
      ASSERT_LE(places(vectorised::exp(x), std::exp(static_cast<long double>(x))), 1) << x;
      ASSERT_LE(places(vectorised::tanh(x), std::tanh(static_cast<long double>(x))), 3) << x;
    }
  }
  EXPECT_EQ(vectorised::exp(-kInfinity), 0);
  EXPECT_EQ(vectorised::exp(kInfinity), kInfinity);
  EXPECT_EQ(vectorised::tanh(-kInfinity), -1);
  EXPECT_TRUE(std::isnan(vectorised::exp(kNaN)) && std::isnan(vectorised::tanh(kNaN)));
}

TEST(Fills, HaveTheSameBitsOnEveryMachine) {
  const auto hash = [](const Fill& fill) {
    return sha256(npy_bytes(draw(fill, {300, 700}, 7, "x"), DType::kF64)).substr(0, 16);
  };
  EXPECT_EQ(hash({}), "b67d0dac96dda4b3");
  EXPECT_EQ(hash({Fill::Kind::kUniform, -1, 3}), "12cfbb422dc02141");
  EXPECT_EQ(hash({Fill::Kind::kIntegers, -20, 19}), "fc18ac48fd6ff0da");
}

TEST(Fills, HaveTheirMomentsAndRanges) {
  const Values x = draw({Fill::Kind::kNormal, 3, 2}, {400'000}, 0, "x");
  const auto moment = [&](int n) {
    return sum_over(map([n](double v) { return std::pow((v - 3) / 2, n); }, x), 1)[0] / 400'000;
  };
  EXPECT_NEAR(moment(1), 0, 0.01);
  EXPECT_NEAR(moment(2), 1, 0.01);
  EXPECT_NEAR(moment(4), 3, 0.06);
  EXPECT_EQ(max_over(draw({Fill::Kind::kIntegers, -2, 5}, {1000}, 0, "x"), 1)[0], 5);
  EXPECT_NEAR(max_over(draw({Fill::Kind::kXavier, 1}, {100, 50}, 0, "x"), 3)[0], 0.2, 0.001);
  EXPECT_NE(draw({}, {1}, 0, "x")[0], draw({}, {1}, 0, "y")[0]);
  EXPECT_NE(draw({}, {1}, 0, "x")[0], draw({}, {1}, 1, "x")[0]);
}

TEST(Broadcasting, MatchesIndexArithmeticAndSumToIsItsAdjoint) {
  std::mt19937_64 random(2);
  for (uint64_t trial = 0; trial < 300; ++trial) {
    Shape whole(random() % 5);
    for (int64_t& size : whole) size = static_cast<int64_t>(random() % 4);
    Shape part(whole.begin() + static_cast<int64_t>(random() % (whole.size() + 1)), whole.end());
    for (int64_t& size : part) size = random() % 2 == 0 ? size : 1;
    ASSERT_EQ(broadcast_shapes(part, whole), whole);
    const Values x = draw({Fill::Kind::kIntegers, -9, 9}, part, trial, "x");
    const Values v = draw({Fill::Kind::kIntegers, -9, 9}, whole, trial, "v");
    std::vector<double> sums(x.size());
    for (int64_t i = 0; i < v.size(); ++i) {
      const Shape at = coordinates(i, whole);
      int64_t source = 0;
      for (size_t axis = 0; axis < part.size(); ++axis)
        source = (source * part[axis]) + (at[whole.size() - part.size() + axis] % part[axis]);
      ASSERT_EQ(x.expanded(whole)[i], x[source]);
      sums[source] += v[i];
    }
    ASSERT_EQ(elements(sum_to(v, part)), sums);
  }
  EXPECT_FALSE(broadcast_shapes({2, 3}, {2}));
}

TEST(Shapes, RefuseSizesThatWouldOverflow) {
  EXPECT_THAT(error_of([] { element_count({int64_t{1} << 39, int64_t{1} << 39, 0}); }),
              HasSubstr("element limit"));
  EXPECT_THAT(error_of([] { element_count(Shape(25, 1)); }), HasSubstr("rank limit"));
}

TEST(Algebra, MultipliesAcrossTilesAndLayouts) {
  const Values a = draw({Fill::Kind::kIntegers, -9, 9}, {2, 7, 600}, 0, "a").permuted({0, 2, 1});
  const Values b = draw({Fill::Kind::kIntegers, -9, 9}, {7, 530}, 0, "b").expanded({2, 7, 530});
  const Values c = contract(a, b, matrix_contraction(3));
  for (int64_t i = 0; i < c.size(); i += 97) {
    double sum = 0;
    for (int64_t k = 0; k < 7; ++k) sum += a[(i / 530 * 7) + k] * b[(k * 530) + (i % 530)];
    ASSERT_EQ(c[i], sum);
  }
}

TEST(Algebra, WideTilesGiveTheSameProducts) {
  const auto module = std::filesystem::path(OPCHECK_MODULES_FOLDER) / "wide_tiles.so";
  if (!std::filesystem::exists(module) ||
      read_file("/proc/cpuinfo").find("avx512vl") == std::string::npos)
    GTEST_SKIP() << "no AVX-512 in this build or on this machine";
  const auto matrix = [](int64_t rows, int64_t columns, bool by_rows) {
    const Fill integers{Fill::Kind::kIntegers, -9, 9};
    return by_rows ? draw(integers, {1, rows, columns}, 0, "a")
                   : draw(integers, {1, columns, rows}, 0, "b").permuted({0, 2, 1});
  };
  for (const int order : {0, 1, 2, 3}) {
    const Values a = matrix(531, 203, order % 2 == 0);
    const Values b = matrix(203, 517, order < 2);
    const Values plain = gemm(a, b);
    use_wide_tiles(module);
    const Values wide = gemm(a, b);
    use_wide_tiles("");
    EXPECT_TRUE(elements(wide) == elements(plain)) << order;
  }
  EXPECT_THAT(read_file("/proc/self/maps"), HasSubstr("wide_tiles.so"));
}

TEST(Algebra, MaximumKeepsNaN) {
  EXPECT_TRUE(
      std::isnan(max_over(generate({100}, [](int64_t i) { return i == 40 ? kNaN : 1; }), 1)[0]));
}

TEST(Npy, ReadsWhatItWritesAndRefusesEveryTruncation) {
  const std::string bytes = npy_bytes(Values({2, 2}, {1, -0.5, kInfinity, 3}), DType::kF16);
  EXPECT_THAT(elements(parse_npy(bytes, DType::kF32).values), ElementsAre(1, -0.5, kInfinity, 3));
  for (size_t size = 0; size < bytes.size(); ++size)
    EXPECT_THROW(parse_npy(bytes.substr(0, size), DType::kF32), Error);
}

TEST(Text, GlobsHaveOnlyTwoSpecialCharacters) {
  EXPECT_TRUE(glob_matches("a[K=?]*", "a[K=ü]@cpu"));
  EXPECT_FALSE(glob_matches("a[KL]", "aK"));
}

TEST(Text, Sha256MatchesTheStandardsExample) {
  EXPECT_EQ(sha256("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

}  // namespace
}  // namespace opcheck
