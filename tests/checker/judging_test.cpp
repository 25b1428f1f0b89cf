// Judging is a function of the case and the results, so these tests need no kernel.
#include "checker/budget/overflow.h"
#include "checker/checks/comparison.h"
#include "checker/checks/differences.h"
#include "checker/checks/verification.h"
#include "checker/support/progress.h"
#include "checker/worker/protocol.h"
#include "tests/support.h"

namespace opcheck {
namespace {

using testing::HasSubstr;

// The status of the correctly rounded result of order 0, after `change`.
Status status_of(const std::string& keys, const std::function<double(double, int64_t)>& change) {
  const Case c = case_of(keys);
  Problem problem(c);
  const Criterion criterion = problem.dataset(Device::kCpu).criterion(0, 0);
  const Values& value = criterion.expected->value;
  return compare(stored_as(generate(value.shape(), [&](int64_t i) { return change(value[i], i); }),
                           c.signature.dtype),
                 criterion)
      .status;
}

double unchanged(double x, int64_t /*position*/) { return x; }

TEST(Scores, OfPartsAddUpToThoseOfTheWhole) {
  const Case c = case_of(R"("op": "softmax", "inputs": {"x": [40, 300]})");
  Problem problem(c);
  const Expected& whole = problem.dataset(Device::kCpu).expected(0)[0];
  const Values got = map([](double v) { return v * (1 + 1e-6); }, whole.value);
  std::vector<PartScores> parts;
  for (const Slice& rows : {Slice{0, 0, 1, 13}, Slice{0, 13, 1, 27}}) {
    Expected part = whole;
    part.value = whole.value.sliced(rows);
    part.rms_error = whole.rms_error.sliced(rows);
    parts.push_back(score_part(got.sliced(rows), {&part}));
  }
  const Scores joined = score_of_parts(parts);
  const Scores scores = score(got, {&whole});
  EXPECT_EQ(joined.largest, scores.largest);
  EXPECT_EQ(joined.over, scores.over);
  EXPECT_GT(scores.bias, 0.1);
  EXPECT_NEAR(joined.bias, scores.bias, 1e-9);
  EXPECT_NEAR(joined.root_mean_square, scores.root_mean_square, 1e-9);
}

TEST(RoughBudget, HasTheExactValuesAndIsNoWiderThanTheSampledOne) {
  for (
      const char* keys :
      {R"("op": "layer_norm", "inputs": {"x": [20, 300], "weight": [300]})",
       R"("op": "rms_norm", "dtype": "bf16", "inputs": {"x": [20, 300], "weight": [300]})",
       R"("op": "gelu", "dtype": "bf16", "inputs": {"x": [20, 300]})",
       R"("op": "softmax", "dtype": "f16", "inputs": {"x": [20, 300]})",
       R"("op": "cross_entropy", "inputs": {"logits": [20, 300], "labels": [20]})",
       R"("op": "cross_entropy", "dtype": "bf16", "inputs": {"logits": [20, 300], "labels": [20]})",
       R"("op": "attention", "attrs": {"causal": "top_left"}, "inputs": {"q": [512, 8], "k": [512, 8], "v": [512, 8]})",
       R"("op": "attention", "dtype": "bf16", "attrs": {"causal": "top_left"}, "inputs": {"q": [70, 8], "k": [70, 8], "v": [70, 8]})",
       R"("op": "fused_gemm_epilogue", "attrs": {"activation": "gelu"}, "dims": {"M": 50, "N": 60, "K": 70})"}) {
    const Case c = case_of(keys);
    Problem problem(c);
    Dataset& dataset = problem.dataset(Device::kCpu);
    for (int order = 0; order <= 2; ++order) {
      Expectation& expectation = *dataset.standard(order).expectation;
      const std::vector<Expected> rough = expectation.whole(Effort::kRough);
      const std::vector<Expected> sampled = expectation.whole(Effort::kThorough);
      for (size_t i = 0; i < rough.size(); ++i) {
        if (!rough[i].value) continue;
        EXPECT_EQ(count_if(std::not_equal_to(), rough[i].value, sampled[i].value), 0);
        EXPECT_LE(largest_size(std::divides(), rough[i].rms_error, sampled[i].rms_error), 1)
            << keys << ", order " << order << ", result " << i;
        // This figure takes in the limits of the averages.
        EXPECT_LE(score(rough[i].value, {&rough[i]}).smallest_fault,
                  score(rough[i].value, {&sampled[i]}).smallest_fault)
            << keys << ", order " << order << ", result " << i;
      }
    }
  }
}

TEST(Progress, ShowsHowFarTheTilesAreAndKeepsItsInterval) {
  const Case c =
      case_of(R"("op": "cross_entropy", "inputs": {"logits": [4200, 4000], "labels": [4200]})");
  std::vector<std::string> shown;
  const auto show = [&](const std::string& text) { shown.push_back(text); };
  {
    const Progress progress(std::chrono::hours(1), show);
    Progress::report([] { return "too soon"; });
  }
  const Progress progress({}, show);
  Problem(c).dataset(Device::kCpu).expected(0);
  EXPECT_EQ(shown.at(0), "order 0, 0% of the reference");
  EXPECT_THAT(shown, testing::Contains("order 0, 50% of the reference"));
}

TEST(Scores, ClassifyNaNAndInfinityBeforeComparing) {
  const std::string keys =
      R"("op": "add_n", "dtype": "f16", "inputs": {"xs": [{"values": [1, 60000, "-inf", "nan"]}, {"values": [1, 60000, 1, 1]}]})";
  EXPECT_EQ(status_of(keys, unchanged), Status::kPassed);
  for (const auto& [position, wrong] : std::vector<std::pair<int64_t, double>>{
           {0, kNaN}, {0, kInfinity}, {1, -kInfinity}, {1, 65504}, {2, kNaN}, {3, 0}}) {
    EXPECT_EQ(status_of(keys, [at = position, y = wrong](double x,
                                                         int64_t i) { return i == at ? y : x; }),
              Status::kFailed)
        << position << " " << wrong;
  }
}

TEST(Scores, AreInconclusiveWhereZerosWouldPass) {
  EXPECT_EQ(status_of(R"("op": "softmax", "inputs": {"x": [2, 5000]}, "tolerance": {"atol": 0.1})",
                      unchanged),
            Status::kInconclusive);
  EXPECT_EQ(status_of(R"("op": "softmax", "inputs": {"x": [2, 5000]})", unchanged),
            Status::kPassed);
  EXPECT_EQ(status_of(R"("op": "relu", "inputs": {"x": {"values": [-1, -2]}})", unchanged),
            Status::kPassed);
  EXPECT_EQ(status_of(R"("op": "relu", "inputs": {"x": [0, 3]})", unchanged), Status::kPassed);
}

TEST(Scores, FailTheSmallestFaultThatTheyReport) {
  for (const char* dtype : {"f64", "f32", "f16", "bf16"}) {
    const std::string keys =
        cat(R"("op": "matmul", "dims": {"M": 40, "N": 40, "K": 64}, "dtype": ")", dtype, '"');
    const Case c = case_of(keys);
    Problem problem(c);
    const Criterion criterion = problem.dataset(Device::kCpu).criterion(0, 0);
    const double smallest = compare(criterion.expected->value, criterion).smallest_fault;
    EXPECT_EQ(status_of(keys, [=](double x, int64_t) { return x * (1 + (1.5 * smallest)); }),
              Status::kFailed)
        << dtype;
    EXPECT_EQ(status_of(keys, [=](double x, int64_t) { return x * (1 + (0.5 * smallest)); }),
              Status::kPassed)
        << dtype;
  }
}

TEST(Reference, MayOverflowWithinItsErrorOrInAPartialSum) {
  const auto overflows = [](const std::string& values) {
    const Case c = case_of(
        cat(R"("op": "f", "dtype": "f16", "precision": {"accumulate": "f16"}, "inputs": {"x": {"values": )",
            values, "}}"),
        R"j("f": {"inputs": ["x"], "outputs": ["y"], "define": ["y = sum(x)"]})j");
    Problem problem(c);
    Dataset& dataset = problem.dataset(Device::kCpu);
    return may_overflow(problem.program(), 0, dataset.inputs(0),
                        dataset.precision(problem.program().at_order(0).outputs[0]),
                        [](int) { return kF16; });
  };
  EXPECT_FALSE(overflows("[30000, 30000, -30000]"));
  EXPECT_TRUE(overflows("[40000, 40000, -30000]"));
  EXPECT_TRUE(overflows("[32736, 32736]"));
}

TEST(Scores, HoldAtTheEdgesOfADoublesRange) {
  for (const char* size : {"1e-140", "1e140"}) {
    const std::string input = cat(R"({"shape": [9, 9], "fill": {"normal": [0, )", size, "]}}");
    const std::string keys =
        cat(R"("op": "matmul", "dtype": "f64", "inputs": {"x": )", input, R"(, "y": )", input, "}");
    EXPECT_EQ(status_of(keys, unchanged), Status::kPassed);
    EXPECT_EQ(status_of(keys, [](double x, int64_t) { return x * (1 + 1e-12); }), Status::kFailed);
  }
}

// The reference check plays no part here.
TEST(FiniteDifferences, AloneTellRightFromWrongAtEachOrderAndDtype) {
  for (const char* op :
       {R"("op": "matmul", "dims": {"M": 6, "N": 7, "K": 24})",
        R"("op": "silu", "inputs": {"x": [9, 33]})",
        R"("op": "relu", "order": 1, "inputs": {"x": {"values": [0, 1e-9, -1e-9, 2, -1]}})"}) {
    for (const char* rest : {R"("f64")", R"("f32")", R"("f16")", R"("bf16")",
                             R"("f32", "finite_difference": {"mode": "full", "eps": 0.005})"}) {
      const Case c = case_of(cat(op, R"(, "dtype": )", rest));
      Problem problem(c);
      Dataset& dataset = problem.dataset(Device::kCpu);
      for (int order = 1; order <= c.order.value_or(3); ++order) {
        for (const double factor : {1.0, 1.25}) {
          const Values got =
              stored_as(map([=](double x) { return factor * x; }, dataset.expected(order)[0].value),
                        c.signature.dtype);
          EXPECT_EQ(check_differences(c, problem.program(), dataset, order, 0,
                                      dataset.criterion(order, 0), got, {})
                        .status,
                    factor == 1 ? Status::kPassed : Status::kFailed)
              << op << " " << rest << " order " << order;
        }
      }
    }
  }
}

TEST(Patterns, SayWhereTheErrorsLie) {
  const auto pattern = [](const Shape& shape, bool (*is_bad)(int64_t)) {
    return error_pattern(generate(shape, [=](int64_t i) { return is_bad(i) ? 2 : 0; }));
  };
  EXPECT_EQ(pattern({5, 7}, [](int64_t i) { return i % 7 == 6; }), "the last column");
  EXPECT_THAT(pattern({70, 3}, [](int64_t i) { return i / 3 >= 64; }),
              HasSubstr("rows from 64 on"));
  EXPECT_EQ(pattern({4, 3, 3}, [](int64_t i) { return i / 9 == 2; }), "batch 2");
  EXPECT_EQ(pattern({64}, [](int64_t i) { return i % 8 == 7; }), "every 8th element, from 7");
  EXPECT_EQ(pattern({30, 30}, [](int64_t i) { return i * i * i % 101 < 20; }), "");
}

TEST(Protocol, WaitsForAWholeMessageAndRefusesNonsense) {
  Inbox inbox;
  inbox.add({"\x09\0\0\0{", 5});
  EXPECT_FALSE(inbox.take());
  inbox.add(R"("a": 12})");
  EXPECT_EQ(inbox.take().value_or(Message())["a"], 12);
  inbox.add({"\x02\0\0\0[]", 6});
  EXPECT_THROW(inbox.take(), Error);
  EXPECT_THROW(read_outcome({{"status", "timeout"}, {"message", ""}}), Error);
}

}  // namespace
}  // namespace opcheck
