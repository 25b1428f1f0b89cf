// Prints specs with each reference as `define` text.
#include <iostream>

#include "checker/checks/traced.h"
#include "checker/cli/commands.h"
#include "ops/support/text.h"
#include "reports/gate.h"
#include "specs/spec.h"
#include "specs/writing.h"

namespace opcheck {
namespace {

// One statement to a line.
std::string op_text(const std::string& name, const Json& op) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : op.items()) {
    std::vector<std::string> lines;
    for (const Json& line : key == "define" ? value : Json::array()) lines.push_back(dumped(line));
    keys.push_back(cat("      \"", key, "\": ",
                       key == "define" ? cat("[\n        ", join(lines, ",\n        "), "\n      ]")
                                       : dumped(value)));
  }
  return cat("    ", dumped(name), ": {\n", join(keys, ",\n"), "\n    }");
}

}  // namespace

int trace_command(const Options& options) {
  if (options.operands.size() > 1) throw Error("trace takes one spec.");
  Json ops = Json::object();
  std::vector<std::string> cases;
  for (Case& c : read_specs({options.operands[0]}, options.reading)) {
    c.seed = options.selection.seed.value_or(c.seed);
    if (Problem problem(c);
        c.signature.op->origin && !problem.program().graph().assumptions.empty())
      c = traced_on(Case(c), problem.program(), problem.dataset(Device::kCpu).inputs(0));
    Json spec = Json::parse(traced_spec(c, c.implementations));
    Json& only = spec["cases"][0];
    only["name"] = c.label;
    const Json defined = spec.value("ops", Json::object());
    for (const auto& [name, op] : defined.items()) {
      std::string key = name;
      for (int i = 2; ops.contains(key) && ops[key] != op; ++i) key = cat(name, "#", i);
      ops[key] = op;
      if (only["op"] == name) only["op"] = key;
    }
    cases.push_back("    " + dumped(only));
  }
  std::vector<std::string> texts;
  for (const auto& [name, op] : ops.items()) texts.push_back(op_text(name, op));
  std::cout << "{\n  \"version\": 1,\n  \"ops\": {\n"
            << join(texts, ",\n") << "\n  },\n  \"cases\": [\n"
            << join(cases, ",\n") << "\n  ]\n}\n"
            << std::flush;
  if (!std::cout) throw Error("the traced spec could not be written.");
  return kExitVerified;
}

}  // namespace opcheck
