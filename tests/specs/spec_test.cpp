#include <nlohmann/json.hpp>

#include "specs/document.h"
#include "tests/support.h"

namespace opcheck {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> ids_of(const std::string& text) {
  std::vector<std::string> ids;
  for (const Case& c : parse_spec(text, "test.json")) ids.push_back(c.id);
  return ids;
}

TEST(Specs, ExpandSweepsOverDefaults) {
  EXPECT_THAT(
      ids_of(
          R"({"defaults": {"op": "matmul", "dims": {"M": 2, "N": 3, "K": 4}, "sweep": {"dtype": ["f16", "f32"]}},
                         "cases": [{"sweep": {"K": [1, 5]}}, {"dtype": "f64"}, {"name": "own", "dtype": "f64", "sweep": {"trans_x": [true]}}]})"),
      ElementsAre("matmul[dtype=f16,K=1]", "matmul[dtype=f16,K=5]", "matmul[dtype=f32,K=1]",
                  "matmul[dtype=f32,K=5]", "matmul#2", "own[trans_x=true]"));
}

TEST(Specs, GiveMatrixShapesWhateverTheTransposes) {
  const Case c =
      case_of(R"("op": "gemm", "dims": {"M": 2, "N": 3, "K": 4}, "attrs": {"trans_b": true})");
  EXPECT_THAT(c.signature.inputs[0].shape, ElementsAre(2, 4));
  EXPECT_THAT(c.signature.inputs[1].shape, ElementsAre(3, 4));
}

TEST(Specs, SayWhereAndHowToMendAShape) {
  EXPECT_EQ(
      error_of([] {
        ids_of(
            "{\"cases\": [{\"op\": \"matmul\",\n  \"inputs\": {\"x\": [8, 4], \"y\": [128, 4]}}]}");
      }),
      "test.json:2:32: cases[0].inputs.y: matmul needs 4 rows here to match x [8, 4], but y is "
      "[128, 4].\nDid you mean \"trans_y\": true?");
}

TEST(Specs, NameEachMistake) {
  for (const auto& [keys, message] : std::map<std::string, std::string>{
           {R"("dtpye": "f16")", "Did you mean \"dtype\"?"},
           {R"("dtype": "f16", "dtype": "f32")", "duplicate key \"dtype\""},
           {R"("dtype": "i32")", "floating-point"},
           {R"("order": 2.7)", "whole number from 0 to 3"},
           {R"("attrs": {"approximate": "tan"})", "Did you mean \"tanh\"?"},
           {R"("tolerance": {"atol": -1})", "cannot be negative"},
           {R"("precision": {"dy": {"flush": true}})", "unknown key \"dy\""},
           {R"("expect": {"out": {"values": [1, 2]}})", "out is [3], but this is [2]"},
           {R"("no_grad": "x", "order": 1)", "no input has a gradient"},
           {R"("sweep": {"K": [1]})", "\"K\" is no attribute of gelu"},
           {R"("sweep": {"dtype": []})", "no case to run"},
           {R"("impl": "absent.cpp")", "there is no file absent.cpp"},
           {R"("seed": -1)", "whole number"}}) {
    EXPECT_THAT(
        error_of([&keys = keys] { case_of(R"("op": "gelu", "inputs": {"x": [3]}, )" + keys); }),
        testing::AllOf(testing::StartsWith("test.json:1:"), HasSubstr(message)));
  }
}

TEST(Specs, ReadTheSameHoweverTheyWereSaved) {
  const std::string plain =
      R"({"cases": [{"name": "größe", "op": "gelu", "dtype": "f16", "inputs": {"x": [3]}, "attrs": {"approximate": "tanh"}}]})";
  const std::u16string wide =
      uR"({"cases": [{"name": "größe", "op": "gelu", "dtype": "f16", "inputs": {"x": [3]}, "attrs": {"approximate": "tanh"}}]})";
  std::string little = "\xFF\xFE";
  std::string big;
  for (const char16_t unit : wide) {
    little += {static_cast<char>(unit), '\0'};
    big += {'\0', static_cast<char>(unit)};
  }
  const std::string loose =
      "// a comment\r\n{\"cases\": [{\"name\": \"gr\\u00f6ße\", /* another */ \"op\": \"GELU\", "
      "\"dtype\": \"torch.Float16\",\r\n"
      "\"inputs\": {\"x\": [3.0,],}, \"attrs\": {\"approximate\": \"Tanh\"}},],}\r\n";
  for (const std::string& text : {"\xEF\xBB\xBF" + plain, little, big, loose}) {
    EXPECT_EQ(parse_spec(text, "test.json").at(0).json, parse_spec(plain, "test.json").at(0).json);
  }
}

TEST(Specs, InUtf16KeepSurrogatePairsAndPlaceABrokenOne) {
  const auto saved = [](const std::u16string& text) {
    std::string bytes = "\xFE\xFF";
    for (const char16_t unit : text)
      bytes += {static_cast<char>(unit >> 8), static_cast<char>(unit)};
    return bytes;
  };
  EXPECT_EQ(Document(saved(u"\"€𝛼\"") + "\n", "test.json").root().text, "€𝛼");
  EXPECT_THAT(error_of([&] { parse_spec(saved({u'"', u'a', 0xD835, u'"'}), "test.json"); }),
              testing::AllOf(testing::StartsWith("test.json:1:3:"), HasSubstr("surrogate")));
}

TEST(Specs, HoldEachCaseAloneAsASpec) {
  for (const Case& c : read_specs({OPCHECK_TESTS_FOLDER "/../specs/conformance"})) {
    EXPECT_EQ(nlohmann::json::parse(parse_spec(c.json, "elsewhere.json").at(0).json),
              nlohmann::json::parse(c.json))
        << c.id;
  }
}

TEST(Specs, HaveTheKeysThatTheSchemaPublishes) {
  const auto schema =
      nlohmann::json::parse(read_file(OPCHECK_TESTS_FOLDER "/../specs/spec.schema.json"));
  std::vector<std::string> keys;
  for (const auto& entry : schema["$defs"]["case"]["properties"].items())
    keys.push_back(entry.key());
  EXPECT_THAT(keys, testing::UnorderedElementsAreArray(case_keys()));
}

}  // namespace
}  // namespace opcheck
