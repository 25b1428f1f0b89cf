#include "checker/checks/verify_graph.h"

#include "checker/budget/cost.h"
#include "checker/checks/failure_data.h"
#include "checker/checks/first_calls.h"
#include "checker/checks/own_values.h"
#include "checker/checks/random_results.h"
#include "checker/checks/traced.h"
#include "checker/checks/variations.h"
#include "checker/checks/verdict.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

// Returns the reason why the next order got no call. `memory` is the limit in bytes.
std::string call_each_order(Verification& verification, const Support& support, double memory) {
  Findings& found = verification.found;
  const int wanted = verification.spec().order.value_or(verification.program().highest_order());
  for (int order = 0; order <= wanted && !found.contradicts_opcheck(); ++order) {
    if (order > support.highest_order) return support.reason;
    if (const double bytes = order > 0 ? memory_needed(verification.program(), order) : 0;
        bytes > memory) {
      const std::string reason = cat("it needs about ", figure(bytes / 1e9),
                                     " GB, past the memory limit of ", figure(memory / 1e9), " GB");
      if (!found.failed()) {
        found.gaps.push_back(cat("order ", order, " was not tried: ", reason,
                                 ". State a lower \"order\", or raise the limit with --memory"));
      }
      return reason;
    }
    Invocation invocation = verification.prepare(verification.dataset(), order);
    found += check_first_call(verification, invocation);
    if (!invocation.seen.done()) return invocation.seen.outcome.message;
    verification.first.push_back(std::move(invocation));
  }
  return "";
}

// An order that the kernel does not implement is a gap if the case asks for it, and else a note.
Findings check_highest_order(const Verification& verification, const std::string& reason) {
  const Case& c = verification.spec();
  const Findings& found = verification.found;
  const int next = verification.orders();
  if (found.broke || found.contradicts_opcheck() ||
      next > c.order.value_or(verification.program().highest_order()))
    return {};
  const bool is_forward = c.signature.is_forward;
  const std::string text =
      cat("order ", next, is_forward ? " of forward mode" : "", " is not implemented: ", reason);
  const auto is_checked = [&](const auto& given) {
    return std::ranges::count(found.checks, given.first, &Check::tensor) > 0;
  };
  // With its parameters fixed and no input that is trained, it is an inference engine.
  const auto is_trained = [](const auto& x) { return x.second.is_trained && !x.second.is_kept; };
  const bool is_engine = next == 1 && !c.order_stated && c.fixed.contains("parameters") &&
                         std::ranges::none_of(c.sources, is_trained);
  const bool needs_gradients = is_forward || verification.harness.support().is_trained;
  const bool is_demanded = (c.order && !is_engine) || (needs_gradients && next == 1) ||
                           !std::ranges::all_of(c.expect, is_checked);
  return is_demanded && !found.failed() ? Findings{.gaps = {text}}
                                        : Findings{.notes = {text}, .not_implemented = reason};
}

// The reference's autodiff takes as much memory as a kernel may be written to save. So a large case
// asks for it only if the answer could change the verdict.
Findings check_first_gradients(const Verification& verification) {
  const Program& program = verification.program();
  const Findings& found = verification.found;
  const bool is_wrong_anyway = found.broke || (found.failure && found.failure->order == 0);
  if (verification.orders() < 2 || is_wrong_anyway ||
      (is_large(program) && !found.failed() && !program.op().has_own_backward))
    return {};
  Findings own = check_traced_gradients(verification, verification.first[1].inputs,
                                        verification.first[1].standard);
  if (!program.graph().gradient_rules.empty())
    own.notes.emplace_back("the gradients follow the reference's own backward rule");
  return own;
}

// The trace was compared with the function on the first data only.
Findings check_trace_at_failure(const Verification& verification) {
  const std::optional<Invocation>& call = verification.found.failure;
  if (!call || call->causes || verification.found.broke ||
      !verification.program().op().has_step_dtypes)
    return {};
  const Dataset& dataset = verification.dataset();
  Findings own = check_trace(verification, call->inputs, dataset.standard_for(0, call->inputs));
  if (!own.no_verdict && call->order > 0)
    own +=
        check_traced_gradients(verification, call->inputs, dataset.standard_for(1, call->inputs));
  return own;
}

// Whether the reference, run in the case's own dtype, makes the same errors as the kernel made.
bool reference_errs_alike(const Verification& verification, const Invocation& call) {
  const Program& program = verification.program();
  const std::shared_ptr<Origin>& origin = program.op().origin;
  if (!origin || call.causes || call.order > 1 || verification.spec().signature.is_forward ||
      is_random(program) || call.expected.empty())
    return false;
  const Arrays own = call.order == 0 ? origin->results(program, call.inputs, false)
                                     : origin->gradients(program, call.inputs, false);
  const std::vector<Slot>& slots = program.at_order(call.order).outputs;
  return std::ranges::all_of(verification.found.checks, [&](const Check& check) {
    if (check.status != Status::kFailed) return true;
    const size_t i = std::ranges::find(slots, check.tensor, &Slot::name) - slots.begin();
    if (i >= own.size() || !own[i] || !call.seen.outputs[i] || !call.expected[i].value)
      return false;
    const auto is_own_error = [](double got, double theirs, double exact, double allowed) {
      return !(std::abs(got - exact) <= allowed || got == exact ||
               std::abs(got - theirs) <= limits::kAlikeErrors * std::abs(got - exact));
    };
    return largest_size(std::identity(),
                        map(is_own_error, call.seen.outputs[i], own[i], call.expected[i].value,
                            call.criterion(i).allowed())) == 0;
  });
}

// In a hunt, a failure says nothing of the kernel if it has declined the trial in its own way, or
// if no kernel could do better.
Findings check_trial_is_fair(const Verification& verification, const VerifyOptions& options) {
  const std::optional<Invocation>& failure = verification.found.failure;
  if (!failure || !options.is_trial) return {};
  if (!verification.found.broke) {
    // A call that names its own cause differs from the first in a way that is meant.
    const Arrays& inputs = failure->causes ? verification.first[0].inputs : failure->inputs;
    if (verification.is_ill_posed(inputs, failure->causes ? 0 : failure->order))
      return {.no_verdict = {{.reason = "the reference itself gives NaN or overflows"}}};
    // Results depend on each other, as codes do on a scale that may underflow.
    const auto has_no_bound = [](const Check& check) {
      return check.order == 0 && check.status == Status::kInconclusive && check.smallest_fault < 1;
    };
    if (failure->order == 0 && std::ranges::any_of(verification.found.checks, has_no_bound))
      return {.no_verdict = {{.reason = "rounding could move one of the results by any amount"}}};
    if (options.has_unusual_values && reference_errs_alike(verification, *failure))
      return {.no_verdict = {{.reason = "the reference itself has the same error on such values"}}};
    return {};
  }
  // A reference says nothing of what the kernel takes. Its own checks do.
  const bool has_empty_input =
      std::ranges::any_of(failure->inputs, [](const Values& x) { return x && x.size() == 0; });
  const Outcome::Status status = failure->seen.outcome.status;
  const std::string& message = failure->seen.outcome.message;
  const bool is_python = verification.target.name.kind == ImplementationName::Kind::kFramework;
  const bool is_unclaimed =
      options.may_raise || (verification.program().op().origin && failure->seen.is_deliberate);
  if (status != Outcome::Status::kError || !(has_empty_input || (is_python && is_unclaimed)))
    return {};
  return {.no_verdict = {{Status::kSkipped, message.substr(0, message.find('\n'))}}};
}

// The budget of a deep module's results can hide a gross fault in one layer. Settings for single
// steps or results mean nothing to a layer, so a case that has them is left to those.
Findings check_layers(const Verification& verification, const Invocation& call,
                      const VerifyOptions& options) {
  const Case& c = verification.spec();
  const bool has_own_settings =
      !c.tolerance.empty() || !c.step_precision.empty() || c.precision.size() > 1;
  if (options.check_layers == nullptr || !verification.harness.support().has_layers ||
      verification.found.broke || c.signature.is_forward || has_own_settings ||
      (options.is_trial && !verification.found.failed()))
    return {};
  return options.check_layers(verification, call, options.memory);
}

void run_later_checks(Verification& verification, const VerifyOptions& options) {
  Findings& found = verification.found;
  found += check_first_gradients(verification);
  if (found.no_verdict) return;
  found += {.notes = notes_on_first_calls(verification)};
  if (!verification.first.empty())
    found += check_layers(verification, verification.first.back(), options);
  if (!found.failed() && !found.contradicts_opcheck() &&
      !verification.spec().signature.is_forward) {
    found += check_later_calls(verification);
    found += check_trace_at_failure(verification);
    if (found.failure && !found.no_verdict)
      found += check_layers(verification, *found.failure, options);
  }
}

// Runs the checks in their order, as long as a verdict is possible.
void run_checks(Verification& verification, const VerifyOptions& options) {
  Findings& found = verification.found;
  const bool is_traced = verification.program().op().has_step_dtypes;
  const Support support =
      verification.harness.open(verification.spec(), verification.program(), verification.target);
  if (is_traced && support.highest_order >= 0 && !is_random(verification.program()))
    found += check_trace(verification, verification.dataset().inputs(0),
                         verification.dataset().standard(0));
  if (found.no_verdict) return;
  const std::string limit = call_each_order(verification, support, options.memory);
  if (verification.first.empty() && !found.failed()) {
    const bool is_in_doubt = support.is_unavailable || !found.gaps.empty();
    found.no_verdict = {is_in_doubt ? Status::kInconclusive : Status::kSkipped, limit};
    return;
  }
  if (is_random(verification.program())) {
    if (!found.failed()) found += check_random_results(verification, options.is_trial);
    if (!found.failed() && !found.no_verdict) found += check_guard_pages(verification);
  } else {
    run_later_checks(verification, options);
  }
  if (found.no_verdict) return;
  found += check_trial_is_fair(verification, options);
  if (is_traced && !found.expected_something && !found.failed())
    found.gaps.emplace_back(
        "the reference's results are all zero on this data, so nothing was verified");
  found += check_highest_order(verification, limit);
}

// The same case, with Jacobian-vector products for its derivatives.
Case in_forward_mode(Case c) {
  c.signature.is_forward = true;
  c.expect.clear();
  return c;
}

// What that case adds to the findings of the usual one.
Findings news_of_forward_mode(Findings forward) {
  if (forward.no_verdict) return {.gaps = {forward.no_verdict->reason}};
  std::erase_if(forward.checks, [](const Check& check) {
    return check.status != Status::kFailed && (check.order == 0 || check.kind == "memory");
  });
  return forward;
}

CaseResult heading(const Verification& verification) {
  const Case& c = verification.spec();
  const Target& target = verification.target;
  const auto gave_an_element = [](const Invocation& call) {
    return std::ranges::any_of(call.seen.outputs,
                               [](const Values& x) { return x && x.size() > 0; });
  };
  return {.id = result_id(c, target.name),
          .name = c.name,
          .op = c.signature.op->name,
          .impl = target.name.text,
          .dtype = dtype_name(c.signature.dtype, c.signature.is_complex),
          .device = device_names().at(static_cast<size_t>(target.device)),
          .order = verification.orders() - 1,
          .not_implemented = verification.found.not_implemented,
          .spec = traced_spec(c, {target.name}),
          .is_empty = !verification.first.empty() &&
                      std::ranges::none_of(verification.first, gave_an_element),
          .zeroed_cotangents = zeroed_cotangents(verification)};
}

void add_evidence(const Verification& verification, const Case& written,
                  const VerifyOptions& options, CaseResult& result) {
  const Findings& found = verification.found;
  const Program& program = verification.program();
  if (!found.failure || found.no_verdict) return;
  const Invocation& call = *found.failure;
  result.output = found.crash.empty() ? call.seen.printed : found.crash_output;
  result.inputs = shown_inputs(program, call);
  result.substituted =
      substituted_inputs(written, program, verification.harness.support(), call.inputs);
  if (!options.dump.empty()) {
    result.dump = options.dump / file_name_for(result.id);
    dump(program, call, result.spec, result.dump);
    result.notes.push_back("tensors saved in " + result.dump);
  }
  const std::optional<WrongLayer>& layer = found.wrong_layer;
  if (layer) {
    result.first_wrong_layer = layer->path;
    result.causes = layer->causes;
  }
  // On a whole model that search takes many times as long as a pass, and seldom finds anything.
  if (options.diagnose == nullptr || (layer && layer->products > limits::kMostDiagnosedProducts))
    return;
  const Diagnosis diagnosis = options.diagnose(verification, options);
  if (!diagnosis.causes.empty()) result.causes = diagnosis.causes;
  if (!diagnosis.remark.empty()) result.reason = diagnosis.remark;
}

}  // namespace

CaseResult verify_graph(Problem& problem, const Case& written, const Target& target,
                        Harness& harness, const VerifyOptions& options) {
  Verification verification{problem, target, harness};
  run_checks(verification, options);
  if (const std::optional<Case> other = with_result_dtypes(verification)) {
    Problem again(*other);
    again.witness = problem.witness;
    return verify_graph(again, written, target, harness, options);
  }
  const Case& c = problem.spec();
  const Support support = harness.support();
  Findings found = verification.found;
  CaseResult result = heading(verification);
  const auto conclude = [&](const Verification& last) {
    const std::string gap =
        unchecked_parameters(written, problem.program(), support, found.unchecked);
    if (!gap.empty() && !found.failed()) found.gaps.push_back(gap);
    decide(c, support, found, result);
    add_evidence(last, written, options, result);
    if (result.status == Status::kFailed && !support.differences.empty())
      result.causes.insert(result.causes.begin(), differences_as_cause(support));
    return result;
  };
  if (!c.forward_mode || c.signature.is_forward || found.failed() || found.no_verdict)
    return conclude(verification);
  const Case turned = in_forward_mode(c);
  Problem forward_problem(turned);
  Verification forward{forward_problem, target, harness};
  run_checks(forward, options);
  found += news_of_forward_mode(forward.found);
  return conclude(forward);
}

CaseResult without_calls(Problem& problem, const Target& target, Harness& harness,
                         std::string reason) {
  CaseResult result = heading({problem, target, harness});
  result.status = Status::kInconclusive;
  result.reason = std::move(reason);
  return result;
}

}  // namespace opcheck
