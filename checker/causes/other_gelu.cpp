// The two GELUs differ by less than a fast tanh may, so only reproducing one tells them apart:
//
//   x/2 (1 + erf(x / sqrt 2))   and   x/2 (1 + tanh(u)),  u = sqrt(2/pi) (x + 0.044715 x^3)
//
// Each hypothesis replaces erf or tanh as a function of its own argument, so any spelling is found.
#include <numbers>

#include "checker/causes/hypothesis.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

constexpr double kCubic = 0.044715;
constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;

double tanh_form(double erf_argument) {
  const double x = std::numbers::sqrt2 * erf_argument;
  return std::tanh(kSlope * (x + (kCubic * x * x * x)));
}

// The cubic has one real root.
double erf_form(double u) {
  const double scale = 2 / std::sqrt(3 * kCubic);
  const double x = scale * std::sinh(std::asinh(3 * u / (kSlope * scale)) / 3);
  return std::erf(x / std::numbers::sqrt2);
}

Values other_form(const Node& node, const Values& x) {
  if (node.is("tanh")) return map([](double u) { return erf_form(u); }, x);
  if (node.is("sigmoid")) return map([](double u) { return (1 + erf_form(u / 2)) / 2; }, x);
  return map(
      [is_erfc = node.is("erfc")](double a) { return is_erfc ? 1 - tanh_form(a) : tanh_form(a); },
      x);
}

// `only` is one node, or negative for all of this function.
Hypothesis swapped(const Symptom& symptom, PrimitiveName function, int only,
                   const std::string& which) {
  const bool is_exact = function == "erf" || function == "erfc";
  return {{{"other_attribute",
            cat(which, " is computed ", is_exact ? "by the tanh approximation" : "by erf",
                ", where the reference has ", is_exact ? "erf." : "the tanh approximation.")}},
          [&symptom, function, only](const Inputs& inputs) {
            return evaluate_with(symptom, inputs, [&](int id, const Arrays& x) {
              const Node& node = symptom.graph()[id];
              return node.is(function) && (only < 0 || id == only) ? other_form(node, x[0])
                                                                   : Values();
            });
          }};
}

}  // namespace

std::vector<Hypothesis> gelu_hypotheses(const Symptom& symptom) {
  std::vector<Hypothesis> all;
  // A gradient's own steps would have to change too.
  if (symptom.invocation.order > 0) return all;
  for (const PrimitiveName function :
       std::array<PrimitiveName, 4>{"erf", "erfc", "tanh", "sigmoid"}) {
    std::vector<int> nodes = symptom.nodes();
    std::erase_if(nodes, [&](int id) { return !symptom.graph()[id].is(function); });
    if (nodes.size() > 1) all.push_back(swapped(symptom, function, -1, "GELU"));
    for (size_t k = 0; k < nodes.size(); ++k) {
      all.push_back(
          swapped(symptom, function, nodes[k],
                  nodes.size() > 1 ? cat("GELU number ", k + 1, " of ", nodes.size()) : "GELU"));
      all.back().explanation.node = nodes[k];
    }
  }
  return all;
}

}  // namespace opcheck
