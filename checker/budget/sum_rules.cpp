// Sums, and sums of products.
//
// A sum of K terms with total S and sum of squares Q rounds each partial sum. Averaged over all
// orders of adding, that gives a spread of u sqrt(K (S^2 / 3 + Q / 2)). Three things make those
// roundings lean one way, and then they grow as K: data that repeats, terms that differ by less
// than the total's last digit, and terms that are smaller than that digit.
#include "checker/budget/rules.h"

namespace opcheck {
namespace {

constexpr double kLongSum = 64;  // below this, roundings that lean one way still fit the budget

Values sizes(const Values& x) {
  return map([](double v) { return is_finite(v) ? std::abs(v) : 0; }, x);
}

// The largest finite size along `axes`, or 1 where there is none.
Values scale_along(const Values& x, Axes axes) {
  const Axes repeated = x.repeated_axes();
  return map([](double m) { return m > 0 ? m : 1; }, max_over(sizes(x.front(repeated)), axes))
      .expanded(collapsed(x.shape(), axes));
}

// sqrt(sum of x^2)
Values norm_over(const Values& x, Axes axes) {
  if (extent(x.shape(), axes) == 1) return map([](double v) { return std::abs(v); }, x);
  const Values scale = scale_along(x, axes);
  const Values squares =
      map([](double v, double m) { return v / m * (v / m); }, x, scale.expanded(x.shape()));
  return map([](double q, double m) { return std::sqrt(q) * m; }, sum_over(squares, axes), scale);
}

Values at_least(const Values& x, const Values& size) {
  return map([](double v, double s) { return std::abs(v) < s ? std::copysign(s, v) : v; }, x, size);
}

enum class Form : uint8_t { kSigned, kSize, kSquared };

// An operand of a product, scaled so that its squares exist.
struct Scaled {
  Scaled(const Values& operand, Axes summed)
      : values(operand), scale(scale_along(operand, summed)) {}

  // In single precision, elements this far below their row's largest are dropped.
  static constexpr double kDropped = 0x1p-31;

  bool fits_float() const {
    return 0 == count_if([](double v, double m) { return v != 0 && std::abs(v) < kDropped * m; },
                         values, scale.expanded(values.shape()));
  }
  template <class T>
  Array<T> as(Form form) const {
    return map_to<T>(
        [form](double v, double m) {
          const double x =
              is_finite(v) && (sizeof(T) == 8 || std::abs(v) >= kDropped * m) ? v / m : 0;
          return form == Form::kSquared ? x * x : (form == Form::kSize ? std::abs(x) : x);
        },
        values, scale.expanded(values.shape()));
  }
  Values values;
  Values scale;
};

template <class T>
Values unscaled(const Array<T>& total, const Scaled& a, const Scaled& b, const Contraction& how,
                Form form) {
  return map_to<double>(
      [squared = form == Form::kSquared](T q, double m, double n) {
        return (squared ? std::sqrt(q) : q) * m * n;
      },
      total, how.spread_over(a.scale, total.shape()),
      how.swapped().spread_over(b.scale, total.shape()));
}

// To five digits: the sum of a b, the sum of |a b|, or the root of the sum of (a b)^2.
Values rough_product(const Scaled& a, const Scaled& b, const Contraction& how, Form form) {
  const Array<float> total = contract(a.as<float>(form), b.as<float>(form), how);
  // What was dropped matters only to a sum that is itself tiny.
  const double tiny = form == Form::kSquared ? 0x1p-30 : 0x1p-24;
  const int64_t doubtful = count_if([tiny](float t) { return std::abs(t) < tiny; }, total);
  if (doubtful == 0 || (a.fits_float() && b.fits_float())) return unscaled(total, a, b, how, form);
  return unscaled(contract(a.as<double>(form), b.as<double>(form), how), a, b, how, form);
}

Values finite_part(const Values& x) {
  return map([](double v) { return is_finite(v) ? v : 0; }, x);
}

// What the errors of the left operand do to the product.
void carry_through(const Estimate& a, const Scaled& b, const Contraction& how, Estimate& result) {
  if (a.parts.empty()) return;
  const Axes summed = how.summed() & long_axes(a.shape());

  for (const Part& part : a.parts) {
    Sharing sharing = part.sharing;
    sharing.axes = how.kept(sharing.axes);
    sharing.mixed = how.kept(sharing.mixed);
    const Axes linear = part.sharing.axes & summed;
    const Scaled errors(part.spread, how.summed());
    if (linear == summed && !sharing.marker) {
      // One error stands behind a whole row of the product, whatever the column.
      const Axes columns = all_axes(result.shape()) & ~how.kept(all_axes(a.shape()));
      sharing.axes |= columns;
      Values total = rough_product(errors, b, how, Form::kSigned);
      if ((part.sharing.mixed & linear) != 0) {
        total = at_least(total, rough_product(errors, b, how, Form::kSquared));
        sharing.mixed |= columns;
      }
      result.add(sharing, total);
    } else {
      // Shared along some of the summed axes only: Cauchy and Schwarz bound that.
      const double factor = std::sqrt(static_cast<double>(extent(a.shape(), linear)));
      const Values norm = rough_product(errors, b, how, Form::kSquared);
      const Values sign = sharing.axes != 0 ? rough_product(errors, b, how, Form::kSigned) : norm;
      result.add(
          sharing, [factor](double n, double s) { return std::copysign(factor * n, s); }, norm,
          sign);
    }
    // An error without bound must not get lost in the scaling.
    const auto is_unbounded = [](double s) { return !is_finite(s); };
    if (count_if(is_unbounded, part.spread) > 0) {
      const Values lost =
          max_over(map([=](double s) { return is_unbounded(s) ? kInfinity : 0; }, part.spread),
                   how.summed());
      result.add(sharing, how.spread_over(lost, result.shape()));
    }
  }
}

// Where each operand has one error behind all its terms, as deviations from a mean have, the
// products of those errors add up, even if each error alone cancels.
void add_product_of_errors(const Estimate& a, const Estimate& b, const Contraction& how,
                           Estimate& result) {
  const Contraction mirrored = how.swapped();
  if (a.parts.empty() || b.parts.empty()) return;
  const Values left = a.spread_shared_along(how.summed() & long_axes(a.shape()));
  const Values right =
      left ? b.spread_shared_along(mirrored.summed() & long_axes(b.shape())) : Values();
  if (!right) return;
  result.add(
      {}, [](double s, double t) { return times(s, t); },
      how.spread_over(norm_over(left, how.summed()), result.shape()),
      mirrored.spread_over(norm_over(right, mirrored.summed()), result.shape()));
}

// The products whose left factor is so small against its row that the total may absorb them.
void add_absorbed(const Scaled& left, const Values& b, const Contraction& how, double u,
                  Estimate& result) {
  const Axes summed = how.summed();
  const Values& a = left.values;
  // None can matter unless some term is that small against the largest total there could be.
  const double most = u * static_cast<double>(extent(a.shape(), summed));
  if (count_if([most](double v, double m) { return v != 0 && std::abs(v) < most * m; }, a,
               left.scale.expanded(a.shape())) == 0)
    return;
  const Values size = sizes(a);
  const Values total = sum_over(size, summed);
  const Values small = map([u](double v, double t) { return std::abs(v) < u * t ? v : 0; }, a,
                           total.expanded(a.shape()));
  const double noise = u * std::sqrt(static_cast<double>(extent(a.shape(), summed))) / 2;
  if (count_if([noise](double s, double t) { return s > noise * t; },
               sum_over(sizes(small), summed), total) == 0)
    return;
  result.add(
      result.everywhere(),
      [most](double lost, double s) { return std::min(std::abs(lost), most * std::abs(s)); },
      contract(small, finite_part(b), how), result.value);
}

bool is_scaled(const Graph& graph, int id) {
  id = graph.behind_views(id);
  return graph[id].primitive == Primitive::kMultiply &&
         std::ranges::any_of(graph[id].arguments,
                             [&](int each) { return graph.constant_at(each).has_value(); });
}

struct Terms {
  Values count;                   // K, for each result
  Values norm;                    // sqrt(Q)
  double repeats = 1;             // how often each term recurs
  std::function<Values()> total;  // the sum of their sizes
};

void add_summation(const Terms& terms, const Precision& precision, Estimate& result) {
  const double u = precision.accumulate.unit();
  if (precision.intermediate.unit() > u) result.term_norm = terms.norm;
  // Products that underflow are each off by up to the smallest number.
  const double tiny =
      precision.flush ? precision.accumulate.smallest_normal() : precision.accumulate.smallest();
  result.add(
      result.where_alike(),
      [=](double k, double s, double q) {
        return q == 0 ? 0 : std::sqrt(k) * std::max(u * quadrature(s * 0.57735, q * 0.70711), tiny);
      },
      terms.count, result.value, terms.norm);
  if (terms.repeats > 1) {
    result.add(
        result.where_alike(),
        [u, r = terms.repeats](double k, double t) {
          return u * std::sqrt(k * std::min(k, r) / 6) * t;
        },
        terms.count, terms.total());
    return;
  }
  // Q K / S^2 - 1 is the terms' variance over their squared mean; Q is good to five digits.
  const auto is_alike = [u](double k, double s, double q) {
    return k >= kLongSum && (q / s * (q / s) * k) - 1 < (4 * k * u * k * u) + 1e-5;
  };
  if (count_if(is_alike, terms.count, result.value, terms.norm) == 0) return;
  result.add(
      result.everywhere(),
      [=](double k, double s, double q) { return is_alike(k, s, q) ? k * u * s / 4 : 0; },
      terms.count, result.value, terms.norm);
}

// One value that makes up a share of otherwise varied terms rounds alike each time it is added.
void add_common_term(const Terms& terms, const Values& x, Axes axes, double u, Estimate& result) {
  if (terms.repeats > 1) return;
  const double share = commonest_share(x, axes);
  if (share == 0) return;
  result.add(
      result.everywhere(), [=](double k, double s) { return share * k * u * s / 4; }, terms.count,
      result.value);
}

// Tensor cores cut each partial sum toward zero. The factors fit published models of the A100's
// and the H100's, whose largest error on same-sign data is 0.2 K u S.
void add_truncation(const Terms& terms, const Precision& precision, Estimate& result) {
  const double u = precision.accumulate.unit();
  const double short_unit = precision.short_sums ? 0x1p-11 : 0;
  result.add(
      result.everywhere(),
      [=](double k, double s, double q) {
        return std::copysign(((k + 16) * u / 4 + short_unit) * (std::abs(s) + (q / 2)), s);
      },
      terms.count, result.value, terms.norm);
}

}  // namespace

void sum_rule(const Step& step, Estimate& result) {
  const Estimate& x = step.arguments[0];
  const Axes axes = step.node.axes;
  if (x.value.size() == 0) return;
  result.varied = x.varied & ~axes;
  for (const Part& part : x.parts) {
    const Axes linear = part.sharing.axes & axes;
    const Values partial = sum_over(part.spread, linear);
    Values norm = norm_over(partial, axes & ~linear);
    if ((part.sharing.mixed & linear) != 0) norm = at_least(norm, norm_over(part.spread, axes));
    Sharing sharing = part.sharing;
    sharing.squared = sharing.squared && linear == 0;
    result.add(
        sharing, [](double n, double s) { return std::copysign(n, s); }, norm,
        (part.sharing.axes & ~axes) != 0 ? sum_over(partial, axes) : norm);
  }
  if (step.node.discrete) return;
  const auto length = static_cast<double>(extent(x.shape(), axes));
  // Adding zero is exact. The sum of a product is one long sum to a kernel.
  const Values count = map([inner = std::max(x.terms, 1.0)](double n) { return n * inner; },
                           sum_over(map([](double v) { return v != 0; }, x.value), axes));
  // Terms may repeat though the inputs do not: exp turns every zero into one number.
  const Axes varied = length >= kLongSum ? x.varied & varied_axes(x.value) : x.varied;
  const Terms terms{count, norm_over(finite_part(x.value), axes),
                    static_cast<double>(extent(x.shape(), axes & ~varied)),
                    [&] { return sum_over(sizes(x.value), axes); }};
  add_summation(terms, step.precision, result);
  if (step.precision.rounding == Rounding::kTruncate ||
      (x.terms > 0 && step.precision.rounding != Rounding::kNearest)) {
    add_truncation(terms, step.precision, result);
  }
  if (length >= kLongSum) {
    const double u = step.precision.accumulate.unit();
    const Values absorbed =
        map([u](double t, double s) { return std::abs(t) < u * std::abs(s) ? t : 0; }, x.value,
            result.value.expanded(x.shape()));
    result.add(result.everywhere(), sum_over(absorbed, axes));
    add_common_term(terms, x.value, axes, u, result);
  }
  result.round(step.precision.intermediate, step.precision);
  result.surface();
  result.terms = length * std::max(x.terms, 1.0);
}

void contraction_rule(const Step& step, Estimate& result) {
  const Precision& precision = step.precision;
  const Contraction& how = step.node.contraction;
  const Contraction mirrored = how.swapped();
  Estimate a = step.arguments[0];
  Estimate b = step.arguments[1];
  if (a.value.size() == 0 || b.value.size() == 0) return;
  result.varied = how.kept(a.varied) | mirrored.kept(b.varied);
  for (Estimate* operand : {&a, &b}) {
    if (precision.operands_truncated && operand->unit < precision.operand.unit()) {
      result.add(
          result.everywhere(), [u = precision.operand.unit()](double s) { return u * s; },
          result.value);
    }
    operand->store(precision.operand, precision);
    if (!operand->parts.empty())
      result.sources = std::min(result.sources, static_cast<double>(operand->value.size()));
  }
  // A kernel may apply a constant factor to the other operand, and round that.
  if (is_scaled(step.graph, step.node.arguments[0]) ||
      is_scaled(step.graph, step.node.arguments[1])) {
    result.sources =
        std::min(result.sources, static_cast<double>(std::min(a.value.size(), b.value.size())));
  }
  const Scaled left(a.value, how.summed());
  const Scaled right(b.value, mirrored.summed());
  carry_through(a, right, how, result);
  carry_through(b, left, mirrored, result);
  add_product_of_errors(a, b, how, result);

  const auto length = static_cast<double>(extent(a.shape(), how.summed()));
  const Axes regular = how.summed() & ~a.varied & ~mirrored.opposite(b.varied);
  const Terms terms{Values::constant(result.shape(), length),
                    rough_product(left, right, how, Form::kSquared),
                    static_cast<double>(extent(a.shape(), regular)),
                    [&] { return rough_product(left, right, how, Form::kSize); }};
  add_summation(terms, precision, result);
  if (precision.rounding != Rounding::kNearest) add_truncation(terms, precision, result);
  if (length >= kLongSum) {
    add_absorbed(left, b.value, how, precision.accumulate.unit(), result);
    add_absorbed(right, a.value, mirrored, precision.accumulate.unit(), result);
  }
  result.round(precision.intermediate, precision);
  result.surface();
  result.terms = length;
}

}  // namespace opcheck
