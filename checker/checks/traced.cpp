#include "checker/checks/traced.h"

#include "checker/checks/recorded.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

std::string broken_assumption(const Program& program, const Arrays& inputs,
                              const Precision& precision) {
  const std::vector<int> roots = collect(
      program.graph().assumptions, [&](int id) { return behind_whole_views(program.graph(), id); });
  bool is_false = false;
  bool may_flip = false;
  const auto has_zero = [](const Values& x) {
    return x && count_if([](double v) { return v == 0; }, x) > 0;
  };
  const Tiles whole = as_one_tile(program.graph(), roots);
  Sampler(program, 0, whole, roots, inputs, precision, Effort::kSampled)
      .run([&](int id, const Arrays&, std::span<const Run>, const Sampled& y) {
        if (!contains(roots, id)) return;
        is_false = is_false || has_zero(y.exact);
        may_flip = may_flip || std::ranges::any_of(y.runs, has_zero);
      });
  if (!is_false && !may_flip) return "";
  return program.op().origin || !is_false
             ? "the reference's control flow depends on a comparison that rounding could flip. "
               "Pass its result in as an input, or choose other data"
             : "the definition was traced on data that takes different branches. Trace it again";
}

// How the function's own results differ from the expected ones; empty if they do not.
std::string difference(const Standard& standard, const Arrays& own) {
  if (!std::ranges::equal(own, standard.expectation->slots(), {}, &Values::shape, &Slot::shape))
    return "it gives other shapes";
  const std::vector<Check> checks = compare_recorded(standard, own).checks;
  const auto failed = std::ranges::find(checks, Status::kFailed, &Check::status);
  return failed != checks.end() ? cat(failed->tensor, ": ", failed->message) : "";
}

}  // namespace

Standard for_the_reference(const Verification& verification, Standard standard,
                           const Arrays& inputs) {
  if (Problem* witness = verification.problem.witness)
    standard = witness->dataset(verification.target.device)
                   .standard_for(standard.expectation->order(), inputs);
  standard.tolerances.clear();
  return standard;
}

Findings check_trace(const Verification& verification, const Arrays& inputs, Standard standard) {
  const Program& program = verification.program();
  const std::string broken =
      !verification.assumes_data()
          ? ""
          : broken_assumption(program, inputs,
                              verification.dataset().precision(program.at_order(0).outputs[0]));
  if (!broken.empty()) return {.no_verdict = {{.reason = broken}}};
  if (!program.op().origin) return {};
  standard = for_the_reference(verification, std::move(standard), inputs);
  std::string found = "it raises an exception";
  // In fp64 a function may not run, or may mean something else, as where it reads finfo(dtype).eps.
  for (const bool widened : {true, false}) {
    const Arrays own = program.op().origin->results(program, inputs, widened);
    if (!own.empty()) found = difference(standard, own);
    if (found.empty()) return {};
  }
  return {
      .no_verdict = {{.reason = cat("opcheck's trace of the reference gives different results from "
                                    "the reference itself (",
                                    found,
                                    "), so there is no verdict. If the reference gives the same "
                                    "results each time, please "
                                    "report this")}}};
}

bool meets_assumptions(const Verification& verification, const Arrays& inputs) {
  if (!verification.assumes_data()) return true;
  const Program& program = verification.program();
  // That is what is left of a float that the reference read, whose value is now in the text.
  const auto is_unstated = [&](int id) { return program.graph().constant_at(id).has_value(); };
  return std::ranges::none_of(program.graph().assumptions, is_unstated) &&
         broken_assumption(program, inputs,
                           verification.dataset().precision(program.at_order(0).outputs[0]))
             .empty();
}

Case traced_on(const Case& c, const Program& program, const Arrays& inputs) {
  Case traced = c;
  auto input = traced.signature.inputs.begin();
  const std::vector<Slot>& slots = program.at_order(0).inputs;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i].present()) (input++)->example = traced.sources[slots[i].name].given = inputs[i];
  }
  traced.signature.op = Program(traced.signature).signature().op;
  return traced;
}

std::optional<Case> with_result_dtypes(const Verification& verification) {
  const Program& program = verification.program();
  const std::vector<Slot>& slots = program.at_order(0).outputs;
  if (!program.graph().has_step_dtypes || !verification.first.empty() ||
      !verification.found.failure ||
      verification.found.failure->seen.result_dtypes.size() != slots.size())
    return std::nullopt;
  Case c = verification.spec();
  const bool has_narrow_result = std::ranges::any_of(slots, [&](const Slot& slot) {
    return program.graph()[slot.node].dtype == c.signature.dtype && slot.in_place < 0;
  });
  for (size_t i = 0; i < slots.size(); ++i) {
    const std::optional<DType> given =
        parse_real_dtype(verification.found.failure->seen.result_dtypes[i]);
    const bool is_kept_wide =
        has_narrow_result && byte_size(slots[i].dtype) > byte_size(c.signature.dtype);
    const bool is_admitted = (given == c.signature.dtype && !is_kept_wide) ||
                             given == program.graph()[slots[i].node].dtype;
    if (given && is_admitted && given != slots[i].dtype && is_float(slots[i].dtype) &&
        !c.signature.out_dtype && slots[i].in_place < 0)
      c.signature.dtypes.try_emplace(slots[i].name, *given);
  }
  return c.signature.dtypes.size() > verification.spec().signature.dtypes.size() ? std::optional(c)
                                                                                 : std::nullopt;
}

}  // namespace opcheck
