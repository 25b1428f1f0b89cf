#include "checker/data/tail_values.h"

#include "ops/graph/evaluate.h"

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
  const Graph& graph = program.graph();
  std::vector<bool> is_shifted(graph.size());
  std::vector<bool> varies(graph.size());
  std::vector<Activation> found;
  for (const int id : graph.needed_by(program.at_order(0).roots())) {
    const Node& node = graph[id];
    const bool follows =
        std::ranges::any_of(node.arguments, [&](int each) { return is_shifted[each]; });
    is_shifted[id] = node.is(Family::kExtremum) || (follows && !node.mixes() && !node.is("exp"));
    varies[id] = !node.on_grid &&
                 (node.is("input") ||
                  std::ranges::any_of(node.arguments, [&](int each) { return varies[each]; }));
    const bool is_smooth = node.primitive->has_tails;
    const bool has_threshold = node.is_any({"maximum", "less", "less_equal"});
    if (follows || !(is_smooth || has_threshold)) continue;
    for (const int argument : std::span(node.arguments).first(is_smooth ? 1 : 2)) {
      if (!varies[argument]) continue;
      found.push_back({node.primitive->name.text(), argument, is_smooth});
      break;
    }
  }
  return found;
}

// Scales one input at a time, until the activations have been reached.
class TailSearch {
 public:
  TailSearch(const Case& c, const Program& program, Dataset& dataset, double reach)
      : case_(c),
        program_(program),
        dataset_(dataset),
        own_(dataset.inputs(0)),
        activations_(activations_of(program_)),
        // A kernel in f16 may hold the exponential.
        limit_(std::min(reach, std::log(format_of(c.signature.dtype).largest))) {}

  TailValues run() {
    std::vector<Activation*> all;
    all.reserve(activations_.size());
    for (Activation& each : activations_) all.push_back(&each);
    const std::vector<double> reaches = reaches_on(all, own_);
    for (size_t k = 0; k < all.size(); ++k) {
      all[k]->reach = reaches[k];
      all[k]->is_reached = !(reaches[k] > 0 && reaches[k] < limit_ / limits::kLeastTailFactor);
    }
    TailValues data;
    for (size_t i = 0; i < own_.size() && std::ssize(data.cases) < limits::kMostTailInputs; ++i) {
      if (const std::optional<Arrays> inputs = is_scalable(i) ? scaled(i) : std::nullopt)
        data.cases.push_back(case_on(*inputs));
    }
    data.unreached = std::ranges::count_if(
        activations_, [](const Activation& x) { return x.is_smooth && !x.is_reached; });
    return data;
  }

 private:
  // A stated fill is the range that its author wants, and whole numbers are no measurements.
  bool is_scalable(size_t input) const {
    const std::vector<Slot>& slots = program_.at_order(0).inputs;
    if (input >= slots.size() || !slots[input].present() || !is_float(slots[input].dtype))
      return false;
    const Source& source = case_.sources.at(slots[input].name);
    return !source.fill && !source.is_kept && source.likeness.form != Likeness::Form::kCount &&
           !(source.given && program_.op().validate);
  }

  std::vector<double> reaches_on(const std::vector<Activation*>& some, const Arrays& inputs) const {
    const std::vector<int> roots =
        collect(some, [](const Activation* each) { return each->argument; });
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
    depends[program_.at_order(0).inputs[input].node] = true;
    for (const int id : graph.needed_by(program_.at_order(0).roots())) {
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
    for (int tries = 0; first * std::pow(limits::kTailBackOff, tries) > limits::kLeastTailFactor;
         ++tries) {
      const double factor = first * std::pow(limits::kTailBackOff, tries);
      inputs[input] = dataset_.fitted(program_.at_order(0).inputs[input],
                                      map([factor](double x) { return factor * x; }, own_[input]));
      const std::vector<double> further = reaches_on(affected, inputs);
      double longest = 0;
      bool goes_too_far = false;
      for (size_t k = 0; k < affected.size(); ++k) {
        goes_too_far =
            goes_too_far || (affected[k]->is_smooth &&
                             further[k] > std::max(limit_, limits::kTailGain * affected[k]->reach));
        if (is_wanted(*affected[k]) && further[k] >= limits::kTailGain * affected[k]->reach)
          longest = std::max(longest, further[k]);
      }
      if (longest == 0) break;  // A norm lies between.
      if (goes_too_far) continue;
      for (size_t k = 0; k < affected.size(); ++k) {
        if (further[k] >= std::max(longest / 2, limits::kTailGain * affected[k]->reach))
          affected[k]->is_reached = true;
      }
      return inputs;
    }
    return std::nullopt;
  }

  Case case_on(const Arrays& inputs) const {
    Case c = case_;
    const std::vector<Slot>& slots = program_.at_order(0).inputs;
    for (size_t k = 0; k < slots.size(); ++k) {
      if (slots[k].present()) c.sources[slots[k].name].given = inputs[k];
    }
    c.expect.clear();
    return c;
  }

  const Case& case_;
  const Program& program_;
  const Dataset& dataset_;
  Arrays own_;
  std::vector<Activation> activations_;
  double limit_;
};

}  // namespace

TailValues tail_values(const Case& c, const Program& program, Dataset& dataset, double reach) {
  return TailSearch(c, program, dataset, reach).run();
}

}  // namespace opcheck
