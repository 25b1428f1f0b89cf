#include "checker/checks/verification.h"

#include "checker/budget/overflow.h"
#include "checker/checks/elements.h"
#include "checker/checks/recorded.h"
#include "checker/support/deadline.h"
#include "checker/support/progress.h"
#include "ops/graph/evaluate.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

Check memory_fault(std::string message) {
  return {.status = Status::kFailed, .worst_ratio = kInfinity, .message = std::move(message)};
}

// For the functions of a maths library, whose authors state their accuracy so.
double ulps_of(const Program& program, const Invocation& call, const std::string& tensor) {
  const std::vector<Slot>& slots = program.at_order(0).outputs;
  const size_t i = std::ranges::find(slots, tensor, &Slot::name) - slots.begin();
  if (call.order > 0 || i >= std::min(slots.size(), call.expected.size()) ||
      program.signature().inputs.size() != 1 || !is_float(slots[i].dtype) ||
      !is_elementwise(program))
    return kNoFigure;
  return largest_ulps(call.seen.outputs[i], call.expected[i].value, format_of(slots[i].dtype));
}

}  // namespace

Problem& Problem::with_choices(Choices choices, int draws_seed) {
  Case& c = chosen_cases_.emplace_back(case_);
  c.signature.choices = std::move(choices);
  c.signature.draws_seed = draws_seed;
  return chosen_.emplace_back(c);
}

Invocation Verification::prepare(Dataset& dataset, int order, std::string run,
                                 CallPlan plan) const {
  // Data on which the op has no value throws here, before the kernel sees it.
  Expectation& expectation = *dataset.standard(order).expectation;
  if (expectation.keeps_tiles()) expectation.for_each_value([](size_t, const Values&) {});
  return {order,
          std::move(run),
          dataset.inputs(order),
          order > 0 && !first.empty() ? first[0].seen.saved : Arrays(),
          std::move(plan),
          dataset.standard(order)};
}

Findings Verification::call(Invocation& invocation) const {
  Progress::report([&] {
    return cat("order ", invocation.order, ", the call", invocation.run.empty() ? "" : " ",
               invocation.run);
  });
  invocation.seen =
      harness.call(invocation.order, invocation.inputs, invocation.saved, invocation.plan);
  return examine(invocation);
}

Findings Verification::call_claimed(Invocation& invocation) const {
  Findings own = call(invocation);
  if (!invocation.seen.done() && !own.failed() && !invocation.is_refused)
    own.gaps.push_back(cat("order ", invocation.order, ", ", invocation.run, ": ",
                           invocation.seen.outcome.message));
  return own;
}

Findings Verification::examine(Invocation& invocation) const {
  Deadline::check();
  const Observation& seen = invocation.seen;
  const Outcome::Status status = seen.outcome.status;
  const std::string& message = seen.outcome.message;
  const std::string order = cat("order ", invocation.order);
  if (status == Outcome::Status::kUnsupported) return {};
  if (status == Outcome::Status::kUnavailable) return {.gaps = {cat(order, ": ", message)}};
  // A trace does not hold the checks that PyTorch's own ops make of their arguments.
  const std::shared_ptr<Origin>& origin = program().op().origin;
  invocation.is_refused = status == Outcome::Status::kError && origin && !invocation.run.empty() &&
                          origin->results(program(), invocation.inputs, false).empty();
  if (invocation.is_refused) return {};
  if (!seen.done()) {
    Findings own{
        .failure = invocation,
        .broke = true,
        .crash = cat(order, invocation.run.empty() ? "" : ", ", invocation.run, ": ", message),
        .crash_output = seen.printed};
    const bool is_python = target.name.kind == ImplementationName::Kind::kFramework;
    if (status == Outcome::Status::kOutOfBounds) {
      own.add("memory", invocation, is_python ? "" : "scratch",
              memory_fault("the kernel " + message));
      own.crash =
          cat(order, invocation.run.empty() ? "" : ", ", invocation.run, ": the kernel ", message);
    }
    return own;
  }
  Comparison comparison;
  if (invocation.standard.expectation)
    comparison = compare_recorded(invocation.standard, seen.outputs);
  invocation.expected = std::move(comparison.expected);
  // A result that underflows everywhere is as blind as one that is zero.
  const auto is_nonzero = [](const Expected& x) {
    const double least = is_float(x.dtype) ? format_of(x.dtype).smallest() / 2 : 0;
    return x.value && !(largest_size(std::identity(), x.value) <= least);
  };
  Findings own{.broke = !seen.faults.empty(),
               .expected_something = invocation.order == 0 && program().op().has_step_dtypes &&
                                     ((invocation.is_tiled() && invocation.expected.empty()) ||
                                      std::ranges::any_of(invocation.expected, is_nonzero))};
  if (!message.empty() && invocation.run.empty()) own.notes.push_back(cat(order, ": ", message));
  if (invocation.order > 0) own.unchecked.insert(seen.unchecked.begin(), seen.unchecked.end());
  for (const MemoryFault& fault : seen.faults)
    own.add("memory", invocation, fault.tensor, memory_fault(fault.text));
  if (const Support& support = harness.support(); seen.faults.empty()) {
    own.add("memory", invocation, "",
            {.status = support.has_guards ? Status::kPassed : Status::kSkipped,
             .message = support.unguarded});
  }
  for (Check& check : comparison.checks) {
    check.worst_ulps = ulps_of(program(), invocation, check.tensor);
    // Only the case's own data has to be telling.
    if (check.status != Status::kInconclusive || invocation.run.empty())
      own.add(check.kind, invocation, check.tensor, check);
  }
  return own;
}

bool Verification::is_ill_posed(const Arrays& inputs, int order) const {
  const Graph& graph = program().graph();
  for (int n = 0; n <= order; ++n) {
    const DerivativeOrder& tensors = program().at_order(n);
    const Precision precision = dataset().precision(tensors.outputs[0]);
    const auto format_at = [&](int id) {
      // Any kernel may store a matrix product, with or without its bias.
      const Node& node = graph[id];
      const auto is_product = [&](int at) { return graph[at].is("contract"); };
      const bool is_stored =
          spec().mode == Mode::kEager || graph.has_step_dtypes || is_product(id) ||
          (node.is_addition() && std::ranges::any_of(node.arguments, is_product));
      const Precision own = (graph.has_step_dtypes ? precision.of_step(node.dtype) : precision)
                                .of_named_step(node.step);
      return is_stored ? own.intermediate : own.compute;
    };
    if (may_overflow(program(), n, inputs, precision, format_at)) return true;
    const std::vector<Values> results = evaluate(graph, tensors.roots(), inputs);
    for (size_t i = 0; i < results.size(); ++i) {
      const double limit = format_of(tensors.outputs[i].dtype).largest;
      const auto is_lost = [=](double x) {
        return std::isnan(x) || (n < order && is_finite(x) && std::abs(x) > limit);
      };
      if (results[i] && count_if(is_lost, results[i]) > 0) return true;
    }
  }
  return false;
}

}  // namespace opcheck
