#include "ops/primitives/summation.h"

#include "ops/primitives/parts.h"
#include "ops/primitives/summation_cuts.h"
#include "ops/tensor/indexing.h"

namespace opcheck {

// In RMS errors, for each result. It has that of its row, or that of its column.
struct Bias {
  Values of_row;
  Values of_column;
};

struct Terms {
  Values count;  // K
  Values norm;   // sqrt(Q)
  Bias bias;
  double parts = 1;
  bool truncated = false;  // by tensor cores
  bool rounded = false;    // each is stored before it is added
  // On tensor cores.
  std::optional<CoreSums> core;
  Values signs;   // the sum of the terms' signs
  Values factor;  // the measured one
};

namespace {

// An operand, scaled along the summed axes so that its squares exist.
struct Scaled {
  Scaled(const Values& operand, Axes summed) : values(operand) {
    const auto largest = [summed](const auto& x) {
      // The inverse of a normal number exists.
      return map_to<double>(
          [](double m) { return m > 0 ? std::max(m, std::numeric_limits<double>::min()) : 1; },
          largest_finite_over(x.front(x.repeated_axes()), summed));
    };
    scale = (operand.is_compact() ? largest(operand.floats()) : largest(operand))
                .expanded(collapsed(operand.shape(), summed));
  }

  // The square of a product of two numbers below this would underflow in f32.
  static constexpr double kSmallForFloat = 0x1p-31;

  bool fits_float() const {
    return 0 ==
           count_if([](double v, double m) { return v != 0 && std::abs(v) < kSmallForFloat * m; },
                    values, scale.expanded(values.shape()));
  }
  template <class T>
  Array<T> squares() const {
    return map_to<T>(
        [](double v, double inverse) {
          const double share = std::abs(v) * inverse;
          const bool counts = is_finite(v) && (sizeof(T) == 8 || share >= kSmallForFloat);
          return counts ? share * share : 0;
        },
        values, map([](double m) { return 1 / m; }, scale).expanded(values.shape()));
  }

  Values values;
  Values scale;
};

// sqrt(Q) of a product, to five digits.
Values norm_of_terms(const Scaled& a, const Scaled& b, const Contraction& how) {
  const auto unscaled = [&](const auto& total) {
    return map_to<double>([](double q, double m, double n) { return std::sqrt(q) * m * n; }, total,
                          how.broadcast_over(a.scale, total.shape()),
                          how.swapped().broadcast_over(b.scale, total.shape()));
  };
  const Array<float> total = contract(a.squares<float>(), b.squares<float>(), how);
  // What f32 left out matters only to a sum that is itself tiny.
  const bool has_tiny = count_if([](float q) { return q < Scaled::kSmallForFloat; }, total) > 0;
  if (!has_tiny || (a.fits_float() && b.fits_float())) return unscaled(total);
  return unscaled(contract(a.squares<double>(), b.squares<double>(), how));
}

Array<float> signs_of(const Values& x) {
  return map_to<float>([](double v) { return (v > 0 ? 1 : 0) - (v < 0 ? 1 : 0); }, x);
}

void add_cuts(const Step& step, const Terms& terms, const CoreSums& sums, OwnError& error) {
  const auto with = [&](const Values& before, double CutError::* part) {
    return map(
        [=](double other, double k, double s, double q, double signs, double factor) {
          const double cut = limits::kCutMargin * factor * cut_error(sums, k, s, q, signs).*part;
          return std::copysign(quadrature(other, cut), cut);
        },
        before ? before : Values::constant(step.y.shape(), 0), terms.count, step.y, terms.norm,
        terms.signs, terms.factor);
  };
  error.random = with(error.random, &CutError::random);
  error.systematic = with(error.systematic, &CutError::systematic);
}

OwnError error_of_adding(const Step& step, const Terms& terms) {
  if (step.is_partial) return {.terms = std::make_shared<const Terms>(terms)};
  const Precision& precision = step.precision;
  const double u = precision.accumulate.unit();
  // Terms that underflow are each off by up to the smallest number.
  const double tiny = std::max(precision.smallest(precision.accumulate),
                               terms.rounded ? precision.smallest(precision.intermediate) : 0);
  const auto adding = [=](double k, double s, double q) {
    const double partial = quadrature(s / std::sqrt(3.0), q / std::sqrt(2.0));
    return q == 0 ? 0 : std::sqrt(k) * std::max(u * partial, tiny);
  };
  const double stored = terms.rounded ? precision.intermediate.unit() : 0;
  OwnError error = rounding_and(
      step,
      map([=](double k, double s, double q) { return quadrature(adding(k, s, q), stored * q); },
          terms.count, step.y, terms.norm));
  const auto is_biased = [](const Values& x) {
    return largest_size(std::identity(), x.front(x.repeated_axes())) > 0;
  };
  const bool cuts_totals =
      precision.rounding == Rounding::kTruncate || (terms.truncated && !terms.core);
  if (cuts_totals || is_biased(terms.bias.of_row) || is_biased(terms.bias.of_column)) {
    const double per_term = cuts_totals ? limits::kTruncationPerTerm * u : 0;
    const auto systematic = [=](double k, double s, double q, double row, double column) {
      const double cut = (k + limits::kTruncationExtraTerms) * per_term * (std::abs(s) + (q / 2));
      return std::copysign(quadrature(cut, std::max(row, column) * adding(k, s, q)), s);
    };
    error.systematic =
        map(systematic, terms.count, step.y, terms.norm, terms.bias.of_row, terms.bias.of_column);
  }
  if (terms.core) add_cuts(step, terms, *terms.core, error);
  return error;
}

// The constant that the standard form has moved from a sum to its terms.
double factor_moved_in(const Step& step) {
  const Graph& graph = step.graph;
  double factor = 1;
  for (const int argument : step.node.arguments) {
    const Node* node = &graph[graph.behind_views(argument)];
    while (node->fused && node->is("multiply")) {
      factor *= graph.constant_at(node->arguments[1]).value_or(1);
      node = &graph[graph.behind_views(node->arguments[0])];
    }
  }
  return factor;
}

// The bias that each result has from its row of `a`.
Values bias_from(const Values& a, const Values& b, const Contraction& how, const Step& step) {
  const Format& format = step.precision.accumulate;
  if (step.skips_bias || extent(a.shape(), how.summed()) < limits::kShortestBiasedSum)
    return Values::constant(how.result_shape(a.shape(), b.shape()), 0);
  return Stacking(how, a.shape(), b.shape()).apply(a, b, [&](const Values& x, const Values& y) {
    return bias_of_rows(x, y, format, factor_moved_in(step))
        .expanded({x.shape()[0], x.shape()[1], y.shape()[2]});
  });
}

// The factor that each result has from its row of `a`.
Values cut_factors_from(const Values& a, const Values& b, const Contraction& how,
                        const CoreSums& sums) {
  return Stacking(how, a.shape(), b.shape()).apply(a, b, [&](const Values& x, const Values& y) {
    return cut_factors(sums, x, y).expanded({x.shape()[0], x.shape()[1], y.shape()[2]});
  });
}

}  // namespace

OwnError sum_error(const Step& step) {
  const Values& x = step.x[0];
  const Axes axes = step.node.axes();
  if (x.size() == 0) return {};
  // Adding zero is exact. To a kernel, the sum of a product is one long sum.
  const auto inner = static_cast<double>(step.graph[step.node.arguments[0]].terms);
  const Scaled scaled(x, axes);
  Terms terms{
      .count = sum_over(map([=](double v) { return v != 0 ? std::max(inner, 1.0) : 0; }, x), axes),
      .norm = map([](double q, double m) { return std::sqrt(q) * m; },
                  sum_over(scaled.squares<double>(), axes), scaled.scale),
      .truncated = inner > 0 && step.precision.rounding != Rounding::kNearest,
      .core = inner > 0 ? core_sums_of(step) : std::nullopt};
  if (terms.core) {
    // The products' signs are not known. At worst each has that of its inner sum.
    terms.signs =
        sum_over(map_to<double>([=](float sign) { return sign * inner; }, signs_of(x)), axes);
    terms.factor = Values::constant(step.y.shape(), 1);
  }
  // As a product with ones.
  Contraction how;
  Shape ones;
  for (size_t i = 0; i < x.shape().size(); ++i) {
    how.left += static_cast<char>('a' + i);
    (has_axis(axes, i) ? how.right : how.result) += how.left.back();
    if (has_axis(axes, i)) ones.push_back(x.shape()[i]);
  }
  const Values bias = bias_from(x, Values::constant(ones, 1), how, step);
  terms.bias.of_row = terms.bias.of_column = bias.reshaped(step.y.shape());
  return error_of_adding(step, terms);
}

OwnError contraction_error(const Step& step) {
  const Contraction& how = step.node.contraction();
  const Values& a = step.x[0];
  const Values& b = step.x[1];
  if (a.size() == 0 || b.size() == 0) return {};
  Terms terms{.count = Values::constant(step.y.shape(), static_cast<double>(step.node.terms)),
              .norm = norm_of_terms({a, how.summed()}, {b, how.swapped().summed()}, how),
              .bias = {bias_from(a, b, how, step), bias_from(b, a, how.swapped(), step)},
              .truncated = step.precision.rounding != Rounding::kNearest,
              .rounded = step.node.number != 0 || step.stores_terms,
              .core = core_sums_of(step)};
  if (terms.core) {
    terms.signs = converted<double>(contract(signs_of(a), signs_of(b), how));
    terms.factor = map([](double row, double column) { return std::max(row, column); },
                       cut_factors_from(a, b, how, *terms.core),
                       cut_factors_from(b, a, how.swapped(), terms.core->swapped()));
  }
  return error_of_adding(step, terms);
}

// FFT and Winograd convolutions are about as accurate as the plain sum, but each element of a plane
// gets the error of a typical one.
static Values with_error_of_transforms(const Step& step, const Values& norm, const Values& own) {
  const Shape& shape = step.node.shape;
  const Convolution& how = step.node.convolution();
  const Shape taps = spatial(how.parts(step.x[0].shape(), step.x[1].shape(), shape)[1]);
  if (element_count(taps) == 1 || element_count(how.stride) != 1) return own;
  const Axes plane = all_axes(shape) & ~Axes{3};
  const bool is_winograds =
      taps.size() > 1 && std::ranges::max(taps) <= limits::kLargestWinogradFilter;
  const double winograds =
      quadrature(limits::kWinogradRoundings,
                 limits::kSpreadRoundings * std::sqrt(static_cast<double>(step.node.terms)));
  const double u =
      step.precision.compute.unit() * (is_winograds ? winograds : limits::kSpreadRoundings);
  const Values typical = map([u](double y, double q) { return u * std::max(y, q); },
                             rms_over(step.y, plane), rms_over(norm, plane));
  return map([](double a, double b) { return std::max(a, b); }, own, typical.expanded(shape));
}

OwnError convolution_error(const Step& step) {
  const Node& node = step.node;
  if (step.x[0].size() == 0 || step.x[1].size() == 0 || step.y.size() == 0) return {};
  const Scaled a(step.x[0], all_axes(step.x[0].shape()));
  const Scaled b(step.x[1], all_axes(step.x[1].shape()));
  // Stretches of the operands stand in for the terms of a sum: they repeat as often.
  const auto stretches = [length = node.terms](const Values& x, int64_t count) {
    const Values dense = x.dense();
    return generate({1, count, length}, [&](int64_t i) {
      return dense.data()[((i / length * x.size() / count) + (i % length)) % x.size()];
    });
  };
  const Values rows = stretches(step.x[0], limits::kBiasColumns);
  const Values columns = stretches(step.x[1], limits::kBiasColumns).permuted({0, 2, 1});
  const double bias =
      node.terms < limits::kShortestBiasedSum
          ? 0
          : largest_size(std::identity(), bias_of_rows(rows, columns, step.precision.accumulate,
                                                       factor_moved_in(step)));
  const Values everywhere = Values::constant(node.shape, bias);
  Terms terms{
      .count = Values::constant(node.shape, static_cast<double>(node.terms)),
      .norm =
          map([scale = a.scale[0] * b.scale[0]](double q) { return std::sqrt(q) * scale; },
              convolved(a.squares<double>(), b.squares<double>(), node.shape, node.convolution())),
      .bias = {everywhere, everywhere},
      .truncated = step.precision.rounding != Rounding::kNearest,
      .core = core_sums_of(step)};
  if (const Values swing = swing_of_partial_sums(step.x[0], step.x[1], node)) {
    terms.norm = map([](double q, double s) { return q > 0 && is_finite(s) ? std::max(q, s) : q; },
                     terms.norm, swing);
  }
  if (terms.core) {
    terms.signs = convolved(converted<double>(signs_of(step.x[0])),
                            converted<double>(signs_of(step.x[1])), node.shape, node.convolution());
    const Values factors = cut_factors(*terms.core, rows, columns);
    terms.factor = Values::constant(node.shape, largest_size(std::identity(), factors));
  }
  OwnError error = error_of_adding(step, terms);
  if (!step.is_partial) error.random = with_error_of_transforms(step, terms.norm, error.random);
  return error;
}

std::shared_ptr<const Terms> both_terms(const Terms& a, const Terms& b) {
  const auto larger = [](double p, double q) { return std::max(p, q); };
  Terms both = a;
  both.count = map(std::plus(), a.count, b.count);
  both.norm = map([](double p, double q) { return quadrature(p, q); }, a.norm, b.norm);
  both.bias = {map(larger, a.bias.of_row, b.bias.of_row),
               map(larger, a.bias.of_column, b.bias.of_column)};
  both.parts += b.parts;
  if (a.core) both.signs = map(std::plus(), a.signs, b.signs);
  if (a.core) both.factor = map(larger, a.factor, b.factor);
  return std::make_shared<const Terms>(std::move(both));
}

// A bias grows as K, and an RMS error as its root.
OwnError total_error(const Step& step, const Terms& terms) {
  Terms all = terms;
  for (Values* bias : {&all.bias.of_row, &all.bias.of_column})
    *bias = map([more = std::sqrt(terms.parts)](double b) { return more * b; }, *bias);
  return error_of_adding(step, all);
}

OwnError scatter_error(const Step& step) {
  const auto onto = [&](const auto& of, double (*combine)(double, double)) {
    return scattered(map(of, step.x[0]), step.x[1], map(of, step.x[2]), step.node.slice().axis,
                     combine);
  };
  const auto add = [](double a, double b) { return a + b; };
  const Values none = Values::constant(step.y.shape(), 0);
  const Values count = onto([](double v) { return v != 0; }, add);
  OwnError error =
      error_of_adding(step, {.count = map([](double k) { return std::max(k - 1, 0.0); }, count),
                             .norm = onto(std::identity(), quadrature),
                             .bias = {none, none}});
  // Terms that repeat round alike, and f32 shows how far. Other formats are scaled from it.
  const Values single =
      onto(std::identity(), [](double a, double b) { return round_to(kF32, a + b); });
  const double scale = limits::kBiasMargin * step.precision.accumulate.unit() / kF32.unit();
  const auto bias = [scale](double k, double rounded, double y, double more) {
    const bool counts = k >= limits::kShortestBiasedSum && is_finite(rounded - y);
    return std::copysign(quadrature(counts ? scale * (rounded - y) : 0, more), y);
  };
  error.systematic = map(bias, count, single, step.y, error.systematic ? error.systematic : none);
  return error;
}

// A total passes its error on to all that follow, so that error counts as systematic.
OwnError running_sum_error(const Step& step) {
  const Format format = step.precision.accumulate;
  const double u = format.unit();
  const double cut = step.precision.rounding == Rounding::kTruncate ? u : 0;
  const auto measure = [=](Lines lines, std::span<double> sizes) {
    double count = 0;
    double norm = 0;     // of the terms
    double partial = 0;  // of the totals
    double sum_of_totals = 0;
    double rounded = 0;
    double bias = 0;
    for (size_t i = 0; i < sizes.size(); ++i) {
      const double term = lines[0][i];
      const double total = lines[1][i];
      if (term != 0) {
        count += norm > 0 ? 1 : 0;
        partial = norm > 0 ? quadrature(partial, total) : 0;
        norm = quadrature(norm, term);
        sum_of_totals += std::abs(total);
      }
      rounded = round_to(format, rounded + term);
      if (count >= limits::kShortestBiasedSum && is_finite(rounded))
        bias = std::max(bias, limits::kBiasMargin * std::abs(rounded - total));
      const double any_order =
          std::sqrt(count) * quadrature(total / std::sqrt(3.0), norm / std::sqrt(2.0));
      sizes[i] =
          std::copysign(std::max({u * any_order, u * partial, bias, cut * sum_of_totals}), total);
    }
  };
  // A chunked scan may take a total as the difference of two larger ones. That is no reason for a
  // total of small terms to lose most of its digits.
  const int64_t axis = step.node.slice().axis;
  const auto spread = [u](Lines lines, std::span<double> sizes) {
    double norm = 0;
    for (size_t i = 0; i < sizes.size(); ++i) {
      norm = quadrature(norm, lines[0][i]);
      sizes[i] = std::min(limits::kSpreadRoundings * u * lines[1][i], limits::kMostSpread * norm);
    }
  };
  const Values typical = rms_over(step.y, axis_bit(axis)).expanded(step.y.shape());
  return {one_rounding(step).rounding, along_lines({step.x[0], typical}, axis, spread),
          along_lines({step.x[0], step.y}, axis, measure)};
}

}  // namespace opcheck
