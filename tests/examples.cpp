// Prints examples for the tests that run them through the program: each primitive's name and
// formula, or with the argument "ops", a spec of every library op.
#include <iostream>

#include "ops/graph/primitive.h"
#include "ops/library/library.h"
#include "ops/support/text.h"

int main(int count, char** words) {
  using namespace opcheck;
  if (count < 2 || std::string_view(words[1]) != "ops") {
    for (const Primitive& each : primitives())
      std::cout << each.name << ' ' << each.example.part << '\n';
    return 0;
  }
  std::vector<std::string> cases;
  for (const OpPointer& op : library())
    cases.push_back(cat(R"({"op": ")", op->name, "\", ", op->example, "}"));
  std::cout
      << R"({"version": 1, "defaults": {"impl": "cpu", "sweep": )"
      << R"({"dtype": ["f64", "f32", "f16", "bf16"], "mode": ["fused", "eager"]}}, "cases": [)"
      << '\n'
      << join(cases, ",\n") << "\n]}\n";
}
