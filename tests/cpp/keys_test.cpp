// How a Check becomes a case, and what it says when it does not.
#include <gtest/gtest-spi.h>

#include <filesystem>
#include <fstream>

#include "support.h"

namespace check_tests {
namespace {

TEST(Keys, ValuesAreWrittenAsJson) {
  using opcheck::Value;
  EXPECT_EQ(Value({"a\"\n", 1, 0.5, true, nullptr, {}, -INFINITY, -NAN}).text(),
            R"(["a\u0022\u000a",1,0.5,true,null,[],"-inf","nan"])");
  EXPECT_EQ(Value(std::vector<std::vector<size_t>>{{1, 2}, {}}).text(), "[[1,2],[]]");
  EXPECT_EQ(opcheck::object({{"normal", {0, 1e-30}}}).text(), R"({"normal":[0,1e-30]})");
}

TEST(Keys, EachMethodSetsItsKey) {
  Check check = cube_check(2);
  check.name("say \"x\"").seed(UINT64_MAX).values("x", {1, 2}).expect("out", "values", {1, 8});
  check.out_dtype<float>().mode("eager").same_bits("repeat").layouts("unaligned").nan_rows();
  check.precision("functions", "fast").precision("out", "flush", true).vary({"shapes"});
  check.finite_difference("mode", "full").cotangent("out", "values", {3, 4}).tolerance(1e-3);
  const Result result = check.run();
  EXPECT_THAT(result, Ends("passed", "PASS  say \"x\"@support.h:"));
  for (const char* key :
       {R"("seed":18446744073709551615)", R"("x":{"shape":["N"],"values":[1,2]})",
        R"("out_dtype":"f32")", R"("mode":"eager")", R"("same_bits":["repeat"])",
        R"("layouts":["unaligned"])", R"("nan_rows":true)", R"("vary":["shapes"])",
        R"("precision":{"functions":"fast","out":{"flush":true}})", R"({"mode":"full"})",
        R"("cotangents":{"out":{"values":[3,4]}})", R"("atol":0.001)"})
    EXPECT_THAT(result.report(), HasSubstr(key));
  EXPECT_THAT(check.expect("out", "values", {1, 9}).run(), Ends("failed", "the given result"));
}

TEST(Keys, ADefinitionHasLinesListsAndSweptAttributes) {
  Check check("sums");
  check.define(R"(
      total = 0
      for x in xs:
        total = total + x
      scaled = total * scale)");
  check.outputs({"scaled"})
      .aux("total")
      .input("xs", {{"N"}, {"N"}})
      .dim("N", 9)
      .sweep("scale", {1, 3});
  const auto kernel = [](float most) {
    return [most](const KernelCall& c) {
      for (int i = 0; i < 9; ++i) {
        c.data<float>("total")[i] = c.input<float>("xs[0]")[i] + c.input<float>("xs[1]")[i];
        c.data<float>("scaled")[i] = c.data<float>("total")[i] * std::min<float>(c["scale"], most);
      }
    };
  };
  EXPECT_THAT(check.forward(kernel(3)).run(), Ends("passed", "2 passed"));
  EXPECT_THAT(check.forward(kernel(1)).run(), Ends("failed", "1 passed, 1 failed"));
}

TEST(Keys, ACheckIsAValue) {
  std::optional<Check> original = cube_check();
  const Check copy = *original;
  original->forward([](const KernelCall&) {});
  EXPECT_THAT(original->run(), Ends("failed", "never written"));
  original.reset();
  EXPECT_THAT(copy.run(), Passes());
}

TEST(Keys, ASpecFileIsAStartingPoint) {
  const std::filesystem::path file =
      testing::TempDir() + "opcheck " + std::to_string(getpid()) + ".json";
  std::ofstream(file) << R"({  // Its own kernel is not looked for.
    "ops": {"cube": {"inputs": ["x"], "outputs": ["out"], "define": "out = x * x * x"}},
    "defaults": {"op": "cube", "impl": "absent.cpp", "inputs": {"x": ["N"]}},
    "cases": [{"name": "swept", "sweep": {"N": [4, 5]}}, {"name": "one", "dims": {"N": 8}},]})";
  Check check = Check::from_spec(file).forward(
      [](const KernelCall& c) { cube(c["out"], c["x"], c.dim("N") / 2 * 2); });
  EXPECT_THAT(check.run(), Ends("failed", "2 passed, 1 failed"));
  EXPECT_THAT(Check(check).option("--filter=one").run(), Ends("passed", "1 passed"));
  EXPECT_THAT(Check(check).option("--filter=none").run(), Ends("inconclusive", "selects no case"));
  const Result changed = check.dim("N", 6).fill("x", "uniform", {1, 2}).run();
  EXPECT_THAT(changed, Ends("passed", "2 passed"));
  EXPECT_THAT(changed.report(), HasSubstr(R"({"shape":["N"],"fill":{"uniform":[1,2]}})"));
  EXPECT_THAT(check.dtype("f31").run(), Ends("refused", ".json: cases[0].dtype: unknown dtype"));
  std::ofstream(file) << "{\n\"cases\": [}";
  EXPECT_THAT(check.run(), Ends("refused", ".json:2:11: "));
  std::filesystem::remove(file);
  EXPECT_THAT(check.run(), Ends("refused", file.string()));
}

TEST(Verdicts, ASkipIsNoPass) {
  EXPECT_THAT(cube_check().dtype<double>().run(),
              Ends("skipped", " is f64, but this kernel takes it as f32"));
  Check check = cube_check().forward([](const KernelCall&) { return OPCHECK_UNSUPPORTED; });
  EXPECT_TRUE(check.run().skipped());
  EXPECT_FALSE(check.run());
  EXPECT_THAT(check.forward([](const KernelCall&) {}).known_failure("empty").run(),
              Ends("skipped", "KNOWN"));
  testing::internal::CaptureStderr();
  EXPECT_THAT(cube_check().sweep("dtype", {"f32", "f16"}).run(), Passes());
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("warning: SKIP  cube[dtype=f16]"));
}

TEST(Verdicts, WhatAKernelReturnsOrThrowsFailsIt) {
  const auto run = [](auto kernel) { return cube_check().forward(kernel).run(); };
  EXPECT_THAT(run([](const KernelCall&) { return 7; }), Ends("failed", "forward returned 7"));
  EXPECT_THAT(run([](const KernelCall&) { throw 7; }), Ends("failed", "exception"));
  EXPECT_THAT(run([](const KernelCall& c) { c.input<float>("y"); }),
              Ends("failed", "no input \"y\". Inputs: x. Outputs: out. Dimensions: N."));
  EXPECT_THAT(run([](const KernelCall& c) { c.dim("M"); }), Ends("failed", "no dimension \"M\""));
}

TEST(Verdicts, TheMatcherPrintsTheNote) {
  const Result result = cube_check().forward([](const KernelCall&) {}).run();
  EXPECT_NONFATAL_FAILURE(EXPECT_THAT(result, Passes()), "likely cause: 67 of 67 elements of out");
  EXPECT_NONFATAL_FAILURE(EXPECT_THAT(Check("relu").run(), Fails()), "has no kernel");
}

TEST(Verdicts, AMistakeInTheCheckNamesItsPlace) {
  const auto nothing = [](const KernelCall&) {};
  const int line = __LINE__ + 1;
  const Result result = Check("sofmax").forward(nothing).run();
  EXPECT_THAT(result,
              Ends("refused", "keys_test.cpp:" + std::to_string(line) + ": op: unknown op"));
  EXPECT_EQ(result.report(), "");
  const std::vector<std::pair<Check, std::string>> mistakes{
      {cube_check().accumulates("dy"), "accumulates[0]: there is no result \"dy\""},
      {cube_check().set("define", "x +"), "define[0]: "},
      {cube_check().set("ordre", 1), "unknown key \"ordre\""},
      {cube_check().set("order", opcheck::json("1, \"seed\": 2")), "order: this is not JSON"},
      {cube_check().set("impl", "cpu"), "impl: "},
      {cube_check().dim("\xff", 1), "not UTF-8"},
      {cube_check().backward(2, nothing), "has backward(2) but not backward."},
      {cube_check().option("--nonsense"), "unknown option --nonsense"},
      {Check("relu").aux("x").forward(nothing), "aux: this goes with define()"}};
  for (const auto& [check, words] : mistakes) EXPECT_THAT(check.run(), Ends("refused", words));
  EXPECT_THROW(cube_check().backward(4, nothing), std::invalid_argument);
}

}  // namespace
}  // namespace check_tests
