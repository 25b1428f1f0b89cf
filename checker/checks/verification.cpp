#include "checker/checks/verification.h"

#include "checker/checks/comparison.h"
#include "checker/checks/variations.h"
#include "checker/run/progress.h"
#include "ops/graph/evaluate.h"
#include "ops/support/text.h"

namespace opcheck {

Invocation Verification::prepare(Dataset& dataset, int order, std::string run,
                                 CallPlan plan) const {
  Invocation invocation{.order = order, .run = std::move(run), .plan = std::move(plan)};
  // The first call may have been given more samples.
  if (&dataset == &this->dataset() && order < std::ssize(first)) {
    invocation.expected = first[order].expected;
    invocation.is_streamed = first[order].is_streamed;
  } else if (streams(order)) {
    invocation.is_streamed = true;
  } else {
    // The first call of a small case gives the figures of its budget.
    const bool may_be_rough =
        !failed() && !is_inconclusive() && (order < orders() || is_large(program()));
    invocation.expected = may_be_rough ? dataset.roughly_expected(order) : dataset.expected(order);
  }
  invocation.inputs = dataset.inputs(order);
  if (order > 0 && !first.empty()) invocation.saved = first[0].seen.saved;
  return invocation;
}

Criterion Verification::criterion(const Invocation& invocation, size_t output) const {
  if (invocation.exact) return {.expected = &invocation.expected[output], .elements_only = true};
  return {&invocation.expected[output],
          tolerance_of(spec(), program().level(invocation.order).outputs[output]),
          invocation.coarsen != nullptr};
}

bool Verification::repeats_first(const Invocation& invocation, size_t output) const {
  if (invocation.order >= std::ssize(first)) return false;
  const Invocation& before = first[invocation.order];
  const auto same_inputs = [&] {
    return std::equal(before.inputs.begin(),
                      before.inputs.begin() + std::ssize(program().level(before.order).inputs),
                      invocation.inputs.begin(), std::mem_fn(&Values::is));
  };
  const bool is_same_question =
      before.is_streamed || invocation.is_streamed
          ? same_inputs()
          : invocation.expected[output].value.is(before.expected[output].value);
  return is_same_question && count_if(std::not_equal_to(), invocation.seen.outputs[output],
                                      before.seen.outputs[output]) == 0;
}

bool Verification::make(Invocation& invocation) {
  Progress::report([&] {
    return cat("order ", invocation.order, ", the call", invocation.run.empty() ? "" : " ",
               invocation.run);
  });
  invocation.seen =
      harness.call(invocation.order, invocation.inputs, invocation.saved, invocation.plan);
  return take(invocation);
}

bool Verification::take(Invocation& invocation) {
  const Observation& seen = invocation.seen;
  if (seen.outcome.status == Outcome::Status::kUnsupported) return false;
  if (seen.outcome.status == Outcome::Status::kUnavailable) {
    doubt(cat("order ", invocation.order, ": ", seen.outcome.message));
    return false;
  }
  // A trace does not hold the checks that PyTorch's own ops make of their arguments.
  const std::shared_ptr<Origin>& origin = program().op().origin;
  invocation.is_refused = seen.outcome.status == Outcome::Status::kError && origin &&
                          !invocation.run.empty() &&
                          origin->results(program(), invocation.inputs, false).empty();
  if (invocation.is_refused) return false;
  if (seen.outcome.status == Outcome::Status::kOutOfBounds) {
    const bool is_python = target.name.kind == ImplementationName::Kind::kFramework;
    record("memory", invocation, is_python ? "" : "scratch",
           {.status = Status::kFailed,
            .worst_ratio = kInfinity,
            .message = "the kernel " + seen.outcome.message});
  }
  if (!seen.done()) {
    if (!broke)
      result.reason = cat("order ", invocation.order, invocation.run.empty() ? "" : ", ",
                          invocation.run, ": ", seen.outcome.message);
    if (!broke) result.output = seen.printed;
    if (!failure) failure = invocation;
    broke = true;
    return false;
  }
  if (!seen.outcome.message.empty() && invocation.run.empty())
    result.notes.push_back(cat("order ", invocation.order, ": ", seen.outcome.message));
  if (invocation.order > 0) unchecked.insert(seen.unchecked.begin(), seen.unchecked.end());
  for (const MemoryFault& fault : seen.faults) {
    record("memory", invocation, fault.tensor,
           {.status = Status::kFailed, .worst_ratio = kInfinity, .message = fault.text});
    broke = true;
  }
  if (const Support& support = harness.support(); seen.faults.empty()) {
    record("memory", invocation, "",
           {.status = support.has_guards ? Status::kPassed : Status::kSkipped,
            .message = support.unguarded});
  }
  judge(invocation);
  return true;
}

std::map<size_t, Scores> Verification::scores_of(const Invocation& invocation) const {
  std::map<size_t, Scores> scores;
  for (size_t i = 0; i < invocation.expected.size(); ++i) {
    if (invocation.seen.outputs[i] && !repeats_first(invocation, i))
      scores[i] = score(invocation.seen.outputs[i], criterion(invocation, i));
  }
  return scores;
}

void Verification::judge(Invocation& invocation) {
  if (invocation.is_streamed && passes_streamed(invocation)) return;
  hold(invocation);
  const auto coarsen = [&invocation] {
    for (Expected& each : invocation.expected) {
      if (invocation.coarsen && each.value) invocation.coarsen(each);
    }
  };
  const PrecisionOf precision = precision_of_slots();
  const auto follow_its_choices = [&] {
    // Values without samples were not worked out from these inputs.
    if (invocation.order > 0 || invocation.expected.empty() || invocation.expected[0].samples == 0)
      return;
    invocation.expected = following(program(), invocation.inputs, precision, invocation.expected,
                                    invocation.seen.outputs);
  };
  follow_its_choices();
  coarsen();
  std::map<size_t, Scores> scores = scores_of(invocation);
  const auto sample_anew = [&](int samples) {
    invocation.expected =
        reference(program(), invocation.order, invocation.inputs, precision, samples);
    follow_its_choices();
    coarsen();
    scores = scores_of(invocation);
  };
  const auto is_settled = [](const auto& each) {
    return each.second.passed() && each.second.unbounded == 0 && !each.second.zeros_would_pass;
  };
  if (is_rough_by_choice(invocation.expected) && !std::ranges::all_of(scores, is_settled))
    sample_anew(kTilesRoughly);
  refine(invocation, scores);
  const auto needs_samples = [&](const auto& each) {
    const Expected& expected = invocation.expected[each.first];
    return each.second.in_doubt && expected.samples == limits::kSamples && !expected.is_tiled &&
           !expected.is_rough;
  };
  if (std::ranges::any_of(scores, needs_samples)) sample_anew(limits::kMoreSamples);
  const std::vector<Slot>& slots = program().level(invocation.order).outputs;
  if (invocation.order == 0 && program().op().typed && !expected_something)
    expected_something = !are_all_zero(invocation.expected);
  for (const auto& [i, each] : scores) {
    Check check = compare(invocation.seen.outputs[i], criterion(invocation, i), each);
    if (invocation.exact || invocation.coarsen)
      check.smallest_fault = check.smallest_lone_fault = kNoFigure;
    check.is_rough = invocation.expected[i].is_rough && check.status == Status::kPassed;
    // A share of a rough budget does not compare with the first call's.
    if (check.is_rough && invocation.order < orders() && !first[invocation.order].is_rough())
      check.worst_ratio = 0;
    // Only the case's own data has to be telling.
    if (check.status == Status::kInconclusive && !invocation.run.empty()) continue;
    record("reference", invocation, slots[i].name, std::move(check));
  }
}

void Verification::record(const std::string& kind, const Invocation& invocation,
                          const std::string& tensor, Check check) {
  check.kind = kind;
  check.order = invocation.order;
  check.tensor = tensor;
  check.run = invocation.run;
  if (check.status == Status::kFailed && !failure) {
    failure = invocation;
    result.output = invocation.seen.printed;
  }
  const auto known = std::ranges::find_if(result.checks, [&](const Check& each) {
    return each.kind == kind && each.order == invocation.order && each.tensor == tensor;
  });
  if (known == result.checks.end()) return result.checks.push_back(std::move(check));
  if (known->status == Status::kFailed) return;
  // A drawn result can be lost in its rounding by chance. Zeros fail the case if they fail any
  // draw.
  const auto is_given = [](const auto& source) { return static_cast<bool>(source.second.given); };
  const bool settles = known->status == Status::kInconclusive && known->smallest_fault >= 1 &&
                       check.smallest_fault < 1 &&
                       (program().op().typed || std::ranges::none_of(spec().sources, is_given));
  if (check.status == Status::kFailed || settles) {
    *known = std::move(check);
  } else if (known->status == Status::kPassed && check.worst_ratio > known->worst_ratio) {
    known->worst_ratio = check.worst_ratio;
    known->run = check.run;
    known->is_rough = known->is_rough || check.is_rough;
  }
}

void Verification::doubt(const std::string& reason) {
  has_doubt = true;
  if (result.reason.empty()) result.reason = reason;
}

void Verification::distrust(int order) {
  is_distrusted = true;
  if (!failure || failure->order != order || broke) return;
  failure.reset();
  std::erase_if(result.checks, [](const Check& check) { return check.status == Status::kFailed; });
}

bool Verification::is_ill_posed(const Arrays& inputs, int order) const {
  const Graph& graph = program().graph();
  for (int n = 0; n <= order; ++n) {
    const Level& level = program().level(n);
    const Precision precision = dataset().precision(level.outputs[0]);
    const auto format_at = [&](int id) {
      // Any kernel may store a matrix product, with or without its bias.
      const Node& node = graph[id];
      const auto is_product = [&](int at) { return graph[at].is("contract"); };
      const bool is_stored =
          spec().mode == Mode::kEager || graph.typed || is_product(id) ||
          (node.is_addition() && std::ranges::any_of(node.arguments, is_product));
      const Precision own =
          (graph.typed ? precision.of_step(node.dtype) : precision).of_named_step(node.step);
      return is_stored ? own.intermediate : own.compute;
    };
    if (may_overflow(program(), n, inputs, precision, format_at)) return true;
    const std::vector<Values> results = evaluate(graph, level.roots(), inputs);
    for (size_t i = 0; i < results.size(); ++i) {
      const double limit = format_of(level.outputs[i].dtype).largest;
      const auto is_lost = [=](double x) {
        return std::isnan(x) || (n < order && is_finite(x) && std::abs(x) > limit);
      };
      if (results[i] && count_if(is_lost, results[i]) > 0) return true;
    }
  }
  return false;
}

bool Verification::is_inconclusive() const {
  return has_doubt || std::ranges::count(result.checks, Status::kInconclusive, &Check::status) > 0;
}

}  // namespace opcheck
