// The right result of another problem: another attribute, or a tensor turned round.
#include "checker/causes/hypothesis.h"
#include "ops/graph/evaluate.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

// No array if the op does not take that value, or then gives another shape.
Values with_attribute(const Symptom& symptom, const std::string& name, const Attribute& value,
                      const Inputs& inputs) {
  Signature signature = symptom.program().signature();
  signature.attributes[name] = value;
  try {
    const Program program(signature);
    const DerivativeOrder& tensors = program.at_order(symptom.invocation.order);
    if (!std::ranges::equal(tensors.inputs, symptom.order().inputs, {}, &Slot::shape,
                            &Slot::shape) ||
        symptom.output >= tensors.outputs.size() ||
        tensors.outputs[symptom.output].shape != symptom.slot().shape ||
        tensors.outputs[symptom.output].dtype != symptom.slot().dtype) {
      return {};
    }
    for (size_t i = 0; i < program.at_order(0).inputs.size() && program.op().validate; ++i) {
      if (inputs[i]) program.op().validate(tensors.inputs[i].name, inputs[i], program.arguments());
    }
    return evaluate(program.graph(), std::array{tensors.outputs[symptom.output].node}, inputs)[0];
  } catch (const Error&) {
    return {};
  }
}

Hypothesis attribute_hypothesis(const Symptom& symptom, const std::string& name,
                                const Attribute& value) {
  const auto json = [](const Attribute& x) {
    return std::holds_alternative<std::string>(x) ? cat("\"", attribute_text(x), "\"")
                                                  : attribute_text(x);
  };
  const Attribute& given = symptom.program().signature().attributes.at(name);
  return {{{cause_of_attribute(symptom.program().op(), name, value),
            cat(symptom.slot().name, " is the result for ", name, " = ", json(value), ", not ",
                json(given), ".")},
           symptom.invocation.order == 0 ? std::optional(Remedy{.attributes = {{name, value}}})
                                         : std::nullopt},
          [&symptom, name, value](const Inputs& inputs) {
            return with_attribute(symptom, name, value, inputs);
          },
          false,
          1,
          symptom.program().op().settle && name.ends_with("rounding")};
}

std::vector<Attribute> usual_values(const AttributeDeclaration& declared, const Attribute& given) {
  std::vector<Attribute> values(declared.choices.begin(), declared.choices.end());
  if (const bool* flag = std::get_if<bool>(&given)) values.emplace_back(!*flag);
  if (!std::holds_alternative<double>(given)) return values;
  values = {declared.initial, 0.0, 1.0};
  if (declared.whole || declared.name.find("axis") != std::string::npos)
    values.insert(values.end(), {-1.0, -2.0, 2.0, 3.0});
  if (declared.name.find("eps") != std::string::npos)
    values.insert(values.end(), {1e-12, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3});
  return values;
}

// The last two axes swapped, or the same memory read with those sizes swapped.
Values turned(const Values& x, bool from_memory) {
  const Shape order = matrix_transposition(x.shape().size());
  const Values swapped = x.permuted(order);
  return from_memory ? x.reshaped(swapped.shape()).permuted(order) : swapped.reshaped(x.shape());
}

bool is_matrix(const Shape& shape) {
  return shape.size() > 1 && shape.back() > 1 && shape.end()[-2] > 1;
}

}  // namespace

std::vector<Hypothesis> attribute_hypotheses(const Symptom& symptom) {
  const Program& program = symptom.program();
  std::vector<Hypothesis> all;
  for (const AttributeDeclaration& declared : program.op().attributes) {
    if (std::ranges::count(program.op().inputs, declared.name, &InputDeclaration::transposed_by) >
        0)
      continue;
    const Attribute& given = program.signature().attributes.at(declared.name);
    for (const Attribute& value : usual_values(declared, given)) {
      if (value != given) all.push_back(attribute_hypothesis(symptom, declared.name, value));
    }
  }
  return all;
}

// A few Gauss-Newton steps on each real attribute.
std::vector<Hypothesis> fitted_attribute_hypotheses(const Symptom& symptom) {
  const Program& program = symptom.program();
  std::vector<Hypothesis> all;
  for (const AttributeDeclaration& declared : program.op().attributes) {
    const double* given = std::get_if<double>(&program.signature().attributes.at(declared.name));
    if (given == nullptr || declared.whole) continue;
    double value = *given;
    for (int i = 0; i < 6 && is_finite(value); ++i) {
      const double step = 1e-4 * std::max(std::abs(value), 1e-4);
      const Values here = with_attribute(symptom, declared.name, value, symptom.invocation.inputs);
      const Values there =
          with_attribute(symptom, declared.name, value + step, symptom.invocation.inputs);
      value += here && there ? step * best_factor(map(std::minus(), symptom.got(), here),
                                                  map(std::minus(), there, here),
                                                  symptom.expected().rms_error)
                             : kNaN;
    }
    if (!is_finite(value)) continue;
    for (const int digits : {2, 4, 8})
      all.push_back(attribute_hypothesis(symptom, declared.name, std::stod(figure(value, digits))));
  }
  return all;
}

std::vector<Hypothesis> transposition_hypotheses(const Symptom& symptom) {
  const std::vector<Slot>& slots = symptom.order().inputs;
  std::vector<Hypothesis> all;
  for (const bool from_memory : {false, true}) {
    for (const size_t i : symptom.input_slots()) {
      if (!is_matrix(slots[i].shape)) continue;
      all.push_back(
          {{{"transposed", cat(slots[i].name, " is read with its rows and columns swapped.")}},
           [&symptom, i, from_memory](Inputs inputs) {
             inputs[i] = turned(inputs[i], from_memory);
             return evaluate_with(symptom, inputs);
           }});
    }
    if (!is_matrix(symptom.slot().shape)) continue;
    all.push_back({{{"transposed",
                     cat(symptom.slot().name, " is written with its rows and columns swapped.")}},
                   [&symptom, from_memory](const Inputs& inputs) {
                     return turned(evaluate_with(symptom, inputs), from_memory);
                   }});
  }
  return all;
}

}  // namespace opcheck
