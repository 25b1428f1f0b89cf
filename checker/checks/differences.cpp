#include "checker/checks/differences.h"

#include "checker/checks/quotient.h"
#include "checker/support/process.h"
#include "ops/support/text.h"
#include "reports/wording.h"

namespace opcheck {
namespace {

// Small against the input's deviation, and against the scale on which functions bend.
double chosen_step(const Values& x) {
  const Values finite = finite_or_zero(x);
  const Values each = Values::constant(x.shape(), 1 / static_cast<double>(x.size()));
  const double mean = dot(finite, each);
  const double deviation = std::sqrt(static_cast<double>(x.size())) *
                           product_norm(map([mean](double v) { return v - mean; }, finite), each);
  const double scale = deviation > limits::kLeastDeviation * std::abs(mean)
                           ? deviation
                           : (mean != 0 ? std::abs(mean) : 1);
  // The smallest element may lie in a bend, however large the others are.
  const Values sizes = map([](double v) { return is_finite(v) ? -std::abs(v) : -kInfinity; }, x);
  const double least = std::min(-max_over(sizes, all_axes(x.shape()))[0], std::abs(mean));
  return std::ldexp(limits::kRelativeStep,
                    std::ilogb(std::max(std::min(scale, 1.0), limits::kFinestScale * least)));
}

struct Direction {
  Values d;
  std::string name;
  bool is_random = false;
};

class DifferenceCheck {
 public:
  DifferenceCheck(const Case& c, const Program& program, Dataset& dataset, int order, size_t slot,
                  const Criterion& criterion, Values got, OwnResults own)
      : case_(c),
        input_(program.at_order(order).inputs[slot]),
        criterion_(criterion),
        exact_(criterion_.expected->value),
        allowed_(criterion_.allowed()),
        got_(std::move(got)),
        own_(std::move(own)),
        differencer_(program, dataset, order, slot),
        step_(c.finite_difference.step.value_or(chosen_step(dataset.inputs(order)[slot]))) {
    // Gradients that overflow have nothing to be compared with.
    const double largest = format_of(criterion_.expected->dtype).largest;
    usable_ =
        map([largest](double g, double a) { return std::abs(g) + a < largest; }, exact_, allowed_);
  }

  Check run() {
    const bool full = case_.finite_difference.full;
    for (int64_t i = 0; full && i < got_.size() && check_.status == Status::kPassed; ++i) {
      if (interrupted()) throw Interrupted();
      if (usable_[i] != 0) judge(coordinate(i));
    }
    if (!full) judge_directions();
    if (check_.status != Status::kPassed) return check_;
    const double noise = limits::kElement * criterion_.expected->fp64_share;
    const auto is_something = [noise](double g, double s, double usable) {
      return usable != 0 && std::abs(g) > noise * s;
    };
    if (check_.smallest_fault < 1 ||
        count_if(is_something, exact_, criterion_.expected->rms_error, usable_) == 0)
      return check_;
    // Each element is judged against the exact derivative. Only a spec that asks for differences
    // needs them to be telling.
    if (case_.finite_difference.stated) {
      check_.status = Status::kInconclusive;
      check_.message = "a gradient of zeros would pass the finite differences";
    } else if (!is_confirmed_) {
      check_.status = Status::kSkipped;
      check_.message = "finite differences are too inaccurate here to check this gradient";
    }
    return check_;
  }

 private:
  Direction coordinate(int64_t at) const {
    return {generate(got_.shape(), [at](int64_t i) { return i == at; }),
            input_.name + shape_text(coordinates(at, got_.shape()))};
  }

  void judge_directions() {
    // A direction nearly orthogonal to the gradient would show little.
    const int candidates =
        got_.size() > limits::kLargeGradient ? limits::kFewerDirections : limits::kDirections;
    const Values& near_kink = criterion_.expected->near_kink;
    const Values mask =
        near_kink ? map([](double u, double near) { return near != 0 ? 0 : u; }, usable_, near_kink)
                  : usable_;
    Direction best{{}, "a random direction in " + input_.name, true};
    double strongest = -1;
    for (int i = 0; i < candidates; ++i) {
      const Values signs =
          draw({Fill::Kind::kSigns}, got_.shape(), case_.seed, cat(input_.name, "#direction", i));
      const Values d = map([](double s, double m) { return s * m; }, signs, mask);
      const double signal = std::abs(dot(d, exact_));
      if (signal > strongest || !best.d) best.d = d;
      strongest = std::max(strongest, signal);
    }
    judge(best);
    if (check_.status == Status::kPassed && !(check_.smallest_fault < limits::kWeakDirection)) {
      const auto aligned = [](double g, double a, double u) {
        return std::abs(g) > a ? std::copysign(u, g) : 0;
      };
      judge({map(aligned, exact_, allowed_, usable_), "the gradient's signs in " + input_.name});
    }
    // One bad element is lost in a sum over many.
    if (count_if([](double g, double e, double a) { return !(std::abs(g - e) <= a); }, got_, exact_,
                 allowed_) == 0)
      return;
    const Values ratios = map([](double r, double u) { return times(r, u); },
                              error_ratios(got_, criterion_), usable_);
    const double worst = max_over(ratios, all_axes(ratios.shape()))[0];
    if (check_.status != Status::kPassed || !(worst > 1)) return;
    int64_t at = 0;
    while (ratios[at] != worst) ++at;
    judge(coordinate(at));
  }

  // Whether the slope changes within the step by much of itself, and enough to explain the
  // quotient. Among huge values no step is short enough for the bend at a tie.
  bool spans_a_bend(const Values& d, const Quotient& quotient) const {
    const double here = dot(d, exact_);
    const double much =
        std::max(std::abs(here), std::abs(quotient.value - here)) / limits::kContradiction;
    return std::ranges::any_of(std::array{quotient.step, -quotient.step}, [&](double step) {
      return std::abs(differencer_.exact_slope(d, step) - here) > much;
    });
  }

  struct Testimony {
    std::optional<Quotient> agreeing;
    std::optional<Quotient> dissenting;
  };

  // A step is shortened while it leaves the domain, or is too long for the function's bends. A
  // short step agrees with anything, so it overrules a dissent only if it is precise enough to
  // refute it.
  Testimony settle(const Values& d, double exact, double budget) const {
    // The step's own product is rounded, even where the result at x is exactly zero.
    const double rounding = limits::kElement * criterion_.expected->fp64_share *
                            dot(absolute(d), criterion_.expected->rms_error);
    const auto quotient_at = [&](double step) {
      Quotient quotient = differencer_.along(d, step);
      quotient.error += rounding;
      return quotient;
    };
    const auto gap = [exact](const Quotient& quotient) { return std::abs(quotient.value - exact); };
    const auto is_far = [&](const Quotient& quotient) {
      return gap(quotient) > limits::kContradiction * quotient.error;
    };
    Testimony found;
    std::optional<Quotient> last;
    double step = step_;
    for (int i = 0; i <= limits::kShortenings; ++i, step /= limits::kShortening) {
      const Quotient quotient = quotient_at(step);
      if (!is_finite(quotient.value) || !is_finite(quotient.error)) continue;
      if (found.agreeing && found.agreeing->error <= quotient.error) break;
      last = quotient;
      if (is_far(quotient)) {
        const Quotient second = quotient_at(limits::kSecondStep * step);
        if (limits::kContradiction * std::abs(second.value - quotient.value) < gap(quotient))
          found = {.dissenting = quotient};
      }
      if (gap(quotient) > quotient.error) continue;
      if (found.dissenting && 2 * quotient.error >= gap(*found.dissenting)) break;
      found = {.agreeing = quotient};
      if (case_.finite_difference.step ||
          quotient.error <= std::max(budget, limits::kFineQuotient * std::abs(exact)))
        break;
    }
    if (!found.agreeing && !found.dissenting) found.dissenting = last;
    if (found.dissenting && spans_a_bend(d, *found.dissenting)) found.dissenting.reset();
    return found;
  }

  void judge(const Direction& direction) {
    const Values& d = direction.d;
    const double exact = dot(d, exact_);
    double budget = dot(absolute(d), allowed_);
    if (direction.is_random)
      budget = std::min(budget,
                        (criterion_.tolerance ? limits::kElement : 1) * product_norm(d, allowed_));
    const auto [quotient, dissent] = settle(d, exact, budget);
    if (dissent) {
      const auto [ours, theirs] = distinct_figures(exact, dissent->value);
      check_.status = Status::kInconclusive;
      check_.contradicts_opcheck = true;
      check_.message = cat("opcheck's own derivative disagrees with finite differences: along ",
                           direction.name, " it is ", ours, ", and they give ", theirs, " ±",
                           figure(dissent->error), ". Please report this");
    }
    if (!quotient) return;
    is_confirmed_ = is_confirmed_ || quotient->error < std::abs(quotient->value);
    const double claimed = dot(d, got_);
    const double allowed = budget + quotient->error;
    check_.smallest_fault = std::fmin(check_.smallest_fault, allowed / std::abs(quotient->value));
    weigh(direction, "the reference", claimed, quotient->value, allowed);
    if (check_.status == Status::kFailed)
      return add_convergence(d, claimed, budget, quotient->step);
    const auto ahead = own_.at ? own_.at(differencer_.moved(d, quotient->step)) : std::nullopt;
    if (!ahead) return;
    // The reference shows what the step itself does to a difference, kinks included, so one side
    // will do.
    const double bias = differencer_.forward_across_kinks(d, *quotient) - quotient->value;
    if (!is_finite(bias)) return;
    weigh(direction, "the kernel's own results", claimed,
          differencer_.forward(*ahead, own_.here, quotient->step) - bias,
          allowed + (differencer_.kernel_noise() / quotient->step));
  }

  void weigh(const Direction& direction, const std::string& witness, double claimed, double slope,
             double allowed) {
    const double gap = std::abs(claimed - slope);
    const double ratio = gap == 0 ? 0 : (std::isnan(gap) ? kInfinity : gap / allowed);
    check_.worst_ratio = std::max(check_.worst_ratio, ratio);
    if (!(ratio > 1)) return;
    check_.status = Status::kFailed;
    const auto [got, expected] = distinct_figures(claimed, slope);
    check_.message = cat("along ", direction.name, " the slope is ", got, ", but differences of ",
                         witness, " give ", expected, " ±", figure(allowed));
  }

  void add_convergence(const Values& d, double claimed, double budget, double step) {
    for (const double factor : {1024.0, 64.0, 8.0, 1.0, 1 / 64.0, 1 / 4096.0}) {
      const Quotient quotient = differencer_.along(d, factor * step);
      check_.convergence.push_back(
          {quotient.step, std::abs(quotient.central - claimed), budget + quotient.error});
    }
  }

  const Case& case_;
  const Slot& input_;
  Criterion criterion_;
  Values exact_;
  Values allowed_;
  Values usable_;
  Values got_;
  OwnResults own_;
  Differencer differencer_;
  double step_;
  Check check_;
  bool is_confirmed_ = false;  // some quotient stood out of its own error
};

}  // namespace

Check check_differences(const Case& c, const Program& program, Dataset& dataset, int order,
                        size_t slot, const Criterion& criterion, const Values& got,
                        const OwnResults& own) {
  return got.size() == 0
             ? Check{}
             : DifferenceCheck(c, program, dataset, order, slot, criterion, got, own).run();
}

}  // namespace opcheck
