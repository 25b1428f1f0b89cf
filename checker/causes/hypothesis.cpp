#include "checker/causes/hypothesis.h"

#include "checker/budget/cost.h"
#include "ops/graph/evaluate.h"

namespace opcheck {
namespace {

// Tiny RMS errors would let a few elements decide a fit.
Values padded_rms_error(const Values& rms_error) {
  const Values finite = finite_or_zero(rms_error);
  const double floor =
      sum_over(finite, all_axes(finite.shape()))[0] / static_cast<double>(finite.size());
  return map([floor](double s) { return s + floor; }, finite);
}

}  // namespace

std::vector<size_t> Symptom::input_slots() const {
  std::vector<size_t> slots;
  for (const int id : nodes()) {
    const Node& node = graph()[id];
    if (node.is("input") && !node.discrete) slots.push_back(static_cast<size_t>(node.number));
  }
  return slots;
}

double Symptom::relative_error() const {
  double error = 0;
  double size = 0;
  for_each(
      [&](double g, double v) {
        error += is_finite(g - v) ? (g - v) * (g - v) : 0;
        size += is_finite(v) ? v * v : 0;
      },
      got(), expected().value);
  return std::sqrt(error / size);
}

double Symptom::affordable() const {
  // In multiplications. A step takes its time however small it is.
  constexpr double kPerFamily = 2e10;
  constexpr double kPerStep = 3e4;
  const double work =
      work_of(graph(), {slot().node}) + (kPerStep * static_cast<double>(nodes().size())) + 1e6;
  return std::max(kPerFamily / work, 8.0);
}

Values Symptom::error() const {
  return map([](double g, double v) { return is_finite(g - v) ? g - v : 0; }, got(),
             expected().value);
}

bool Symptom::has_budget() const {
  return !invocation.is_exact && !tolerance_of(verification.spec(), slot());
}

std::vector<Symptom> symptoms_of(const Verification& verification, const Invocation& invocation) {
  std::vector<Symptom> symptoms;
  for (size_t i = 0; i < invocation.expected.size(); ++i) {
    const Values& got = invocation.seen.outputs[i];
    if (got && !score(got, invocation.criterion(i)).passed())
      symptoms.push_back({verification, invocation, i});
  }
  return symptoms;
}

Values evaluate_with(const Symptom& symptom, const Inputs& inputs, const Override& change) {
  const Graph& graph = symptom.graph();
  return traverse<Values>(graph, std::array{symptom.slot().node},
                          [&](int id, const std::vector<Values>& arguments) {
                            const Values other = change ? change(id, arguments) : Values();
                            return other ? other : value_of(graph[id], arguments, inputs);
                          })[0];
}

double best_factor(const Values& data, const Values& model, const Values& rms_error) {
  double along = 0;
  double norm = 0;
  for_each(
      [&](double d, double m, double s) {
        if (!is_finite(d) || !is_finite(m)) return;
        along += d / s * (m / s);
        norm += m / s * (m / s);
      },
      data, model, padded_rms_error(rms_error));
  return along / norm;
}

void Regression::add(const Symptom& symptom, const Values& error, const Values& predicted) {
  if (!predicted) return;
  for_each(
      [&](double e, double p, double v, double s) {
        const double d = (p - v) / s;
        if (!is_finite(d) || !is_finite(e / s)) return;
        ++count_;
        errors_ += e / s * (e / s);
        along_ += e / s * d;
        predicted_ += d * d;
      },
      error, predicted, symptom.expected().value, padded_rms_error(symptom.expected().rms_error));
}

}  // namespace opcheck
