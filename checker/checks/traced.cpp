#include "checker/checks/traced.h"

#include "checker/checks/comparison.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

std::string broken_assumption(const Program& program, const Arrays& inputs,
                              const Precision& precision) {
  std::vector<int> roots;
  for (const int id : program.graph().assumptions)
    roots.push_back(behind_whole_views(program.graph(), id));
  bool is_false = false;
  bool may_tip = false;
  const auto has_zero = [](const Values& x) {
    return x && count_if([](double v) { return v == 0; }, x) > 0;
  };
  Products products;
  Sampler(program, 0, roots, inputs, precision, products)
      .run(limits::kSamples, [&](int id, const Arrays&, std::span<const Run>, const Sampled& y) {
        if (!contains(roots, id)) return;
        is_false = is_false || has_zero(y.exact);
        may_tip = may_tip || std::ranges::any_of(y.runs, has_zero);
      });
  if (!is_false && !may_tip) return "";
  return program.op().origin || !is_false
             ? "the reference's control flow hangs on a decision that rounding could tip. Pass "
               "what "
               "it decides in as an input, or choose other data"
             : "the definition assumes other data than this. Trace it again";
}

// How the function's own results differ from the expected ones; empty if they do not.
std::string difference(const Program& program, const Arrays& own,
                       const std::vector<Expected>& expected, bool& in_doubt) {
  const std::vector<Slot>& slots = program.level(0).outputs;
  if (!std::ranges::equal(own, slots, {}, &Values::shape, &Slot::shape))
    return "it gives other shapes";
  for (size_t i = 0; i < slots.size(); ++i) {
    const Scores scores = score(own[i], {&expected[i]});
    if (scores.passed()) continue;
    in_doubt = in_doubt || scores.in_doubt;
    return cat(slots[i].name, ": ", compare(own[i], {&expected[i]}, scores).message);
  }
  return "";
}

}  // namespace

std::string distrust_of_trace(Problem& problem, Device device, const Arrays& inputs,
                              const std::vector<Expected>* expected) {
  const Program& program = problem.program();
  const auto precision = [&](const Slot& slot) { return problem.dataset(device).precision(slot); };
  if (!program.graph().assumptions.empty()) {
    const std::string broken =
        broken_assumption(program, inputs, precision(program.level(0).outputs[0]));
    if (!broken.empty()) return broken;
  }
  if (!program.op().origin) return "";
  // In fp64 a function may not run, or may mean something else, as where it reads finfo(dtype).eps.
  std::vector<Expected> ours =
      expected != nullptr ? *expected : reference(program, 0, inputs, precision);
  std::string found = "it raises an exception";
  for (const bool widened : {true, false}) {
    const Arrays own = program.op().origin->results(program, inputs, widened);
    if (own.empty()) continue;
    bool in_doubt = false;
    found = difference(program, own, ours, in_doubt);
    if (!found.empty() && std::ranges::any_of(ours, &Expected::is_rough)) {
      ours = reference(program, 0, inputs, precision);
      found = difference(program, own, ours, in_doubt);
    }
    if (in_doubt && ours[0].samples < limits::kMoreSamples && !ours[0].is_tiled) {
      ours = reference(program, 0, inputs, precision, limits::kMoreSamples);
      found = difference(program, own, ours, in_doubt);
    }
    if (found.empty()) return "";
  }
  return cat("what was imported differs from the reference itself (", found,
             "), so there is no verdict. If the reference gives the same results each time, please "
             "report this");
}

bool meets_assumptions(const Verification& verification, const Arrays& inputs) {
  if (!verification.is_pinned()) return true;
  const Program& program = verification.program();
  // That is what is left of a float that the reference read, whose value is now in the text.
  const auto is_unstated = [&](int id) { return program.graph().constant_at(id).has_value(); };
  return std::ranges::none_of(program.graph().assumptions, is_unstated) &&
         broken_assumption(program, inputs,
                           verification.dataset().precision(program.level(0).outputs[0]))
             .empty();
}

Case traced_on(const Case& c, const Program& program, const Arrays& inputs) {
  Case pinned = c;
  auto input = pinned.signature.inputs.begin();
  const std::vector<Slot>& slots = program.level(0).inputs;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i].present()) (input++)->example = pinned.sources[slots[i].name].given = inputs[i];
  }
  pinned.signature.op = Program(pinned.signature).signature().op;
  return pinned;
}

std::optional<Case> with_result_dtypes(const Verification& verification) {
  const Program& program = verification.program();
  const std::vector<Slot>& slots = program.level(0).outputs;
  if (!program.graph().typed || !verification.first.empty() || !verification.failure ||
      verification.failure->seen.result_dtypes.size() != slots.size())
    return std::nullopt;
  Case c = verification.spec();
  const bool has_narrow_result = std::ranges::any_of(slots, [&](const Slot& slot) {
    return program.graph()[slot.node].dtype == c.signature.dtype && slot.in_place < 0;
  });
  for (size_t i = 0; i < slots.size(); ++i) {
    const std::optional<DType> given = parse_dtype(verification.failure->seen.result_dtypes[i]);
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
