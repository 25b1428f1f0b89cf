// Calls on values that reach into the tails of activations, where kernels switch to other formulas.
#include "checker/checks/quotient.h"
#include "checker/checks/traced.h"
#include "checker/checks/variations.h"
#include "ops/graph/evaluate.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

struct Activation {
  std::string_view function;
  int argument = -1;
  bool is_smooth = false;  // a kernel may hold an exponential of its argument
  double reach = 0;        // the largest size of its argument, on the case's own data
  bool is_reached = false;
};

double reach_of(const Values& x) {
  return largest_size([](double v) { return is_finite(v) ? v : 0; }, x);
}

// The functions that level off, take off or have a threshold, but not those of a softmax.
std::vector<Activation> activations_of(const Program& program) {
  constexpr std::array kSmooth{"sigmoid", "tanh", "erf",  "erfc",     "exp",    "exp2",
                               "expm1",   "sinh", "cosh", "softplus", "arctan", "arcsinh"};
  const Graph& graph = program.graph();
  std::vector<bool> is_shifted(graph.size());
  std::vector<bool> varies(graph.size());
  std::vector<Activation> found;
  for (const int id : graph.needed_by(program.level(0).roots())) {
    const Node& node = graph[id];
    const bool follows =
        std::ranges::any_of(node.arguments, [&](int each) { return is_shifted[each]; });
    is_shifted[id] =
        node.is(Family::kExtremum) || (follows && !node.is(Family::kSum) && !node.is("exp"));
    varies[id] = !node.on_grid &&
                 (node.is("input") ||
                  std::ranges::any_of(node.arguments, [&](int each) { return varies[each]; }));
    const bool is_smooth = contains(kSmooth, node.primitive->name);
    const bool has_threshold = node.is("maximum") || node.is("less") || node.is("less_equal");
    if (follows || !(is_smooth || has_threshold)) continue;
    for (const int argument : std::span(node.arguments).first(is_smooth ? 1 : 2)) {
      if (!varies[argument]) continue;
      found.push_back({node.primitive->name, argument, is_smooth});
      break;
    }
  }
  return found;
}

// Scales one input at a time, until the activations have been reached.
class TailSearch {
 public:
  TailSearch(const Verification& verification, const Arrays& own, double reach)
      : verification_(verification),
        program_(verification.program()),
        own_(own),
        activations_(activations_of(program_)),
        // A kernel in f16 may hold the exponential.
        limit_(std::min(reach, std::log(format_of(verification.spec().signature.dtype).largest))) {}

  TailData run() {
    std::vector<Activation*> all;
    all.reserve(activations_.size());
    for (Activation& each : activations_) all.push_back(&each);
    const std::vector<double> reaches = reaches_on(all, own_);
    for (size_t k = 0; k < all.size(); ++k) {
      all[k]->reach = reaches[k];
      all[k]->is_reached = !(reaches[k] > 0 && reaches[k] < limit_ / kLeastFactor);
    }
    TailData data;
    for (size_t i = 0; i < own_.size() && std::ssize(data.cases) < limits::kMostTailInputs; ++i) {
      if (const std::optional<Arrays> inputs = is_scalable(i) ? scaled(i) : std::nullopt)
        data.cases.push_back(
            std::make_unique<Tails>(case_on(*inputs), program_, verification_.target.device));
    }
    data.unreached = std::ranges::count_if(
        activations_, [](const Activation& x) { return x.is_smooth && !x.is_reached; });
    return data;
  }

 private:
  static constexpr double kLeastFactor = 1.5;

  // A stated fill is the range that its author wants, and whole numbers are no measurements.
  bool is_scalable(size_t input) const {
    const std::vector<Slot>& slots = program_.level(0).inputs;
    if (input >= slots.size() || !slots[input].present() || !is_float(slots[input].dtype))
      return false;
    const Source& source = verification_.spec().sources.at(slots[input].name);
    return !source.fill && !source.is_kept && source.likeness.form != Likeness::Form::kCount &&
           !(source.given && program_.op().validate);
  }

  std::vector<double> reaches_on(const std::vector<Activation*>& some, const Arrays& inputs) const {
    std::vector<int> roots;
    roots.reserve(some.size());
    for (const Activation* each : some) roots.push_back(each->argument);
    std::vector<double> reaches(some.size());
    for_each_tile(program_.graph(), roots, inputs, [&](size_t k, const Values& x) {
      reaches[k] = std::max(reaches[k], reach_of(x));
    });
    return reaches;
  }

  // The layers of a deep model run the same code, so there one activation of each kind will do.
  bool is_wanted(const Activation& activation) const {
    const auto stands_for_it = [&](const Activation& each) {
      return each.function == activation.function && each.is_reached;
    };
    const auto alike = std::ranges::count(activations_, activation.function, &Activation::function);
    return !activation.is_reached &&
           (alike <= limits::kMostTailInputs || std::ranges::none_of(activations_, stands_for_it));
  }

  // Those that this input has an effect on, and that must not go past the limit.
  std::vector<Activation*> affected_by(size_t input) {
    const Graph& graph = program_.graph();
    std::vector<bool> depends(graph.size());
    depends[program_.level(0).inputs[input].node] = true;
    for (const int id : graph.needed_by(program_.level(0).roots())) {
      for (const int argument : graph[id].arguments) depends[id] = depends[id] || depends[argument];
    }
    std::vector<Activation*> affected;
    for (Activation& each : activations_) {
      if (depends[each.argument] && (each.is_smooth || is_wanted(each))) affected.push_back(&each);
    }
    const auto is_smooth_one = [&](const Activation* x) { return x->is_smooth && is_wanted(*x); };
    if (std::ranges::any_of(affected, is_smooth_one))
      std::erase_if(affected, [](const Activation* x) { return !x->is_smooth; });
    return affected;
  }

  // The inputs with this one scaled, if that takes an activation further.
  std::optional<Arrays> scaled(size_t input) {
    const std::vector<Activation*> affected = affected_by(input);
    double reach = 0;
    for (const Activation* each : affected)
      reach = is_wanted(*each) ? std::max(reach, each->reach) : reach;
    if (reach == 0) return std::nullopt;
    Arrays inputs = own_;
    double first = std::min(limit_ / reach, limits::kMostTailFactor);
    // A threshold may be a quantiser's. A power of two keeps the data on its grid, and its ties.
    if (std::ranges::none_of(affected, &Activation::is_smooth))
      first = std::exp2(std::ceil(std::log2(first)));
    for (int tries = 0; first * std::pow(0.75, tries) > kLeastFactor; ++tries) {
      const double factor = first * std::pow(0.75, tries);
      inputs[input] = verification_.dataset().fitted(
          program_.level(0).inputs[input],
          map([factor](double x) { return factor * x; }, own_[input]));
      const std::vector<double> further = reaches_on(affected, inputs);
      double longest = 0;
      bool goes_too_far = false;
      for (size_t k = 0; k < affected.size(); ++k) {
        goes_too_far = goes_too_far || (affected[k]->is_smooth &&
                                        further[k] > std::max(limit_, 1.25 * affected[k]->reach));
        if (is_wanted(*affected[k]) && further[k] >= 1.25 * affected[k]->reach)
          longest = std::max(longest, further[k]);
      }
      if (longest == 0) break;  // A norm lies between.
      if (goes_too_far) continue;
      for (size_t k = 0; k < affected.size(); ++k) {
        if (further[k] >= std::max(longest / 2, 1.25 * affected[k]->reach))
          affected[k]->is_reached = true;
      }
      return inputs;
    }
    return std::nullopt;
  }

  Case case_on(const Arrays& inputs) const {
    Case c = verification_.spec();
    const std::vector<Slot>& slots = program_.level(0).inputs;
    for (size_t k = 0; k < slots.size(); ++k) {
      if (slots[k].present()) c.sources[slots[k].name].given = inputs[k];
    }
    c.expect.clear();
    return c;
  }

  const Verification& verification_;
  const Program& program_;
  const Arrays& own_;
  std::vector<Activation> activations_;
  double limit_;
};

// Right kernels differ in how well they keep a tiny result, so there errors count against the
// tensor's typical element. They also differ in how they form a large argument, such as by a
// difference of two running sums, and an exponential turns that into a relative error.
void count_against_typical(Expected& expected) {
  constexpr double kArgumentUnits = 128;
  if (!is_float(expected.dtype) || expected.value.size() == 0) return;
  const Values sizes = map([](double v) { return is_finite(v) ? std::abs(v) : 0; }, expected.value);
  const Values finite = map([](double v) { return is_finite(v); }, expected.value);
  const double typical = std::min(
      1.0, product_norm(expected.value, finite) / std::sqrt(static_cast<double>(finite.size())));
  const double least = format_of(expected.dtype).unit() * typical;
  const double share = kArgumentUnits * (expected.dtype == DType::kF64 ? kF64 : kF32).unit();
  const auto widened = [=](double s, double size) {
    return quadrature(quadrature(s, least), share * std::max(size, typical));
  };
  expected.spread = map(widened, expected.spread, sizes);
}

void call_in_tails(Verification& verification, Dataset& dataset, int orders) {
  const std::vector<Check> before = verification.result.checks;
  std::vector<Values> saved;
  for (int order = 0; order < orders && !verification.failed(); ++order) {
    Invocation invocation = verification.prepare(dataset, order, "in the activation's tails");
    invocation.saved = saved;
    invocation.coarsen = count_against_typical;
    const Invocation unjudged = invocation;
    if (!verification.make(invocation)) return;
    if (order == 0) {
      saved = invocation.seen.saved;
      run_grad_modes(verification, unjudged);
    }
    if (verification.failed() && !verification.broke &&
        verification.is_ill_posed(invocation.inputs, order)) {
      verification.failure.reset();
      verification.result.checks = before;
      return;
    }
  }
}

// The same where the reference reads its data in Python, and so has to be traced on it.
void call_on_a_new_trace(Verification& verification, const Arrays& inputs) {
  Case c;
  try {
    c = traced_on(verification.spec(), verification.program(), inputs);
  } catch (const Error& refusal) {
    throw UnfitData(refusal.what());
  }
  Problem problem(c);
  if (!distrust_of_trace(problem, verification.target.device, inputs).empty())
    throw UnfitData("the trace does not hold");
  Verification inner(problem, verification.target, verification.harness, verification.result);
  inner.harness.open(c, problem.program(), inner.target);
  call_in_tails(inner, inner.dataset(), verification.orders());
  verification.harness.open(verification.spec(), verification.program(), verification.target);
  if (!inner.failure) return;
  verification.broke = inner.broke;
  verification.failure = inner.failure;
  verification.failure->causes.emplace();  // They would be sought in the other graph.
}

// False if the op has no value on this data.
bool calls_go_through(Verification& verification, TailData& data) try {
  for (; !data.cases.empty() && !verification.failed(); data.cases.erase(data.cases.begin())) {
    Dataset& dataset = data.cases[0]->dataset;
    if (verification.is_pinned()) {
      call_on_a_new_trace(verification, dataset.inputs(0));
    } else {
      call_in_tails(verification, dataset, verification.orders());
    }
  }
  return true;
} catch (const UnfitData&) {
  return false;
}

}  // namespace

TailData& data_in_tails(Verification& verification, const Arrays& inputs) {
  if (!verification.tails) {
    verification.tails = verification.spec().tolerance.empty()
                             ? TailSearch(verification, inputs, limits::kTailReach).run()
                             : TailData();
  }
  return *verification.tails;
}

void run_tails(Verification& verification) {
  if (verification.failed()) return;
  const Arrays& inputs = verification.first[0].inputs;
  TailData data = std::exchange(data_in_tails(verification, inputs), {});
  // A reference may refuse values past some size. Then smaller ones are tried.
  for (int attempt = 1; !calls_go_through(verification, data); ++attempt) {
    verification.harness.open(verification.spec(), verification.program(), verification.target);
    data = TailSearch(verification, inputs, limits::kTailReach * std::pow(0.6, attempt)).run();
    if (!data.cases.empty()) continue;
    verification.result.notes.emplace_back(
        "the op has no value in its activations' tails, so they were not tried");
    return;
  }
  if (data.unreached > 0) {
    verification.result.notes.push_back(
        cat("no call reached the tails of ", counted(data.unreached, "activation")));
  }
}

}  // namespace opcheck
