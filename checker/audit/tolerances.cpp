#include "checker/audit/tolerances.h"

#include "checker/budget/scores.h"
#include "checker/models/model.h"
#include "reports/audit_wording.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

// Of the elements that are finite, and no mask's constant.
double typical_size(const Values& values) {
  double squares = 0;
  double count = 0;
  for_each(
      [&](double v) {
        if (!is_finite(v) || std::abs(v) > 1e30) return;
        squares += v * v;
        count += 1;
      },
      values);
  return count > 0 ? std::sqrt(squares / count) : 0;
}

// To one digit, as people write a tolerance.
double rounded_up(double x) {
  if (!std::isnormal(x)) return x > 0 ? x : 0;
  const double unit = std::pow(10.0, std::floor(std::log10(x)));
  return std::stod(figure(std::ceil(x / unit) * unit, 2));
}

// Of all pairs that cover `needs`, about the one that accepts least of a typical element.
TestTolerance tightest_pair(const Values& needs, const Values& own, double typical) {
  const double overall = typical > 0 ? typical_size(needs) / typical : 0;
  TestTolerance best;
  for (const double share : {0.0, 0.25, 0.5, 1.0, 2.0, 4.0}) {
    const double rtol = rounded_up(share * overall);
    const double atol = rounded_up(largest_size(
        [rtol](double need, double v) {
          const double rest = need - (rtol * std::abs(v));
          return is_finite(rest) && rest > 0 ? rest : 0;
        },
        needs, own));
    if (!(best.atol + (best.rtol * typical) <= atol + (rtol * typical))) best = {atol, rtol};
  }
  return best;
}

double accepted_by(const TestTolerance& tolerance, double typical) {
  if (!std::isnan(tolerance.ratio)) return tolerance.ratio;
  return typical > 0 ? (tolerance.atol / typical) + tolerance.rtol : kNoFigure;
}

// False if the tolerance is not known.
bool meets(const TestTolerance& tolerance, const Values& got, const Values& own) {
  if (!std::isnan(tolerance.ratio)) return relative_error(got, own) < tolerance.ratio;
  const auto is_outside = [tolerance](double g, double v) {
    return g != v &&
           !(is_finite(v) && std::abs(g - v) <= tolerance.atol + (tolerance.rtol * std::abs(v)));
  };
  return !std::isnan(tolerance.atol) && count_if(is_outside, got, own) == 0;
}

}  // namespace

void measure_tolerance(const Expected& expected, const Values& own, Audit& audit) {
  const double typical = typical_size(own);
  const Values own_errors =
      map([](double a, double b) { return std::abs(a - b); }, own, expected.value);
  if (std::isnan(audit.tolerance.ratio)) {
    // Even an exact result has a budget of a few subnormals.
    const double floor = std::min(1e-25 * typical, 1e-30);
    const Values needs = map([floor](double a, double b) { return a + b > floor ? a + b : 0; },
                             Criterion{&expected}.allowed(), own_errors);
    audit.tightest = tightest_pair(needs, own, typical);
  } else {
    const double need =
        (limits::kRootMeanSquare * typical_size(expected.rms_error)) + typical_size(own_errors);
    audit.tightest.ratio = typical > 0 ? rounded_up(need / typical) : 0;
  }
  audit.accepted = accepted_by(audit.tolerance, typical);
  audit.needed = accepted_by(audit.tightest, typical);
  audit.accepts_zeros =
      typical > 0 && meets(audit.tolerance, Values::constant(own.shape(), 0), own);
}

std::string why_it_failed(const TestTolerance& tolerance, const Values& got, const Values& own,
                          const Values& exact) {
  if (meets(tolerance, got, own)) return "other_failure";
  const auto is_lost = [](double x, double v) { return !is_finite(x) && is_finite(v); };
  const bool is_worse =
      count_if(is_lost, own, exact) > count_if(is_lost, got, exact) ||
      relative_error(own, exact) > limits::kNearerReference * relative_error(got, exact);
  const bool would_do = tolerance_text(tolerance).empty() || meets(tolerance, got, exact);
  return is_worse && would_do ? "reference_inaccurate" : "too_tight";
}

}  // namespace opcheck
