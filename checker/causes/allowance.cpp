#include "checker/causes/allowance.h"

#include <bit>

#include "ops/graph/evaluate.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

void widen(Allowances& allowed, const Allowances& more) {
  const auto take = [&](auto key) {
    if (more.*key) allowed.*key = more.*key;
  };
  for (const auto key : {&Allowances::accumulate, &Allowances::multiply, &Allowances::intermediate})
    take(key);
  for (const auto key : {&Allowances::flush, &Allowances::fast_functions, &Allowances::logsumexp})
    take(key);
  take(&Allowances::absolute_sigmoids);
  take(&Allowances::rounding);
  take(&Allowances::promote_every);
}

Precision precision_with(const Symptom& symptom, const Remedy& remedy) {
  const Verification& verification = symptom.verification;
  const Case& own = verification.spec();
  Case c{.signature = own.signature,
         .precision = own.precision,
         .step_precision = own.step_precision,
         .mode = own.mode};
  const std::string& name = symptom.slot().name;
  widen(remedy.step.empty() ? c.precision[c.precision.contains(name) ? name : ""]
                            : c.step_precision[remedy.step],
        remedy.precision);
  return precision_of(c, verification.program(), symptom.slot(), verification.target.device);
}

bool is_affected(const Node& node, const Allowances& allowed) {
  const bool is_function = node.rounds() && node.primitive->degree == Degree::kCurved;
  return (allowed.accumulate && node.is(Family::kSum) && !node.discrete) ||
         (allowed.multiply && node.primitive->rounds_operands && !node.discrete) ||
         (allowed.intermediate && node.rounds()) || (allowed.fast_functions && is_function);
}

}  // namespace

Coverage& Coverage::operator+=(const Coverage& other) {
  passes = passes && other.passes;
  count += other.count;
  sizes += other.sizes;
  squares += other.squares;
  log_rms_errors += other.log_rms_errors;
  return *this;
}

Coverage coverage_of(const Symptom& symptom, const Remedy& remedy) {
  const Invocation& call = symptom.invocation;
  const Precision precision = precision_with(symptom, remedy);
  Expectation expectation(
      symptom.program(), call.order, call.inputs,
      [&](const Slot&) -> const Precision& { return precision; }, false);
  Coverage coverage;
  for (const Effort effort : {Effort::kSampled, Effort::kThorough}) {
    Expected wider = expectation.whole(effort)[symptom.output];
    if (call.standard.widen) call.standard.widen(symptom.output, wider);
    const Scores scores =
        score(symptom.got(), {.expected = &wider, .elements_only = call.standard.elements_only});
    coverage = {.passes = scores.passed()};
    for_each(
        [&](double g, double v, double s) {
          const double z = (g - v) / s;
          // A masked element is exact whatever is allowed.
          if (!is_finite(z) || !is_finite(s) || (g == 0 && v == 0)) return;
          coverage += {true, 1, std::abs(z), z * z, std::log(s)};
        },
        symptom.got(), wider.value, wider.rms_error);
    // More samples are dear, and worth it only if a few elements spoil a good fit.
    constexpr double kSettled = 4;
    const bool is_poor =
        coverage.count >= limits::kEnoughElements && coverage.root_mean_square() > 1;
    if (scores.passed() || is_poor || scores.worst() > kSettled) break;
  }
  return coverage;
}

std::string step_of(const Symptom& symptom, int id) {
  constexpr std::array kKeys{"accumulate", "multiply",  "intermediate", "rounding",
                             "flush",      "functions", "logsumexp",    "promote_every"};
  const Program& program = symptom.program();
  // The steps of an imported reference have names that its author never saw.
  if (symptom.graph()[id].step < 0 || program.op().origin) return "";
  const std::string& name = symptom.graph().step_names()[symptom.graph()[id].step];
  // As a key of `precision`, these mean something else.
  bool is_taken = contains(kKeys, name);
  for (int order = 0; order < symptom.verification.orders(); ++order)
    is_taken =
        is_taken || std::ranges::count(program.at_order(order).outputs, name, &Slot::name) > 0;
  return is_taken ? "" : name;
}

std::vector<std::string> steps_for(const Symptom& symptom, const Allowances& allowed) {
  constexpr size_t kMostSteps = 12;
  std::vector<std::string> steps;
  for (const int id : symptom.nodes()) {
    const std::string name = is_affected(symptom.graph()[id], allowed) ? step_of(symptom, id) : "";
    if (!name.empty() && !contains(steps, name)) steps.push_back(name);
  }
  // Each costs a reference, and one of many would be picked by chance.
  return steps.size() > kMostSteps ? std::vector<std::string>{} : steps;
}

bool is_deep(const Symptom& symptom, const Allowances& allowed) {
  // One attention has this many products and functions, and one MLP fewer.
  constexpr int64_t kMostProducts = 3;
  constexpr int64_t kMostFunctions = 3;
  const Graph& graph = symptom.graph();
  const std::vector<int> nodes = graph.needed_by(symptom.program().at_order(0).roots());
  const auto multiplies = [&](int id) { return graph[id].primitive->rounds_operands; };
  const auto is_function = [&](int id) { return is_affected(graph[id], {.fast_functions = true}); };
  return std::ranges::count_if(nodes, multiplies) > kMostProducts ||
         (allowed.fast_functions && std::ranges::count_if(nodes, is_function) > kMostFunctions);
}

Override model_of(const Symptom& symptom, const Remedy& remedy) {
  // Adding term by term costs this many evaluations, all told.
  constexpr double kTermByTerm = 200;
  const int64_t block =
      symptom.affordable() > kTermByTerm ? 1 : std::max<int64_t>(1, longest_sum(symptom) / 16);
  return [&graph = symptom.graph(), allowed = remedy.precision, step = remedy.step, block](
             int id, Arrays x) {
    const Node& node = graph[id];
    const bool is_inside =
        step.empty() || (node.step >= 0 && graph.step_names()[node.step] == step);
    if (!is_inside || !is_affected(node, allowed)) return Values();
    if (allowed.multiply && node.primitive->rounds_operands) {
      for (Values& each : x) each = rounded(each, *allowed.multiply);
    }
    Values y =
        allowed.accumulate ? narrow_sum(node, x, *allowed.accumulate, block, true) : Values();
    if (!y) y = value_of(node, x);
    return allowed.intermediate && node.rounds() ? rounded(y, *allowed.intermediate) : y;
  };
}

Values narrow_sum(const Node& node, const Arrays& x, const Format& format, int64_t block,
                  bool running) {
  if (node.discrete || !node.adds_along_axes()) return {};

  const Axes summed = node.summed_axes() & long_axes(x[0].shape());
  if (summed == 0) return {};
  const int64_t axis = std::bit_width(summed) - 1;
  const int64_t length = x[0].shape()[axis];
  Values total = Values::constant(node.shape, 0);
  for (int64_t start = 0; start < length; start += block) {
    std::vector<Values> part = x;
    Slice slice{axis, start, 1, std::min(block, length - start)};
    part[0] = x[0].sliced(slice);
    if (node.is("contract")) {
      slice.axis = std::countr_zero(node.contraction().opposite(axis_bit(axis)));
      part[1] = x[1].sliced(slice);
    }
    total =
        map([=](double t,
                double p) { return running ? round_to(format, t + p) : t + round_to(format, p); },
            total, value_of(node, part));
  }
  return total;
}

int64_t longest_sum(const Symptom& symptom) {
  int64_t longest = 0;
  for (const int id : symptom.nodes()) {
    const Node& node = symptom.graph()[id];
    if (node.discrete || !node.is(Family::kSum)) continue;
    if (!node.adds_along_axes()) {
      longest =
          std::max(longest, node.is("convolve")
                                ? node.terms
                                : symptom.graph()[node.arguments.back()].shape[node.slice().axis]);
      continue;
    }
    longest =
        std::max(longest, extent(symptom.graph()[node.arguments[0]].shape, node.summed_axes()));
  }
  return longest;
}

std::vector<Format> formats_below(const Format& format) {
  std::vector<Format> formats{kF32, kF16, kBF16};
  std::erase_if(formats,
                [&](const Format& each) { return each.fraction_bits >= format.fraction_bits; });
  return formats;
}

}  // namespace opcheck
