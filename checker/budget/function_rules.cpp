// Functions of one element, and arithmetic.
#include <numbers>

#include "checker/budget/limits.h"
#include "checker/budget/rules.h"
#include "ops/graph/evaluate.h"
#include "ops/tensor/algebra.h"

namespace opcheck {
namespace {

using enum Primitive;

Values slope_of(const Node& node, const Values& in, const Values& out) {
  const auto slope = [&](const auto& function) { return map(function, in, out); };
  const double p = node.number;
  switch (node.primitive) {
    case kExp: return out;
    case kExpm1: return slope([](double, double y) { return y + 1; });
    case kLog: return slope([](double x, double) { return 1 / x; });
    case kLog1p: return slope([](double x, double) { return 1 / (1 + x); });
    case kSin: return slope([](double x, double) { return std::cos(x); });
    case kCos: return slope([](double x, double) { return -std::sin(x); });
    case kErf:
      return slope(
          [](double x, double) { return 2 * std::numbers::inv_sqrtpi * std::exp(-x * x); });
    case kTanh:
    case kTanhFactor: return slope([](double, double y) { return 1 - (y * y); });
    case kSigmoid: return slope([](double, double y) { return y * (1 - y); });
    case kSoftplus: return slope([](double, double y) { return -std::expm1(-y); });
    case kTanhSlope:
      return slope(
          [](double x, double y) { return -2 * y * std::copysign(std::sqrt(std::abs(1 - y)), x); });
    case kSigmoidSlope:
      return slope([](double x, double y) {
        return -y * std::copysign(std::sqrt(std::abs(1 - (4 * y))), x);
      });
    default:
      return slope(
          [p](double x, double y) { return x == 0 ? (p > 1 ? 0 : kInfinity) : p * y / x; });
  }
}

// A slope holds only for a small error. Where the error may reach past a bend of the function,
// the steeper of the two chords takes its place.
Values steepest_slope(const Node& node, const Estimate& x, const Values& out) {
  Values slope = slope_of(node, x.value, out);
  const bool is_relative = node.primitive == kPower || node.primitive == kLog;
  const Values reach = map(
      [is_relative](double v, double s) {
        const double far = limits::kLargest * s;
        return far > 0.5 * (is_relative ? std::abs(v) : 1) ? far : 0;
      },
      x.value, x.spread());
  if (count_if([](double far) { return far != 0; }, reach) == 0) return slope;
  const bool has_pole = node.primitive == kLog || node.primitive == kLog1p ||
                        (node.primitive == kPower && node.number < 0);
  const auto at = [&](double side) {
    return value_of<double>(
        node, {map([side](double v, double far) { return v + (side * far); }, x.value, reach)});
  };
  return map(
      [has_pole](double m, double far, double y, double above, double below) {
        if (far == 0) return m;
        if (has_pole && std::isnan(above + below)) return kInfinity;
        const double chord = std::fmax(std::abs(above - y), std::abs(below - y)) / far;
        return std::copysign(is_finite(m) ? std::fmax(std::abs(m), chord) : chord, m);
      },
      slope, reach, out, at(1), at(-1));
}

// The worst cases of CUDA's intrinsics. They are smooth in x, so they do not average out.
void add_approximation(const Node& node, const Values& in, Estimate& result) {
  const auto add = [&](double absolute, double relative, double per_argument) {
    result.add(
        result.everywhere(),
        [=](double x, double y) {
          return absolute + times(y, relative + (per_argument * std::abs(x)));
        },
        in, map([](double y) { return std::abs(y); }, result.value));
  };
  switch (node.primitive) {
    case kExp: return add(0, 0x1p-22, 0x1p-23);
    case kExpm1: return add(0x1p-22, 0x1p-22, 0x1p-23);
    case kSigmoid:
    case kSigmoidSlope: return add(0x1p-13, 0, 0);
    case kTanh: return add(0, 0x1p-12, 0);
    case kTanhSlope:
    case kTanhFactor: return add(0x1p-11, 0, 0);
    default: return add(node.primitive == kPower ? 0 : 0x1p-21, 0x1p-21, 0);
  }
}

bool is_power_of_two(double x) {
  int exponent = 0;
  return std::abs(std::frexp(x, &exponent)) == 0.5;
}

// At full precision a repeated rounding is one among many of its size. It shows only if few
// addends share the tensor, and have bits below the result's last.
bool repeats_visibly(const Estimate& addend, Axes axes, double u, const Estimate& result) {
  constexpr int64_t kEnoughToCancel = 256;
  if (result.value.size() >= kEnoughToCancel * extent(result.shape(), axes)) return false;
  if (!addend.parts.empty()) return true;
  const double top = largest_size([](double v) { return is_finite(v) ? v : 0; }, result.value);
  const double last_bit = top == 0 ? 0 : std::ldexp(2 * u, std::ilogb(top));
  return count_if([last_bit](double b) { return std::abs(std::fmod(b, last_bit)) > 0; },
                  addend.value.front(addend.value.repeated_axes())) > 0;
}

// A rounded tensor plus a broadcast one rounds the same way all along the broadcast. That leans a
// result toward or away from zero only as far as its signs agree there.
void add_repeated_rounding(const Estimate& addend, const Precision& precision, Estimate& result) {
  const Axes axes = (addend.value.repeated_axes() | ~addend.varied) & result.varied;
  const double u = precision.intermediate.unit();
  if (axes == 0 || (u <= precision.compute.unit() && !repeats_visibly(addend, axes, u, result)))
    return;
  const double share = 1 / static_cast<double>(extent(result.shape(), axes));
  const Values signs =
      sum_over(map([share](double v) { return std::copysign(share, v); }, result.value), axes);
  const double noise = 3 * std::sqrt(share);
  if (count_if([noise](double s) { return std::abs(s) > noise; }, signs) == 0) return;
  result.add(
      {axes},
      [u](double v, double b, double s) {
        return std::abs(s) * std::min(std::abs(b), u * std::abs(v) / 2);
      },
      result.value, addend.value, signs.expanded(result.shape()));
}

// The larger addend lies on the format's grid, so the smaller one loses its bits below that. Where
// it is absorbed whole, or has few values, those losses do not cancel in a later sum.
void add_lost_bits(const Step& step, Estimate& result) {
  constexpr int64_t kEnoughToLean = 8;
  const Format format = step.precision.intermediate;
  if (format.unit() <= step.precision.accumulate.unit() || result.value.size() < kEnoughToLean)
    return;
  result.add(
      {.axes = result.everywhere().axes, .latent = true},
      [format](double a, double b) {
        const bool first = std::abs(a) > std::abs(b);
        const double sum = round_to(format, first ? a : b) + (first ? b : a);
        const double lost = round_to(format, sum) - sum;
        return is_finite(lost) ? lost : 0;
      },
      step.arguments[0].value, step.arguments[1].value);
}

int behind_signs(const Graph& graph, int id) {
  id = graph.behind_views(id);
  while (graph[id].primitive == kNegate) id = graph.behind_views(graph[id].arguments[0]);
  return id;
}

// Welford's method subtracts a mean that is rounded anew at each element, and some kernels scale x
// and its mean apart. Unlike the mean's own error, this one does not cancel in the variance.
void add_running_mean(const Step& step, size_t which, Estimate& result) {
  const int id = behind_signs(step.graph, step.node.arguments[which]);
  const Values& mean = step.arguments[which].value;
  const bool is_own_mean =
      id == step.node.arguments[1 - which] && id != step.node.arguments[which];  // of one element
  if (!is_own_mean && (step.graph[id].primitive != kSum || mean.repeated_axes() == 0)) return;
  const auto length = static_cast<double>(extent(mean.shape(), mean.repeated_axes()));
  // After k elements the mean holds k / 3 squared roundings.
  const double u = step.precision.accumulate.unit() * std::sqrt(1 + ((length - 1) / 6));
  result.add(result.where_alike(), [u](double m) { return u * std::abs(m); }, mean);
}

// A derivative's product g (x - mean(x)) has two more forms that kernels use.
void add_uncentred_forms(const Estimate& g, const Estimate& deviations, const Precision& precision,
                         Estimate& result) {
  if (!deviations.centred) return;
  // g x - g mean(x) rounds numbers as large as g mean(x): both products, and then a constant term
  // if g is one number for the row, or else each partial sum along the row.
  const Axes axes = deviations.offset.repeated_axes();
  const auto terms = static_cast<double>(extent(g.shape(), axes & ~g.value.repeated_axes()));
  const double u = precision.accumulate.unit() * std::sqrt(2.5 + (terms / 2));
  result.add(
      result.where_alike(), [u](double v, double m) { return u * std::abs(times(v, m)); }, g.value,
      deviations.offset);
  // Deviations add up to zero, so a g that is centred too need not be. The error of mean(x) then
  // meets the mean of g, and no longer cancels.
  if (!g.offset) return;
  for (const Part& part : deviations.parts) {
    if ((part.sharing.axes & axes & g.offset.repeated_axes()) != 0)
      result.add(
          part.sharing, [](double s, double m) { return times(s, m); }, part.spread, g.offset);
  }
}

// A mean that is off by d adds d^2 to a variance. The terms in d cancel there, since deviations add
// up to zero; d^2 is one number for the whole row, and does not.
void add_product_of_means(const Estimate& a, const Estimate& b, Estimate& result) {
  if (!a.offset || !b.offset) return;
  const Axes axes = a.offset.repeated_axes() & b.offset.repeated_axes() & long_axes(result.shape());
  const Values left = a.spread_shared_along(axes);
  const Values right = left ? b.spread_shared_along(axes) : Values();
  if (!right) return;
  result.add(
      {.axes = axes, .squared = true}, [](double s, double t) { return times(s, t); }, left, right);
}

void add_rule(const Step& step, Estimate& result) {
  const Estimate& a = step.arguments[0];
  const Estimate& b = step.arguments[1];
  result.carry(a);
  result.carry(b);
  // A kernel may start its accumulator from the other operand, or merge two sums into one.
  result.terms = a.terms + b.terms;
  result.term_norm = a.term_norm ? a.term_norm : b.term_norm;
  if (a.term_norm && b.term_norm)
    result.term_norm =
        map([](double p, double q) { return quadrature(p, q); }, a.term_norm, b.term_norm);
  if (result.terms > 0) {
    const double u = step.precision.accumulate.unit();
    const double root_a = std::sqrt(a.terms);
    const double root_b = std::sqrt(b.terms);
    const auto lift = [](double sum, double start) {
      return std::sqrt(std::abs(start)) * std::sqrt(std::abs(start) + std::abs(sum));
    };
    result.add(
        result.where_alike(),
        [=](double x, double y) { return u * ((root_a * lift(x, y)) + (root_b * lift(y, x))); },
        a.value, b.value);
    if (step.precision.rounding != Rounding::kNearest) {
      result.add(
          result.everywhere(),
          [u, ka = a.terms, kb = b.terms](double x, double y) {
            return u * ((ka * y) + (kb * x)) / 2;
          },
          a.value, b.value);
    }
  }
  for (const size_t which : {0, 1}) {
    add_repeated_rounding(step.arguments[which], step.precision, result);
    add_running_mean(step, which, result);
    const Values& addend = step.arguments[which].value;
    if ((addend.repeated_axes() & ~result.value.repeated_axes()) == 0) continue;
    result.offset = addend;
    result.centred =
        step.graph[behind_signs(step.graph, step.node.arguments[which])].primitive == kSum;
  }
  add_lost_bits(step, result);
  if (a.offset && b.offset) {
    result.offset = map(std::plus(), a.offset, b.offset);
    result.centred = a.centred && b.centred;
  }
  // Three or more terms may be grouped in any way, so a partial sum may be as large as any of them.
  const auto is_sum = [&](int id) { return step.graph[id].primitive == kAdd; };
  Values size;
  if (std::ranges::any_of(step.node.arguments, is_sum)) {
    size = map([](double v, double x,
                  double y) { return std::max(std::abs(v), std::min(std::abs(x), std::abs(y))); },
               result.value, a.value, b.value);
  }
  result.round(step.precision.intermediate, step.precision, size);
}

void multiply_rule(const Step& step, Estimate& result) {
  const Estimate& a = step.arguments[0];
  const Estimate& b = step.arguments[1];
  const std::vector<int>& ids = step.node.arguments;
  if (ids[0] == ids[1]) {
    if (!a.parts.empty()) result.carry(a, map([](double x) { return 2 * x; }, a.value));
  } else {
    result.carry(a, b.value);
    result.carry(b, a.value);
    if (step.node.primitive == kChain) {
      add_uncentred_forms(a, b, step.precision, result);
      if (b.centred) add_uncentred_forms(b, a, step.precision, result);
    }
  }
  for (size_t i = 0; i < 2; ++i) {
    const std::optional<double> factor = step.graph.constant_at(ids[i]);
    if (!factor) continue;
    if (!is_power_of_two(*factor)) {
      // A kernel may scale each term of a sum, and round it, where the definition scales the total.
      const Values& norm = step.arguments[1 - i].term_norm;
      const double u = step.precision.intermediate.unit() * std::abs(*factor);
      if (norm) result.add(result.where_alike(), [u](double q) { return u * q; }, norm);
      continue;
    }
    // Exact, unless it falls among the subnormals.
    const Format& format = step.precision.intermediate;
    const double normal = format.smallest_normal();
    const double tiny = step.precision.flush ? normal : format.smallest();
    const auto is_small = [normal](double v) { return v != 0 && std::abs(v) < normal; };
    if (count_if(is_small, result.value) > 0) {
      result.add(
          result.where_alike(), [=](double v) { return is_small(v) ? tiny : 0; }, result.value);
    }
    result.unit = step.arguments[1 - i].unit;
    return;
  }
  // Where both factors are lost in their errors, the product of the errors is all there is.
  if (!a.parts.empty() && !b.parts.empty()) {
    result.add(
        result.where_alike(), [](double s, double t) { return times(s, t); }, a.spread(),
        b.spread());
    add_product_of_means(a, b, result);
  }
  result.round(step.precision.intermediate, step.precision);
}

}  // namespace

void function_rule(const Step& step, Estimate& result) {
  const Estimate& x = step.arguments[0];
  const Precision& precision = step.precision;
  const Primitive primitive = step.node.primitive;
  if (!x.parts.empty()) result.carry(x, steepest_slope(step.node, x, result.value));
  const double own = limits::kFunctionRoundings * precision.compute.unit();
  const double u = std::hypot(own, precision.intermediate.unit());
  // Vector libraries flush their subnormal results, and clamp exp's argument to stay above them.
  const double tiny = precision.compute.smallest_normal();
  const Sharing sharing = result.where_alike();
  result.add(
      sharing,
      [=](double y) { return y == 0 && primitive != kExp ? 0 : std::max(own * std::abs(y), tiny); },
      result.value);
  if (primitive == kTanhSlope) {  // 1 - tanh^2 loses digits until tanh saturates
    result.add(sharing, [u](double y) { return std::min(2 * u, y); }, result.value);
  } else if (primitive == kSigmoidSlope) {  // y (1 - y) does so where y is near 1
    result.add(
        sharing, [u](double in, double y) { return std::min(in > 0 ? u : u * y, y); }, x.value,
        result.value);
  } else if (primitive == kTanhFactor) {
    result.add(sharing, [u](double) { return u; }, result.value);
  } else if (primitive == kExp || primitive == kSigmoid || primitive == kSoftplus) {
    // As 2^(x log2 e), the product is rounded.
    const double argument = precision.compute.unit() / 2;
    result.add(
        sharing,
        [=](double in, double y) {
          return times(primitive == kExp || in < 0 ? y : 0, argument * std::abs(in));
        },
        x.value, result.value);
  }
  if (precision.fast_functions) add_approximation(step.node, x.value, result);
  result.round(precision.intermediate, precision);
}

void arithmetic_rule(const Step& step, Estimate& result) {
  const Estimate& a = step.arguments[0];
  switch (step.node.primitive) {
    case kNegate:
      result.carry(a, Values::constant(a.shape(), -1));
      result.unit = a.unit;
      result.terms = a.terms;
      result.term_norm = a.term_norm;
      return;
    case kCast:
      result.carry(a);
      result.unit = a.unit;
      return result.store(format_of(step.node.dtype), step.precision);
    case kAdd: return add_rule(step, result);
    case kDivide: break;
    default: return multiply_rule(step, result);
  }
  const Estimate& b = step.arguments[1];
  if (!a.parts.empty()) result.carry(a, map([](double y) { return 1 / y; }, b.value));
  // A kernel may multiply by a rounded reciprocal, whose error is shared as the divisor is.
  Estimate divisor = b;
  divisor.round(step.precision.compute, step.precision);
  const auto slope = [](double v, double y, double s) {
    const double margin =
        std::abs(y) - (limits::kLargest * s > std::abs(y) / 2 ? limits::kLargest * s : 0);
    return times(-v, std::copysign(margin > 0 ? 1 / margin : kInfinity, y));
  };
  result.carry(divisor, map(slope, result.value, b.value, b.spread()));
  result.round(step.precision.intermediate, step.precision);
}

}  // namespace opcheck
