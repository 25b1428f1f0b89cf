#include <random>
#include <thread>

#include "checker/worker/compile.h"
#include "opcheck/view.h"
#include "ops/tensor/algebra.h"
#include "ops/tensor/convolution.h"
#include "ops/tensor/elementary.h"
#include "ops/tensor/fill.h"
#include "ops/tensor/gemm.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/npy.h"
#include "ops/tensor/sparse.h"
#include "ops/tensor/storage.h"
#include "tests/support.h"

namespace opcheck {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

int64_t differences(const Values& a, const Values& b) {
  EXPECT_EQ(a.shape(), b.shape());
  return count_if(std::not_equal_to(), a, b);
}

Values whole_numbers(const Shape& shape, const char* stream) {
  return draw({Fill::Kind::kIntegers, -9, 9}, shape, 0, stream);
}

TEST(CompactArray, ShowsWhatAWideOneShowsInEveryView) {
  const Values wide = whole_numbers({3, 40, 50}, "x");
  const Values compact = Values::compact(converted<float>(wide));
  const std::vector<std::function<Values(const Values&)>> views{
      [](const Values& x) { return x.reversed(); },
      [](const Values& x) { return x.permuted({2, 0, 1}).reshaped({50, 120}); },
      [](const Values& x) { return x.sliced({1, 3, 2, 9}).permuted({1, 0, 2}).widened(); },
      [](const Values& x) { return x.front(axis_bit(1)).expanded({3, 7, 50}).widened(); },
      [](const Values& x) { return x.sliced({0, 2, 1, 1}).front(7); },
      [](const Values& x) { return sum_over(x, axis_bit(1)); },
      [](const Values& x) { return gathered(x, Values::constant({3, 2, 50}, 5), 1); }};
  for (const auto& view : views) EXPECT_EQ(differences(view(compact), view(wide)), 0);
}

TEST(CompactArray, IsMultipliedStripByStrip) {
  const Values a = whole_numbers({2, 600, 20}, "a");
  const Values b = whole_numbers({2, 1100, 20}, "b");
  const auto compact = [](const Values& x) { return Values::compact(converted<float>(x)); };
  EXPECT_EQ(
      differences(gemm(compact(a), compact(b).permuted({0, 2, 1})), gemm(a, b.permuted({0, 2, 1}))),
      0);
}

TEST(SparseProduct, GivesTheDenseOneUnlessAZeroMeetsAnInfinity) {
  const Values full = whole_numbers({1, 1024, 1030}, "a");
  const Values thin = generate(full.shape(), [&](int64_t i) { return i % 23 == 0 ? full[i] : 0; });
  const Values b = whole_numbers({1, 1030, 1027}, "b");
  const Values dense = map(std::minus(), gemm(map(std::plus(), full, thin), b), gemm(full, b));
  EXPECT_EQ(differences(sparse_product(thin, b), dense), 0);
  EXPECT_FALSE(sparse_product(full, b));
  const Values wild = generate(b.shape(), [](int64_t i) { return i == 1027 ? kInfinity : 1; });
  EXPECT_TRUE(std::isnan(gemm(thin, wild)[0]));
}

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

struct ElementaryFunction {
  const char* name;
  Values (*ours)(const Values&);
  long double (*exact)(long double);
  double places = 1;
};

constexpr std::array<ElementaryFunction, 15> kElementaryFunctions{{
    {"exp", elementary::exp, expl},
    {"exp2", elementary::exp2, exp2l},
    {"expm1", elementary::expm1, expm1l},
    {"log", elementary::log, logl},
    {"log2", elementary::log2, log2l},
    {"log10", elementary::log10, log10l},
    {"log1p", elementary::log1p, log1pl},
    {"sin", elementary::sin, sinl},
    {"cos", elementary::cos, cosl},
    {"tan", elementary::tan, tanl},
    {"sinh", elementary::sinh, sinhl},
    {"cosh", elementary::cosh, coshl},
    {"tanh", elementary::tanh, tanhl},
    {"erf", elementary::erf, erfl, 1.5},  // Without FMA, it passes 1 near the subnormals.
    {"erfc", elementary::erfc, erfcl, 1.5},
}};

// The error in units of the last place. NaN, which no bound admits, if only one of them is finite.
long double places_between(double got, long double exact) {
  const auto rounded = static_cast<double>(exact);
  if (got == rounded || (std::isnan(got) && std::isnan(rounded))) return 0;
  const double size = std::abs(rounded);
  return std::abs(got - exact) / (std::nextafter(size, kInfinity) - size);
}

std::vector<double> edge_arguments() {
  using Limits = std::numeric_limits<double>;
  std::vector<double> edges{kNaN};
  for (const double x : {0.0, Limits::denorm_min(), Limits::min(), 0.5, 1.0, 2.0, 3.0, 27.2, 709.5,
                         709.782712, 710.4, 745.0, 1023.9, 1074.0, 2e307, Limits::max(), kInfinity})
    edges.insert(edges.end(), {x, -x});
  return edges;
}

// The edges, `count` numbers from each of several ranges, and as many of any size; shuffled.
Values arguments_everywhere(int64_t count, uint64_t seed = 0) {
  std::vector<double> all = edge_arguments();
  for (const double reach : {1e-300, 1e-3, 1.0, 30.0, 800.0}) {
    for (const double x : elements(draw({Fill::Kind::kUniform, -reach, reach}, {count}, seed, "x")))
      all.push_back(x);
  }
  std::mt19937_64 random(seed);
  for (int64_t i = 0; i < count; ++i) all.push_back(std::bit_cast<double>(random()));
  std::ranges::shuffle(all, random);
  return {{std::ssize(all)}, all};
}

TEST(Functions, AreRightToTheLastPlaceEverywhere) {
  const Values x = arguments_everywhere(40'000);
  for (const auto& [name, ours, exact, places] : kElementaryFunctions) {
    const Values y = ours(x);
    for (int64_t i = 0; i < x.size(); ++i)
      ASSERT_LE(places_between(y.data()[i], exact(x.data()[i])), places) << name << " " << x[i];
  }
}

TEST(Functions, HaveTheirLimitsAtInfinityAndTheirSignsAtZero) {
  for (const ElementaryFunction& function : kElementaryFunctions) {
    for (const double x : {0.0, -0.0, kInfinity, -kInfinity}) {
      const double got = function.ours(Values::constant({}, x))[0];
      const auto exact = static_cast<double>(function.exact(x));
      EXPECT_TRUE(std::isnan(exact) ? std::isnan(got)
                                    : got == exact && std::signbit(got) == std::signbit(exact))
          << function.name << " " << x;
    }
  }
}

TEST(Functions, PowerIsRightToTheLastPlaceEverywhere) {
  const auto check = [](const Values& x, const Values& p) {
    const Values y = elementary::pow(x, p);
    for (int64_t i = 0; i < x.size(); ++i)
      ASSERT_LE(places_between(y[i], powl(x[i], p[i])), 1) << x[i] << " ^ " << p[i];
  };
  const Values x = arguments_everywhere(4000);
  check(x, arguments_everywhere(4000, 1));
  const Values few = arguments_everywhere(300);
  for (const double p : edge_arguments()) check(few, Values::constant(few.shape(), p));
}

TEST(Functions, GiveTheSameBitsWhereverAnElementStands) {
  const Values x = arguments_everywhere(4000);
  const Values odd = x.sliced({0, 1, 2, x.size() / 2});
  for (const ElementaryFunction& function : kElementaryFunctions) {
    const Values all = function.ours(x);
    const Values some = function.ours(odd);
    for (int64_t i = 0; i < some.size(); ++i) {
      const double y = all[(2 * i) + 1];
      ASSERT_TRUE(some[i] == y || (std::isnan(some[i]) && std::isnan(y)))
          << function.name << " " << odd[i];
    }
  }
}

TEST(Functions, KeepABroadcast) {
  const Values x = Values({3, 1}, {0, 1, 2}).expanded({3, 2});
  const Values y = elementary::exp2(x);
  EXPECT_EQ(y.repeated_axes(), x.repeated_axes());
  EXPECT_THAT(elements(y), ElementsAre(1, 1, 2, 2, 4, 4));
  EXPECT_THAT(elements(elementary::pow(x, Values({2}, {1, 2}).expanded({3, 2}))),
              ElementsAre(0, 0, 1, 1, 2, 4));
  EXPECT_EQ(elementary::exp(Values(Shape{0, 3})).shape(), (Shape{0, 3}));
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

// M, K and N of tiny products, of those with a vector, and of tiles with thin remainders.
constexpr std::array<std::array<int64_t, 3>, 8> kProductSizes{{{1, 64, 1},
                                                               {2, 3, 2},
                                                               {1, 70, 600},
                                                               {600, 70, 1},
                                                               {200, 1, 200},
                                                               {40, 41, 42},
                                                               {514, 35, 513},
                                                               {531, 203, 517}}};

template <class T>
void expect_exact_products() {
  const auto matrix = [](int64_t rows, int64_t columns, bool by_rows) {
    const Fill integers{Fill::Kind::kIntegers, -9, 9};
    return by_rows ? converted<T>(draw(integers, {2, rows, columns}, 0, "a"))
                   : converted<T>(draw(integers, {2, columns, rows}, 0, "b")).permuted({0, 2, 1});
  };
  for (const auto& [m, k, n] : kProductSizes) {
    for (const int order : {0, 1, 2, 3}) {
      const Array<T> a = matrix(m, k, order % 2 == 0);
      const Array<T> b = matrix(k, n, order < 2);
      const Array<T> c = gemm(a, b);
      for (int64_t i = c.size() - 1; i >= 0; i -= 1 + (c.size() / 499)) {
        T sum = 0;
        for (int64_t j = 0; j < k; ++j)
          sum += a[(i / n * k) + j] * b[(((i / (m * n) * k) + j) * n) + (i % n)];
        ASSERT_EQ(c[i], sum) << m << " x " << k << " x " << n << ", order " << order;
      }
    }
  }
}

TEST(Algebra, ProductsOfIntegersAreExactInEveryLayout) {
  expect_exact_products<float>();
  expect_exact_products<double>();
}

TEST(Algebra, ZeroTimesNaNOrInfinityIsNaNInAProduct) {
  const auto all_nan = [](const Values& x) {
    return count_if([](double v) { return std::isnan(v); }, x) == x.size();
  };
  for (const auto& [m, k, n] : kProductSizes) {
    for (const double odd : {kNaN, kInfinity}) {
      EXPECT_TRUE(all_nan(gemm(Values::constant({1, m, k}, 0), Values::constant({1, k, n}, odd))));
      EXPECT_TRUE(all_nan(gemm(Values::constant({1, m, k}, odd), Values::constant({1, k, n}, 0))));
    }
  }
}

TEST(Algebra, ProductsHaveTheSameBitsOnSeveralThreadsAtOnce) {
  const auto repeat = [](int64_t size, uint64_t seed) {
    const Values a = draw({}, {1, size, size}, seed, "a");
    const std::vector<double> first = elements(gemm(a, a));
    for (int64_t i = 0; i < 6000 / size; ++i) ASSERT_TRUE(elements(gemm(a, a)) == first);
  };
  for (const int64_t size : {40, 600}) {
    const std::jthread other(repeat, size, 1);
    repeat(size, 2);
  }
}

TEST(Algebra, MaximumKeepsNaN) {
  EXPECT_TRUE(
      std::isnan(max_over(generate({100}, [](int64_t i) { return i == 40 ? kNaN : 1; }), 1)[0]));
}

TEST(Algebra, TheLargestFiniteSizePassesOverNaNAndInfinity) {
  const Values x = generate({2, 600}, [](int64_t i) {
    const std::map<int64_t, double> odd{
        {0, kNaN}, {1, -3}, {300, -kInfinity}, {500, -7}, {900, kNaN}};
    return odd.contains(i) ? odd.at(i) : -1;
  });
  EXPECT_THAT(elements(largest_finite_over(x, axis_bit(1))), ElementsAre(7, 1));
  const Values columns = largest_finite_over(x, axis_bit(0));
  EXPECT_THAT((std::array{columns[0], columns[1], columns[300]}), ElementsAre(1, 3, 0));
  EXPECT_THAT(elements(largest_finite_over(Values({2}, {-2, kNaN}), 0)), ElementsAre(2, 0));
}

TEST(Fill, FloatsAreTheDoublesRounded) {
  EXPECT_EQ(elements(converted<double>(draw<float>({}, {1000}, 3, "x"))),
            elements(rounded(draw({}, {1000}, 3, "x"), kF32)));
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

TEST(Convolution, ManySmallImagesGiveWhatEachDoesAlone) {
  constexpr int64_t kBatch = 150;  // two whole lots and a rest
  const auto whole = [](const Shape& shape) {
    return draw({Fill::Kind::kIntegers, -9, 9}, shape, 1, "");
  };
  const Values images = whole({kBatch, 4, 7});
  const Values filter = whole({6, 2, 3});
  const Values results = whole({kBatch, 6, 4});
  const auto part = [](Convolution::Part wanted, const Values& a, const Values& b,
                       const Shape& shape) {
    return convolved(a, b, shape, {wanted, 2, {2}, {1}, {1}});
  };
  const Values forward = part(Convolution::kResult, images, filter, results.shape());
  const Values backward = part(Convolution::kImage, filter, results, images.shape());
  Values total = Values::constant(filter.shape(), 0);
  for (int64_t n = 0; n < kBatch; ++n) {
    const Slice one{0, n, 1, 1};
    const Values image = images.sliced(one);
    const Values result = results.sliced(one);
    EXPECT_EQ(
        differences(forward.sliced(one), part(Convolution::kResult, image, filter, result.shape())),
        0);
    EXPECT_EQ(
        differences(backward.sliced(one), part(Convolution::kImage, filter, result, image.shape())),
        0);
    total = map(std::plus(), total, part(Convolution::kFilter, image, result, filter.shape()));
  }
  EXPECT_EQ(differences(total, part(Convolution::kFilter, images, results, filter.shape())), 0);
}

TEST(Indexing, NeverLeavesTheAxis) {
  const Values row({3}, {10, 20, 30});
  const Values places({3}, {-1, 7, kNaN});
  EXPECT_THAT(elements(gathered(row, places, 0)), ElementsAre(10, 30, 10));
  EXPECT_THAT(elements(scattered(row, places, row, 0, [](double a, double b) { return a + b; })),
              ElementsAre(50, 20, 50));
}

}  // namespace
}  // namespace opcheck
