// Prints a spec for the tests to run: with "ops", the example of every library op, and with
// "cpu" or "cuda", that of every primitive which that implementation has.
#include <iostream>

#include "ops/graph/primitive.h"
#include "ops/library/library.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

std::string spec_of_ops() {
  std::vector<std::string> cases;
  for (const OpPointer& op : library())
    cases.push_back(cat(R"({"op": ")", op->name, "\", ", op->example, "}"));
  return cat(R"({"version": 1, "defaults": {"impl": "cpu", "sweep": )",
             R"({"dtype": ["f64", "f32", "f16", "bf16"], "mode": ["fused", "eager"]}}, "cases": [)",
             "\n", join(cases, ",\n"), "\n]}\n");
}

std::string spec_of_primitives(bool on_device) {
  std::vector<std::string> ops;
  std::vector<std::string> cases;
  for (const Primitive& each : primitives()) {
    const bool is_random =
        each.name == PrimitiveName("draw") || each.name == PrimitiveName("categorical");
    // The example of a backward error has to hold a factorisation.
    const bool is_declined = !each.cuda->exists() || each.name == PrimitiveName("backward_error");
    if (is_random || (on_device && is_declined)) continue;
    std::string formula(each.example.part);
    std::ranges::replace(formula, '"', '\'');
    ops.push_back(cat("\"of_", each.name.text(),
                      R"(": {"inputs": ["x", "y", "p"], "outputs": ["out"], )",
                      R"("define": ["out = )", formula, "\"]}"));
    cases.push_back(cat(R"({"op": "of_)", each.name.text(), "\"}"));
  }
  return cat(R"({"version": 1, "defaults": {"sweep": {"dtype": ["f32", "f64"]}, "inputs": )",
             R"({"x": [3, 4], "y": [4], "p": {"shape": [3, 4], "dtype": "i32"}}}, "ops": {)", "\n",
             join(ops, ",\n"), "\n}, \"cases\": [\n", join(cases, ",\n"), "\n]}\n");
}

}  // namespace
}  // namespace opcheck

int main(int count, char** words) {
  const std::string_view kind = count > 1 ? words[1] : "ops";
  std::cout << (kind == "ops" ? opcheck::spec_of_ops()
                              : opcheck::spec_of_primitives(kind == "cuda"));
}
