// libFuzzer's entry. OPCHECK_FUZZ_TARGET chooses the reader: spec, definition, npy, report or
// reply. A reader may refuse its input with a message; anything else that it does is a finding.
#include "checker/budget/cost.h"
#include "checker/checks/verification.h"
#include "checker/data/integers.h"
#include "checker/hunt/explorer.h"
#include "checker/support/process.h"
#include "checker/worker/protocol.h"
#include "ops/tensor/npy.h"
#include "reports/formats.h"
#include "specs/spec.h"

namespace opcheck {
namespace {

// What a reader lets through must not break the code behind it.
void use(const Case& c, int order) {
  Problem problem(c);
  if (memory_needed(problem.program(), order) > 1e6) return;
  Dataset& dataset = problem.dataset(Device::kCpu);
  for (int n = 0; n <= std::min(order, problem.program().highest_order()); ++n) {
    dataset.expected(n);
    IntegerData::plan(c, problem.program(), n, dataset);
  }
  const Space space(c);
  if (const std::optional<Variant> variant = Explorer(space, 0).next()) space.describe(*variant);
  space.build(space.as_written());
}

void read_spec(const std::string& text) {
  // A spec may name any file, and a sweep may take seconds to expand.
  if (text.find("file") != std::string::npos || std::ranges::count(text, ',') > 150) return;
  const std::vector<Case> cases = parse_spec(text, "fuzz.json");
  if (!cases.empty()) use(cases.back(), 1);
}

void read_definition(const std::string& text) {
  const Message op{{"inputs", {"x", "y", "zs...", "b?"}}, {"outputs", {"out"}}, {"define", {text}}};
  const Message c{{"op", "f"},
                  {"inputs", Message::parse(R"({"x": [2, 3], "y": [3], "zs": [[2], [0, 2]]})")}};
  const Message spec{{"ops", {{"f", op}}}, {"cases", {c}}};
  use(parse_spec(spec.dump(-1, ' ', false, Message::error_handler_t::replace), "fuzz.json").at(0),
      2);
}

void read_report(const std::string& text) {
  const Report report = merge({parse_report(text), parse_report(text)});
  const Verdict verdict = judge(report, {true, true});
  parse_report(json_report(report));
  junit_report(report, verdict);
  markdown_report(report, verdict);
  html_report(report, verdict);
}

void read_replies(std::string bytes) {
  const auto size = static_cast<uint32_t>(bytes.size());
  if (bytes.starts_with('{')) bytes.insert(0, reinterpret_cast<const char*>(&size), sizeof size);
  Inbox inbox;
  inbox.add(bytes);
  while (const std::optional<Message> reply = inbox.take()) read_outcome(*reply);
}

void read(std::string bytes) {
  static const std::string target = environment("OPCHECK_FUZZ_TARGET", "spec");
  if (target == "spec") read_spec(bytes);
  if (target == "definition") read_definition(bytes);
  if (target == "npy") parse_npy(bytes, DType::kF8E4M3);
  if (target == "report") read_report(bytes);
  if (target == "reply") read_replies(std::move(bytes));
}

}  // namespace
}  // namespace opcheck

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    opcheck::read({data, size});
  } catch (const std::runtime_error&) {
    return 0;
  }
  return 0;
}
