#include "checker/checks/verify.h"

#include <chrono>

#include "checker/checks/free_factors.h"
#include "checker/checks/own_values.h"
#include "checker/checks/traced.h"
#include "checker/checks/verify_graph.h"
#include "checker/data/near_ties.h"
#include "ops/graph/choices.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

// Verifies the case with the signs and the pivots that the kernel chooses on the case's own data.
CaseResult verify_as_chosen(Problem& problem, const Case& written, const Target& target,
                            Harness& harness, const VerifyOptions& options) {
  const Program& program = problem.program();
  const Arrays inputs = problem.dataset(target.device).inputs(0);
  const FreeFactors factors(program, inputs);
  if (factors.are_entangled()) {
    return without_calls(
        problem, target, harness,
        "the results depend on the signs of eigenvectors, singular vectors or columns of Q, which "
        "are arbitrary. Return the factors themselves, or fix their signs in the formula");
  }
  if (!factors.show() || harness.open(problem.spec(), program, target).highest_order < 0)
    return verify_graph(problem, written, target, harness, options);
  Problem& chosen = problem.with_choices(factors.behind(harness.call(0, inputs, {}).outputs));
  if (program.op().origin)
    chosen.witness =
        &problem.with_choices(factors.behind(program.op().origin->results(program, inputs, false)));
  return verify_graph(chosen, written, target, harness, options);
}

// The case traced on these values, but with others in place of those that lie near a tie.
std::pair<Case, std::string> traced_without_ties(const Problem& problem, Device device,
                                                 const Arrays& inputs) {
  Case c = traced_on(problem.spec(), problem.program(), inputs);
  std::optional<Untied> last;
  for (int round = 0; round < limits::kMostUntyings && problem.program().op().origin; ++round) {
    std::optional<Untied> next = without_near_ties(problem.spec(), Program(c.signature), device,
                                                   last ? last->inputs : inputs, round);
    if (!next) break;
    last = std::move(next);
    c = traced_on(problem.spec(), problem.program(), last->inputs);
  }
  return {
      c,
      last
          ? cat("the values of ", last->name,
                " that lay near a tie were replaced, since rounding could break the tie either way")
          : ""};
}

// Where the reference's control flow or the kernel's choices depend on the data, each set of values
// has a graph of its own. Two sets are verified, if that can be.
CaseResult verify_each_trace(Problem& problem, const Case& written, const Target& target,
                             Harness& harness, const VerifyOptions& options) {
  const auto on_draw = [&](int draw) {
    auto [c, note] =
        traced_without_ties(problem, target.device, problem.dataset(target.device, draw).inputs(0));
    if (draw > 0 || !note.empty()) {
      // These belong to the first values, and may have other shapes.
      c.expect.clear();
      std::erase_if(c.sources, [](const auto& entry) {
        return entry.first.starts_with("v_") && entry.second.given;
      });
    }
    Problem traced(c);
    CaseResult result = verify_as_chosen(traced, written, target, harness, options);
    if (!note.empty()) result.notes.push_back(note);
    return result;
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
    other->notes.push_back("verified on new random inputs only. On the first inputs, " +
                           result.reason);
    return *other;
  }
  if (was_judged) result.notes.emplace_back("no new values could be verified");
  return result;
}

bool shows_free_factors(Problem& problem, Device device) {
  const Graph& graph = problem.program().graph();
  const auto is_free = [&](int id) { return is_free_factor(graph[id]); };
  if (std::ranges::none_of(graph.needed_by(problem.program().at_order(0).roots()), is_free))
    return false;
  const FreeFactors factors(problem.program(), problem.dataset(device).inputs(0));
  return factors.show() || factors.are_entangled();
}

}  // namespace

CaseResult verify(Problem& problem, const Target& target, Harness& harness,
                  const VerifyOptions& options) {
  const auto start = std::chrono::steady_clock::now();
  const Case& written = problem.spec();
  const auto run = [&](Problem& each) {
    return each.program().op().assumes_data() || shows_free_factors(each, target.device)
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
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return result;
}

}  // namespace opcheck
