// The reference with one of its steps changed, as a port of a model may have it.
#include <numbers>

#include "checker/causes/hypothesis.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

Values with_constant(const Symptom& symptom, const Inputs& inputs, int constant, double value) {
  return evaluate_with(symptom, inputs, [&](int id, const Arrays&) {
    return id == constant ? Values::constant({}, value) : Values();
  });
}

// The number for which `predict` fits best, by Gauss-Newton steps from `given` that keep its sign.
// NaN if they lead nowhere.
double fitted_number(const Symptom& symptom, double given,
                     const std::function<Values(double)>& predict, double& evaluations) {
  constexpr int kMostSteps = 12;
  double value = given;
  for (int i = 0; i < kMostSteps && evaluations > 0; ++i) {
    evaluations -= 2;
    const double step = 1e-4 * std::copysign(std::max(std::abs(value), std::abs(given)), given);
    const Values here = predict(value);
    const Values there = predict(value + step);
    const double change =
        step * best_factor(map(std::minus(), symptom.got(), here), map(std::minus(), there, here),
                           symptom.expected().rms_error);
    if (!is_finite(change)) return kNaN;
    const double next = (value + change) * given > 0 ? value + change : 0;
    if (std::abs(next - std::exchange(value, next)) < std::abs(step) / 100) break;
  }
  return value;
}

std::string constant_text(const Node& user, double given, double found) {
  const bool is_eps = user.is_addition() && given > 0 && given < 0.01;
  const std::string what = is_eps ? "eps" : (user.is("multiply") ? "a scale" : "a constant");
  return cat(what, " is ", found == 0 && is_eps ? "missing or far smaller" : figure(found, 6),
             ", where the reference has ", figure(given, 6), ".");
}

// Behind the steps that change no value.
const Node& origin_of(const Graph& graph, int id) {
  const Node& node = graph[graph.behind_views(id)];
  return node.is_any({"cast", "rounded_again"}) ? origin_of(graph, node.arguments[0]) : node;
}

// What to call the step that is left out if `node` only passes on its argument `kept`.
std::string omitted_text(const Symptom& symptom, const Node& node, size_t kept) {
  if (node.is("where")) return "a mask";
  if (node.is("maximum")) return "a maximum or a bound";
  if (node.is("divide")) return "a division";
  if (node.is("negate")) return "a minus sign";
  if (node.arguments.size() == 1) return cat("the function ", node.primitive->name.text());
  const Node& other = origin_of(symptom.graph(), node.arguments[1 - kept]);
  const std::string step = node.is("multiply") ? "the multiplication by " : "the addition of ";
  if (other.is("input"))
    return step + symptom.order().inputs[static_cast<size_t>(other.number)].name;
  if (other.is("constant")) return step + figure(other.number, 6);
  return node.is("multiply") ? "a multiplication" : "an addition";
}

}  // namespace

std::vector<Hypothesis> constant_hypotheses(const Symptom& symptom) {
  constexpr double kLeastEvaluations = 48;
  const Graph& graph = symptom.graph();
  std::map<int, int> users;  // by constant, the first
  for (const int id : symptom.nodes()) {
    if (!graph[id].is(Family::kArithmetic) || graph[id].discrete) continue;
    for (const int argument : graph[id].arguments) {
      if (std::isnormal(graph.constant_at(argument).value_or(0)))
        users.try_emplace(graph.behind_views(argument), id);
    }
  }
  std::vector<Hypothesis> all;
  double evaluations = std::max(symptom.affordable(), kLeastEvaluations);
  for (const auto& [constant, user] : users) {
    const double given = graph[constant].number;
    const double fitted = fitted_number(
        symptom, given,
        [&, id = constant](double value) {
          return with_constant(symptom, symptom.invocation.inputs, id, value);
        },
        evaluations);
    if (!is_finite(fitted)) continue;
    std::vector<double> values(std::abs(fitted) < std::abs(given) / 20 ? 1 : 0);
    for (const int digits : {1, 2, 3, 6}) values.push_back(std::stod(figure(fitted, digits)));
    values.erase(std::ranges::unique(values).begin(), values.end());
    for (const double value : values) {
      all.push_back(
          {{.cause = {"other_attribute", constant_text(graph[user], given, value)}, .node = user},
           [&symptom, id = constant, value](const Inputs& inputs) {
             return with_constant(symptom, inputs, id, value);
           }});
      all.back().changes_rounding = std::abs(value) > std::abs(given) && graph[user].is("multiply");
    }
  }
  return all;
}

std::vector<Hypothesis> omission_hypotheses(const Symptom& symptom) {
  std::vector<Hypothesis> all;
  for (const int id : symptom.nodes()) {
    const Node& node = symptom.graph()[id];
    const bool is_function = node.arguments.size() == 1 && !node.is("cast") &&
                             (node.is(Family::kArithmetic) || node.is(Family::kSelection));
    if (node.discrete || (!is_function && !node.is_any({"add", "accumulate", "multiply", "divide",
                                                        "maximum", "where"})))
      continue;
    const size_t end =
        node.is("divide") ? 1 : std::min<size_t>(node.arguments.size(), node.is("where") ? 3 : 2);
    for (size_t kept = node.is("where") ? 1 : 0; kept < end; ++kept) {
      const Graph& graph = symptom.graph();
      const Node& rest = graph[graph.behind_views(node.arguments[kept])];
      // Another value of a constant says more than its absence.
      const bool has_constant = !is_function && !node.is_any({"where", "maximum"}) &&
                                graph.constant_at(node.arguments[1 - kept]);
      if (rest.is("constant") || has_constant || graph[node.arguments[kept]].dtype == DType::kBool)
        continue;
      all.push_back(
          {{.cause = {"missing_terms", omitted_text(symptom, node, kept) + " is left out."},
            .node = id},
           [&symptom, id, kept](const Inputs& inputs) {
             return evaluate_with(symptom, inputs, [&](int at, const Arrays& x) {
               return at == id ? x[kept] : Values();
             });
           }});
    }
  }
  return all;
}

std::vector<Hypothesis> other_input_hypotheses(const Symptom& symptom) {
  constexpr int kLargestPower = 5;
  const std::vector<Slot>& slots = symptom.program().at_order(0).inputs;
  std::vector<Hypothesis> all;
  const auto add = [&](size_t i, const std::string& text, auto values) {
    all.push_back({{{"other_input", text}}, [&symptom, i, values](Inputs inputs) {
                     inputs[i] = values(inputs);
                     return evaluate_with(symptom, inputs);
                   }});
  };
  const Graph& graph = symptom.graph();
  std::vector<int> waves = symptom.nodes();
  std::erase_if(waves, [&](int id) { return !graph[id].is_any({"sin", "cos"}); });
  const std::vector<int> angles = graph.needed_by(waves);
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i].shape.size() != 1 || !is_float(slots[i].dtype) || !contains(angles, slots[i].node))
      continue;
    for (int power = -kLargestPower; power <= kLargestPower; ++power) {
      const double factor = std::ldexp(1.0, power);
      if (power == 0) continue;
      add(i,
          cat("the kernel's frequencies are ", figure(factor, 6), " times those in ", slots[i].name,
              "."),
          [i, factor](const Inputs& inputs) {
            return map([factor](double x) { return factor * x; }, inputs[i]);
          });
    }
  }
  for (const size_t i : symptom.input_slots()) {
    for (size_t k = 0; i < slots.size() && k < slots.size(); ++k) {
      if (k != i && slots[k].present() && slots[k].shape == slots[i].shape &&
          slots[k].dtype == slots[i].dtype)
        add(i, cat(slots[k].name, " is used in place of ", slots[i].name, "."),
            [k](const Inputs& inputs) { return inputs[k]; });
    }
  }
  return all;
}

std::vector<Hypothesis> padded_softmax_hypotheses(const Symptom& symptom) {
  std::vector<Hypothesis> all;
  double evaluations = symptom.affordable();
  for (const int id : symptom.nodes()) {
    // Its arguments are the sum of exp(x - m), and m.
    if (!symptom.graph()[id].is_any({"normaliser", "saved_normaliser"})) continue;
    const auto with_extra = [&symptom, id](const Inputs& inputs, double extra) {
      return evaluate_with(symptom, inputs, [&](int at, const Arrays& x) {
        const auto total = [extra](double sum, double m) { return sum + (extra * std::exp(-m)); };
        return at == id ? map(total, x[0], x[1]) : Values();
      });
    };
    const double extra = fitted_number(
        symptom, 1, [&](double value) { return with_extra(symptom.invocation.inputs, value); },
        evaluations);
    if (!(extra > 0)) continue;
    all.push_back(
        {{.cause = {"extra_terms",
                    cat("a softmax has extra terms in its sum, whose exponentials add up to ",
                        figure(extra),
                        ". Check that padding is set to -inf before the exponential.")},
          .node = id},
         [with_extra, extra](const Inputs& inputs) { return with_extra(inputs, extra); }});
  }
  return all;
}

std::vector<Hypothesis> activation_hypotheses(const Symptom& symptom) {
  using Function = double (*)(double);
  const std::vector<std::pair<const char*, Function>> functions{
      {"missing", [](double x) { return x; }},
      {"ReLU", [](double x) { return std::max(x, 0.0); }},
      {"SiLU", [](double x) { return x / (1 + std::exp(-x)); }},
      {"GELU", [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }},
      {"x * sigmoid(1.702 * x)", [](double x) { return x / (1 + std::exp(-1.702 * x)); }}};
  const std::vector<size_t> slots = symptom.input_slots();
  const auto is_sum = [&](int id) { return symptom.graph()[id].is(Family::kSum); };
  const auto computes = [&](int id) {
    return !symptom.graph()[id].is_move() && !symptom.graph()[id].is(Family::kLeaf);
  };
  if (slots.size() != 1 || symptom.order().inputs[slots[0]].shape != symptom.slot().shape ||
      std::ranges::any_of(symptom.nodes(), is_sum) ||
      std::ranges::none_of(symptom.nodes(), computes))
    return {};
  return collect(functions, [slot = slots[0]](const auto& each) {
    return Hypothesis{{{"other_attribute", cat("the activation function is ", each.first, ".")}},
                      [slot, function = each.second](const Inputs& inputs) {
                        return map(function, inputs[slot]);
                      }};
  });
}

}  // namespace opcheck
