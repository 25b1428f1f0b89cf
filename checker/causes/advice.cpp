#include "checker/causes/advice.h"

#include <nlohmann/json.hpp>

#include "checker/causes/allowance.h"
#include "checker/causes/evidence.h"
#include "ops/support/text.h"
#include "specs/spec.h"

namespace opcheck {
namespace {

using Json = nlohmann::ordered_json;

// As a person would write it.
std::string spaced(const Json& json) {
  if (!json.is_structured()) return json.dump();
  std::vector<std::string> parts;
  for (const auto& [key, value] : json.items())
    parts.push_back(json.is_object() ? cat(Json(key).dump(), ": ", spaced(value)) : spaced(value));
  return json.is_object() ? cat("{", join(parts), "}") : cat("[", join(parts), "]");
}

Json allowances_json(const Allowances& allowed) {
  Json json = Json::object();
  if (allowed.accumulate) json["accumulate"] = allowed.accumulate->name;
  if (allowed.multiply) json["multiply"] = allowed.multiply->name;
  if (allowed.intermediate) json["intermediate"] = allowed.intermediate->name;
  if (allowed.rounding == Rounding::kTruncate) json["rounding"] = "truncate";
  if (allowed.rounding == Rounding::kTruncateSums) json["rounding"] = "truncate_sums";
  if (allowed.promote_every) json["promote_every"] = *allowed.promote_every;
  if (allowed.flush) json["flush"] = true;
  if (allowed.fast_functions) json["functions"] = "fast";
  if (allowed.absolute_sigmoids) json["absolute_sigmoids"] = true;
  if (allowed.logsumexp) json["logsumexp"] = true;
  return json;
}

std::string spec_line(const std::string& key, const Json& value) {
  return cat("\"", key, "\": ", spaced(value));
}

// The whole verification of another case, after which the harness serves the first one again.
CaseResult tried(const Verification& verification, Case c, const VerifyOptions& options) {
  c.known_failure.reset();
  c.signature.is_forward = false;
  CaseResult result{.status = Status::kSkipped};
  try {
    Problem problem(c);
    result = verify(problem, verification.target, verification.harness,
                    {.memory = options.memory, .is_trial = options.is_trial});
  } catch (const Error&) {
    result.status = Status::kSkipped;  // The op or the kernel does not take it.
  }
  verification.harness.open(verification.spec(), verification.program(), verification.target);
  // A pass that leaves out an order is no pass of this case.
  if (result.status == Status::kPassed && result.order < verification.orders() - 1 &&
      !verification.spec().signature.is_forward)
    result.status = Status::kInconclusive;
  return result;
}

// The allowances go under each of `names`, or with none, hold for all.
std::string tried_precision_line(const Verification& verification, const Allowances& allowed,
                                 const std::vector<std::string>& names,
                                 const VerifyOptions& options) try {
  Case c = verification.spec();
  Json spec = Json::parse(c.json);
  Json& precision = spec["cases"][0]["precision"];
  if (names.empty()) precision.merge_patch(allowances_json(allowed));
  for (const std::string& name : names) precision[name].merge_patch(allowances_json(allowed));
  c.json = spec.dump();
  // The line means what the spec's reader makes of it.
  const Case read = parse_spec(signature_spec(c, verification.program().signature()), "advice")[0];
  c.precision = read.precision;
  c.step_precision = read.step_precision;
  return tried(verification, c, options).status == Status::kPassed
             ? spec_line("precision", precision)
             : "";
} catch (const Error&) {
  return "";
}

std::string attribute_line(const Verification& verification, const std::string& name,
                           const Attribute& value, const VerifyOptions& options) {
  Case c = verification.spec();
  if (const auto found = c.contract.constraints.find(name); found != c.contract.constraints.end()) {
    const Constraint& rule = found->second;
    const double* number = std::get_if<double>(&value);
    if ((!rule.one_of.empty() && !contains(rule.one_of, value)) ||
        (number != nullptr && !rule.numbers.allows(*number)))
      return "";
  }
  c.signature.attributes[name] = value;
  if (tried(verification, c, options).status != Status::kPassed) return "";
  const std::string text = attribute_text(value);
  return cat(R"("attrs": {")", name,
             "\": ", std::holds_alternative<std::string>(value) ? Json(text).dump() : text, "}");
}

// The step whose own allowance covers the result in every call, and widens its budget least.
std::string narrowest_step(const Symptom& symptom, const Witnesses& witnesses,
                           const Allowances& allowed) {
  std::vector<std::pair<double, std::string>> covering;
  for (const std::string& step : steps_for(symptom, allowed)) {
    const Coverage coverage = coverage_of(symptom, {allowed, step});
    if (coverage.passes && coverage.count > 0)
      covering.emplace_back(coverage.log_rms_errors / coverage.count, step);
  }
  std::ranges::sort(covering);
  for (const auto& [width, step] : covering) {
    const Remedy remedy{allowed, step};
    const auto passes = [&](const Invocation& call) {
      return coverage_of(symptom.on(call), remedy).passes;
    };
    if (std::ranges::all_of(witnesses.calls, passes)) return step;
  }
  return "";
}

// Those of the failing call, and of the first call of each other order.
std::vector<Symptom> all_symptoms(const Symptom& symptom) {
  const Verification& verification = symptom.verification;
  std::vector<Symptom> all = symptoms_of(verification, symptom.invocation);
  for (const Invocation& call : verification.first) {
    if (call.order == symptom.invocation.order) continue;
    for (const Symptom& each : symptoms_of(verification, call)) all.push_back(each);
  }
  return all;
}

// The results that fail, if they are a few among others that pass.
std::vector<std::string> results_to_name(const Verification& verification,
                                         const std::vector<Symptom>& failing) {
  constexpr size_t kMostNamed = 3;
  std::set<std::string> checked;
  for (const Check& check : verification.found.checks) {
    if (check.kind == "reference") checked.insert(check.tensor);
  }
  std::vector<std::string> names;
  // A kernel that is narrow in its values and in its derivatives is most likely so throughout.
  const auto values = std::ranges::count_if(
      failing, [](const Symptom& each) { return each.invocation.order == 0; });
  if (failing.size() > kMostNamed || failing.size() >= checked.size() ||
      (values > 0 && values < std::ssize(failing)))
    return names;
  for (const Symptom& each : failing) names.push_back(each.slot().name);
  return names;
}

// Adds names to one of the contract's lists until the case passes, since a verification stops at
// its first failure. `more` finds them in a failure. Empty if it never does.
std::set<std::string> passing_list(
    const Verification& verification, std::set<std::string> Contract::* list,
    std::set<std::string> names,
    const std::function<std::set<std::string>(const std::vector<Check>&)>& more,
    const VerifyOptions& options) {
  Case c = verification.spec();
  std::set<std::string>& listed = c.contract.*list;
  for (int attempt = 0; attempt <= kMaxOrder + 1; ++attempt) {
    const size_t before = listed.size();
    listed.merge(names);
    if (listed.size() == before) break;
    const CaseResult result = tried(verification, c, options);
    if (result.status == Status::kPassed) return listed;
    names = more(result.checks);
  }
  return {};
}

// The same list, with "gradients" in place of their names if it holds several, and all that were
// judged.
std::set<std::string> with_gradients_as_one(const Verification& verification,
                                            const std::set<std::string>& names) {
  std::set<std::string> others = names;
  for (int order = 1; order < verification.orders(); ++order) {
    for (const Slot& slot : verification.program().at_order(order).outputs) {
      if (slot.present() && others.erase(slot.name) == 0) return names;
    }
  }
  if (others.size() + 1 >= names.size()) return names;
  others.insert("gradients");
  return others;
}

}  // namespace

std::string remedy_line(const Symptom& symptom, const Witnesses& witnesses, const Remedy& remedy,
                        bool is_inferred, const VerifyOptions& options) {
  constexpr size_t kMostExamined = 16;
  const Verification& verification = symptom.verification;
  if (verification.found.broke) return "";
  for (const auto& [name, value] : remedy.attributes)
    return attribute_line(verification, name, value, options);
  // No wider budget is the remedy for other weights.
  if (!symptom.has_budget() || !verification.harness.support().differences.empty()) return "";
  // The line would cover a fault in any other result too.
  const std::vector<Symptom> failing = all_symptoms(symptom);
  for (const Symptom& each : std::span(failing).first(std::min(failing.size(), kMostExamined))) {
    const bool has_witnesses =
        &each.invocation == &symptom.invocation && each.output == symptom.output;
    if (hides_a_fault(each, has_witnesses ? witnesses : Witnesses{}, remedy)) return "";
  }
  std::vector<std::vector<std::string>> scopes;
  const std::string step =
      remedy.step.empty() ? narrowest_step(symptom, witnesses, remedy.precision) : remedy.step;
  if (!step.empty()) scopes.push_back({step});
  // Flushing is a mode of the whole kernel.
  if (std::vector<std::string> names = results_to_name(verification, failing);
      !names.empty() && !remedy.precision.flush)
    scopes.push_back(std::move(names));
  scopes.emplace_back();
  if (is_inferred && is_deep(symptom, remedy.precision)) scopes.resize(step.empty() ? 0 : 1);
  for (const std::vector<std::string>& names : scopes) {
    std::string line = tried_precision_line(verification, remedy.precision, names, options);
    if (!line.empty()) return line;
  }
  return "";
}

std::string precision_line(const Allowances& allowed) {
  return spec_line("precision", allowances_json(allowed));
}

std::string stream_line(const Verification& verification, const VerifyOptions& options) {
  Case c = verification.spec();
  c.stream = Stream::kDefault;
  return tried(verification, c, options).status == Status::kPassed ? spec_line("stream", "default")
                                                                   : "";
}

std::string reads_past_line(const Verification& verification, const VerifyOptions& options) {
  constexpr int64_t kLongestVector = 256;
  Case c = verification.spec();
  for (int64_t bytes = std::max<int64_t>(16, 2 * c.contract.reads_past); bytes <= kLongestVector;
       bytes *= 2) {
    c.contract.reads_past = bytes;
    if (tried(verification, c, options).status == Status::kPassed)
      return spec_line("reads_past", bytes);
  }
  return "";
}

std::string waiver_line(const Verification& verification, const std::string& cause,
                        const VerifyOptions& options) {
  if (cause == "flushed_subnormals")
    return tried_precision_line(verification, {.flush = true}, {}, options);
  for (const auto& [key, flag] : kFurtherChecks) {
    if (cause != key) continue;
    Case c = verification.spec();
    c.*flag = false;
    if (tried(verification, c, options).status == Status::kPassed) return spec_line(key, false);
  }
  return "";
}

std::string may_overwrite_line(const Verification& verification, const VerifyOptions& options) {
  const auto changed = [](const std::vector<Check>& checks) {
    std::set<std::string> names;
    for (const Check& check : checks) {
      if (check.kind == "memory" && check.status == Status::kFailed) names.insert(check.tensor);
    }
    return names;
  };
  const std::set<std::string> names = passing_list(
      verification, &Contract::overwritten, changed(verification.found.checks), changed, options);
  return names.empty() ? "" : spec_line("may_overwrite", names);
}

std::string no_grad_line(const Verification& verification, const VerifyOptions& options) {
  if (verification.orders() < 2 ||
      verification.target.name.kind != ImplementationName::Kind::kFramework)
    return "";
  const Invocation& call = verification.first[1];
  const std::vector<Slot>& inputs = verification.program().at_order(0).inputs;
  Case c = verification.spec();
  std::set<std::string> names;
  auto input = c.signature.inputs.begin();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].present()) continue;
    const Values& gradient = call.seen.outputs[i];
    // A gradient that the user asked PyTorch for is missing, not unwanted.
    if (gradient && largest_size(std::identity(), gradient) == 0 &&
        !source_of(c, inputs[i]).is_trained)
      input->wants_gradient = false;
    if (!input->wants_gradient && is_float(input->dtype) && !source_of(c, inputs[i]).is_held)
      names.insert(inputs[i].name);
    ++input;
  }
  const bool is_new =
      !std::ranges::equal(c.signature.inputs, verification.spec().signature.inputs, {},
                          &InputSignature::wants_gradient, &InputSignature::wants_gradient);
  if (!is_new || Program(c.signature).highest_order() == 0) return "";
  return tried(verification, c, options).status == Status::kPassed ? spec_line("no_grad", names)
                                                                   : "";
}

std::string accumulates_line(const Verification& verification, const std::set<std::string>& read,
                             const VerifyOptions& options) {
  const auto is_barred = [&](const Slot& slot) {
    return read.contains(slot.name) && (slot.in_place >= 0 || slot.dtype == DType::kBool);
  };
  if (!verification.target.name.fills_buffers() ||
      std::ranges::any_of(verification.program().at_order(0).outputs, is_barred))
    return "";
  // Later orders may fail only because they were given a contaminated result.
  const auto first_to_fail = [](const std::vector<Check>& checks) {
    std::set<std::string> names;
    int order = kMaxOrder;
    for (const Check& check : checks) {
      if (check.kind != "reference" || check.status != Status::kFailed || check.order > order)
        continue;
      order = check.order;
      if (order > 0) names.insert(check.tensor);
    }
    return names;
  };
  const std::set<std::string> names =
      passing_list(verification, &Contract::accumulated, read, first_to_fail, options);
  return names.empty() ? "" : spec_line("accumulates", with_gradients_as_one(verification, names));
}

}  // namespace opcheck
