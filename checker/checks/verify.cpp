#include "checker/checks/verify.h"

#include <chrono>

#include "checker/budget/tiled.h"
#include "checker/causes/diagnosis.h"
#include "checker/checks/failure_data.h"
#include "checker/checks/first_calls.h"
#include "checker/checks/own_values.h"
#include "checker/checks/traced.h"
#include "checker/checks/variations.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

void note_zeroed_cotangents(Verification& verification) {
  const std::map<std::string, double>& zeroed = verification.dataset().zeroed();
  for (const Slot& slot : verification.program().level(verification.result.order).inputs) {
    if (!zeroed.contains(slot.name)) continue;
    verification.result.zeroed_cotangents[slot.name] = zeroed.at(slot.name);
    verification.result.notes.push_back(cat(figure(100 * zeroed.at(slot.name), 2), "% of ",
                                            slot.name,
                                            " is zeroed, since those results lie next to a kink"));
  }
}

// Says what a large case is not given. True if it is taken in tiles.
bool note_size(Verification& verification) {
  std::vector<std::string>& notes = verification.result.notes;
  if (verification.result.order > 0 && skips_differences(verification)) {
    notes.emplace_back(
        "at this size, gradients are held against the exact derivative alone. State "
        "\"finite_difference\" for its witness too");
  }
  if (std::ranges::none_of(verification.first, has_tiles)) {
    if (std::ranges::any_of(verification.first, &Invocation::is_rough))
      notes.emplace_back(
          "at this size, a result that passes a budget for its last steps alone gets no samples, "
          "so the figures of the budget may be too sharp");
    return false;
  }
  notes.emplace_back(
      "judged in tiles. Those that pass a budget for their last steps alone get no samples, so the "
      "figures of the budget may be too sharp. No run on integers is made, no cotangent is zeroed "
      "at a kink, and no cause is sought in the values: a smaller case has these");
  return true;
}

bool gave_an_element(const Invocation& call) {
  return std::ranges::any_of(call.seen.outputs, [](const Values& x) { return x && x.size() > 0; });
}

void note_lack(Verification& verification, const std::string& reason) {
  const int next = verification.result.order + 1;
  const bool is_forward = verification.spec().signature.is_forward;
  const std::string text =
      cat("order ", next, is_forward ? " of forward mode" : "", " is lacking: ", reason);
  const auto is_judged = [&](const auto& given) {
    return std::ranges::any_of(verification.result.checks,
                               [&](const Check& check) { return check.tensor == given.first; });
  };
  const Case& c = verification.spec();
  // With its parameters fixed and no input that is trained, it is an inference engine.
  const auto is_trained = [](const auto& x) { return x.second.is_trained && !x.second.is_kept; };
  const bool is_engine = next == 1 && !c.order_stated && c.fixed.contains("parameters") &&
                         std::ranges::none_of(c.sources, is_trained);
  const bool needs_gradients = is_forward || verification.harness.support().is_trained;
  const bool is_demanded = (c.order && !is_engine) || (needs_gradients && next == 1) ||
                           !std::ranges::all_of(verification.spec().expect, is_judged);
  if (is_demanded && !verification.failed()) return verification.doubt(text);
  verification.result.notes.push_back(text);
}

Status verdict(const Verification& verification) {
  const std::optional<std::string>& known = verification.spec().known_failure;
  if (verification.failed()) {
    if (!known || verification.broke) return Status::kFailed;
    verification.result.reason = *known;
    return Status::kKnownFailure;
  }
  if (verification.is_inconclusive()) return Status::kInconclusive;
  if (!known) return Status::kPassed;
  verification.result.reason =
      cat("it passes, but is marked as a known failure (", *known, "). Remove \"known_failure\".");
  return Status::kFailed;
}

// `written` is the case before its kernel or its trace changed anything about it.
CaseResult verify_graph(Problem& problem, const Case& written, const Target& target,
                        Harness& harness, const VerifyOptions& options);

// The same case once more, with Jacobian-vector products for its derivatives.
void add_forward_mode(Verification& verification, const VerifyOptions& options) {
  Case c = verification.spec();
  c.signature.is_forward = true;
  c.expect.clear();
  c.known_failure.reset();
  Problem problem(c);
  const CaseResult forward =
      verify_graph(problem, c, verification.target, verification.harness, options);
  CaseResult& result = verification.result;
  std::ranges::copy_if(forward.checks, std::back_inserter(result.checks), [](const Check& check) {
    return check.status == Status::kFailed || (check.order > 0 && check.kind != "memory");
  });
  std::ranges::copy_if(forward.notes, std::back_inserter(result.notes),
                       [&](const std::string& note) { return !contains(result.notes, note); });
  if (forward.status == Status::kPassed) return;
  if (forward.status != Status::kFailed) return verification.doubt(forward.reason);
  verification.failure.emplace().causes = forward.causes;
  verification.broke = std::ranges::none_of(forward.checks, [](const Check& check) {
    return check.status == Status::kFailed && check.kind == "reference";
  });
  result.reason = forward.reason;
  result.output = forward.output;
  result.inputs = forward.inputs;
}

// In a hunt, a failure says nothing of the kernel if it has declined the trial in its own way, or
// if no kernel could do better.
std::string excuse_for(const Verification& verification, const VerifyOptions& options) {
  const Invocation& failure = verification.failure.value();
  if (!verification.broke) {
    // A call that names its own cause differs from the first in a way that is meant.
    const Arrays& inputs = failure.causes ? verification.first[0].inputs : failure.inputs;
    return verification.is_ill_posed(inputs, failure.causes ? 0 : failure.order)
               ? "the maths itself gives NaN, or overflows"
               : "";
  }
  // A reference says nothing of what the kernel takes. Its own checks do.
  const bool has_empty_input =
      std::ranges::any_of(failure.inputs, [](const Values& x) { return x && x.size() == 0; });
  const Outcome& outcome = failure.seen.outcome;
  const bool is_unclaimed = options.may_raise || (verification.program().op().origin &&
                                                  (failure.seen.is_deliberate || has_empty_input));
  const bool declines = is_unclaimed && outcome.status == Outcome::Status::kError &&
                        verification.target.name.kind == ImplementationName::Kind::kFramework;
  return declines ? outcome.message.substr(0, outcome.message.find('\n')) : "";
}

// Computes some references while a new worker loads. The worker may turn out to lack the op, so
// only cheap ones are computed.
void use_the_wait(const Verification& verification) try {
  constexpr double kWorthAnImport = 8e9;  // multiplications
  const Program& program = verification.program();
  Dataset& dataset = verification.dataset();
  dataset.inputs(0);
  if (!is_large(program)) return static_cast<void>(dataset.expected(0));
  if (verification.target.name.kind != ImplementationName::Kind::kFramework || program.op().typed)
    return;
  double work = 0;
  for (int order = 0; order <= verification.spec().order.value_or(0); ++order) {
    work += work_of(program.graph(), program.level(order).roots());
    if (work > kWorthAnImport || is_tiled(program, order)) return;
    dataset.roughly_expected(order);
  }
} catch (const Error&) {
  return;  // It comes again if the results are needed.
}

// The reference's autodiff takes as much memory as a kernel may be written to save. So a large case
// asks for it only if the answer could change the verdict.
std::string distrust_of_first_gradients(Verification& verification) {
  const Program& program = verification.program();
  const bool is_wrong_anyway =
      verification.broke || (verification.failure && verification.failure->order == 0);
  if (verification.orders() < 2 || is_wrong_anyway ||
      (is_large(program) && !verification.failed() && !program.op().has_own_backward))
    return "";
  if (!program.graph().gradient_rules.empty())
    verification.result.notes.emplace_back(
        "the gradients follow the reference's own backward rule");
  return distrust_of_gradients(verification, verification.first[1]);
}

// The trace was compared with the function on the first data only.
std::string distrust_of_failure(Verification& verification) {
  if (!verification.failure || verification.broke || verification.failure->causes) return "";
  const Invocation& call = *verification.failure;
  const std::string reason =
      distrust_of_trace(verification.problem, verification.target.device, call.inputs);
  return reason.empty() && call.order > 0 ? distrust_of_gradients(verification, call) : reason;
}

CaseResult verify_graph(Problem& problem, const Case& written, const Target& target,
                        Harness& harness, const VerifyOptions& options) {
  const Case& c = problem.spec();
  const bool is_traced = problem.program().op().typed;
  CaseResult result{.id = cat(c.id, "@", target.name.text),
                    .name = c.name,
                    .op = c.signature.op->name,
                    .impl = target.name.text,
                    .dtype = dtype_name(c.signature.dtype),
                    .device = device_names().at(static_cast<size_t>(target.device)),
                    .spec = traced_spec(c, {target.name})};
  Verification verification(problem, target, harness, result);
  const auto distrusts = [&](const std::string& reason) {
    if (reason.empty()) return false;
    result.status = Status::kInconclusive;
    result.reason = reason;
    result.checks.clear();
    return true;
  };
  const Support support =
      harness.open(c, problem.program(), target, [&] { use_the_wait(verification); });
  if (is_traced && support.highest_order >= 0 &&
      distrusts(distrust_of_trace(problem, target.device, verification.dataset().inputs(0),
                                  &verification.dataset().expected(0))))
    return result;
  std::string lack;
  work_ahead_during(verification, support.highest_order,
                    [&] { lack = call_each_order(verification, support, options.memory); });
  if (const std::optional<Case> other = with_result_dtypes(verification)) {
    Problem again(*other);
    return verify_graph(again, written, target, harness, options);
  }
  if (verification.first.empty() && !verification.failed()) {
    const bool is_in_doubt = support.is_unavailable || verification.has_doubt;
    result.status = is_in_doubt ? Status::kInconclusive : Status::kSkipped;
    result.reason = lack;
    return result;
  }
  if (distrusts(distrust_of_first_gradients(verification))) return result;
  result.is_empty =
      !verification.first.empty() && std::ranges::none_of(verification.first, gave_an_element);
  if (result.order > 0) note_zeroed_cotangents(verification);
  const bool is_in_tiles = note_size(verification);
  if (!verification.failed() && !verification.is_distrusted && !c.signature.is_forward) {
    run_variations(verification);
    if (is_traced && distrusts(distrust_of_failure(verification))) return result;
  }
  if (const std::string excuse =
          verification.failed() && options.is_trial ? excuse_for(verification, options) : "";
      !excuse.empty()) {
    result.status = verification.broke ? Status::kSkipped : Status::kInconclusive;
    result.reason = excuse;
    result.checks.clear();
    return result;
  }
  if (is_traced && !verification.expected_something && !verification.failed())
    verification.doubt(
        "the reference's results are all zero on this data, so nothing was verified");
  if (!verification.broke && !verification.is_distrusted &&
      result.order < c.order.value_or(problem.program().highest_order()))
    note_lack(verification, lack);
  if (verification.failure) {
    show_inputs(verification, *verification.failure);
    result.substituted =
        substituted_inputs(written, problem.program(), support, verification.failure->inputs);
    if (!options.dump.empty()) dump(verification, *verification.failure, options.dump);
  } else if (c.forward_mode && !c.signature.is_forward) {
    add_forward_mode(verification, options);
  }
  if (const std::string gap =
          unchecked_parameters(written, problem.program(), support, verification.unchecked);
      !gap.empty() && !verification.failed())
    verification.doubt(gap);
  result.status = verdict(verification);
  if (verification.failure && options.diagnose)
    result.causes = diagnose(verification, *verification.failure, options, !is_in_tiles);
  return result;
}

// Where the reference's control flow depends on the data, each set of values has a graph of its
// own. Two sets are verified, if that can be.
CaseResult verify_each_trace(Problem& problem, const Case& written, const Target& target,
                             Harness& harness, const VerifyOptions& options) {
  const auto on_draw = [&](int draw) {
    Case c = traced_on(problem.spec(), problem.program(),
                       problem.dataset(target.device, draw).inputs(0));
    if (draw > 0) {
      // These belong to the first values, and may have other shapes.
      c.expect.clear();
      std::erase_if(c.sources, [](const auto& entry) {
        return entry.first.starts_with("v_") && entry.second.given;
      });
    }
    Problem pinned(c);
    return verify_graph(pinned, written, target, harness, options);
  };
  CaseResult result = on_draw(0);
  const bool was_judged = !result.checks.empty();
  if (result.status != Status::kPassed && (was_judged || result.status != Status::kInconclusive))
    return result;
  for (int draw = 1; draw <= limits::kMostDraws; ++draw) {
    std::optional<CaseResult> other;
    try {
      other = on_draw(draw);
    } catch (const Error&) {
      continue;  // The reference refuses these values.
    }
    if (other->status == Status::kFailed || other->status == Status::kKnownFailure) {
      for (Check& check : other->checks)
        check.run = check.run.empty() ? "on new data" : "on new data, " + check.run;
      return *other;
    }
    if (other->status != Status::kPassed) continue;
    if (was_judged) return result;
    other->notes.push_back("verified on new values only. On the first, " + result.reason);
    return *other;
  }
  if (was_judged) result.notes.emplace_back("no new values could be verified");
  return result;
}

}  // namespace

std::string file_name_for(const std::string& id) {
  std::string name = id.substr(0, 80);
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return cat(name, "-", sha256(id).substr(0, 8));
}

CaseResult verify(Problem& problem, const Target& target, Harness& harness,
                  const VerifyOptions& options) {
  const auto start = std::chrono::steady_clock::now();
  const Case& written = problem.spec();
  const auto run = [&](Problem& each) {
    return each.program().op().assumes_data()
               ? verify_each_trace(each, written, target, harness, options)
               : verify_graph(each, written, target, harness, options);
  };
  const auto is_held = [](const auto& entry) { return entry.second.is_held; };
  const bool may_bake = target.name.kind == ImplementationName::Kind::kFramework &&
                        problem.program().op().origin &&
                        std::ranges::any_of(written.sources, is_held);
  const Support support = may_bake ? harness.open(written, problem.program(), target) : Support{};
  CaseResult result;
  if (support.baked_inputs.empty()) {
    result = run(problem);
  } else {
    const Case c = with_baked_inputs(written, support);
    Problem baked(c);
    result = run(baked);
  }
  add_differences(support, result);
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return result;
}

}  // namespace opcheck
