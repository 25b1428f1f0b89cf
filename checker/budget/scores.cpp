#include "checker/budget/scores.h"

namespace opcheck {
namespace {

// NaN and infinity are classified before anything is compared.
double special_ratio(double got, double value, double allowed, const Format& format) {
  const double beyond = std::copysign(kInfinity, value);
  const bool may_overflow = std::abs(value) + allowed >= format.largest;
  if (std::isnan(value)) return std::isnan(got) ? 0 : kInfinity;
  // Such an element is counted apart, and makes the check inconclusive.
  if (is_finite(value) && !is_finite(allowed)) return 0;
  if (std::isnan(got)) return may_overflow && !format.has_infinity ? 0 : kInfinity;
  if (std::isinf(got)) return may_overflow && got == beyond ? 0 : kInfinity;
  // Conversions to fp8 may saturate.
  if (format.fraction_bits < kBF16.fraction_bits && may_overflow &&
      got == std::copysign(format.largest, beyond))
    return 0;
  if (std::isinf(value)) return kInfinity;
  if (got == value) return 0;
  return std::abs(got - value) / allowed;
}

bool is_ordinary(double got, double value, double allowed, double largest) {
  return std::abs(got) < largest && is_finite(value) && allowed > 0 && is_finite(allowed);
}

using Sums = PartScores::Sums;

void add_to(Sums& sums, const Sums& more) {
  for (double Sums::* each : {&Sums::count, &Sums::squares, &Sums::signal, &Sums::clear,
                              &Sums::bias, &Sums::bias_rounded, &Sums::height})
    sums.*each += more.*each;
}

Sums sums_of(const Values& got, const Expected& expected) {
  // Parts of a fixed size, so that the sums do not depend on the number of threads.
  constexpr int64_t kPart = detail::kThreadGrain;
  std::vector<Sums> parts((got.size() + kPart - 1) / kPart);
  const auto block = [&](int64_t at, int64_t count, const double* g, const double* v,
                         const double* s) {
    const Format format = expected.format();
    Sums sums;
    for (int64_t i = 0; i < count; ++i) {
      if (!is_ordinary(g[i], v[i], s[i], format.largest)) continue;
      const double inverse = 1 / std::max(s[i], 0x1p-1000);
      const double z = (g[i] - v[i]) * inverse;
      const double height = std::abs(v[i]) * inverse;
      sums.count += 1;
      sums.squares += z * z;
      sums.signal += height * height;
      if (!(height > limits::kElement)) continue;
      const double sign = std::copysign(1.0, v[i]);
      sums.clear += 1;
      sums.bias += z * sign;
      sums.bias_rounded += (g[i] - round_to(format, v[i])) * inverse * sign;
      sums.height += height;
    }
    add_to(parts[at / kPart], sums);
  };
  parallel_for(std::ssize(parts), 1, [&](int64_t begin, int64_t end) {
    detail::for_blocks(begin * kPart, std::min(end * kPart, got.size()), block, got, expected.value,
                       expected.rms_error);
  });
  Sums all;
  for (const Sums& part : parts) add_to(all, part);
  return all;
}

Scores with_statistics(const PartScores& whole) {
  Scores scores = whole.elements;
  const Sums& sums = whole.sums;
  if (sums.count >= limits::kEnoughElements) {
    const double limit = std::pow(limits::kRootMeanSquare, 2) +
                         (limits::kSquareDeviations * whole.averages.square_deviation());
    scores.root_mean_square = std::sqrt(sums.squares / sums.count / limit);
    scores.smallest_fault =
        std::min(scores.smallest_fault, std::sqrt(limit * sums.count / sums.signal));
  }
  if (sums.clear == 0) return scores;
  const double limit =
      limits::kMeanError + std::max(limits::kMeanErrorByChance / std::sqrt(sums.clear),
                                    limits::kMeanErrorDeviations * whole.averages.bias_deviation());
  const double bias =
      std::abs(sums.bias_rounded) < std::abs(sums.bias) ? sums.bias_rounded : sums.bias;
  scores.bias = bias / sums.clear / limit;
  scores.smallest_fault = std::min(scores.smallest_fault, limit * sums.clear / sums.height);
  return scores;
}

// The largest error that an element may have, from its value and its RMS error.
struct Allowance {
  explicit Allowance(const Criterion& criterion)
      : tolerance(criterion.tolerance.value_or(Tolerance{})),
        rms_errors(criterion.tolerance ? 0 : limits::kElement),
        format(format_of(criterion.expected->dtype)) {
    // The exact values are themselves good to one ulp of f64.
    if (tolerance.ulps > 0 && format == kF64) tolerance.ulps += 1;
  }

  double operator()(double value, double rms_error) const {
    const double stated =
        (tolerance.relative * std::abs(value)) + (tolerance.ulps * format.ulp(value));
    return tolerance.absolute + (is_finite(value) ? stated : 0) +
           (rms_errors > 0 ? rms_errors * rms_error : 0);
  }

  Tolerance tolerance;
  double rms_errors;
  Format format;
};

double median(std::vector<double> numbers) {
  std::ranges::sort(numbers);
  return numbers.empty() ? kNaN : numbers[numbers.size() / 2];
}

// The median of allowed / |value| over a sample of the elements.
double typical_share(const Expected& expected, const Allowance& allowed) {
  constexpr int64_t kSample = 63;
  const Values& value = expected.value;
  std::vector<double> shares;
  for (int64_t i = 0, count = std::min(kSample, value.size()); i < count; ++i) {
    const int64_t at = i * value.size() / count;
    const double share = allowed(value[at], expected.rms_error[at]) / std::abs(value[at]);
    if (is_finite(share)) shares.push_back(share);
  }
  return median(std::move(shares));
}

// NaN if any element needs to be classified.
double largest_plain_ratio(const Values& got, const Expected& expected, const Allowance& allowed) {
  return largest_size(
      [allowed, largest = expected.format().largest](double g, double v, double s) {
        return is_ordinary(g, v, allowed(v, s), largest) ? (g - v) / allowed(v, s) : kNaN;
      },
      got, expected.value, expected.rms_error);
}

}  // namespace

Values admitted(const Values& given, const Criterion& criterion) {
  const Expected& expected = *criterion.expected;
  if (expected.ranking) return expected.ranking->admitted(given, expected.value);
  if (expected.packing) return expected.packing->admitted(given);
  // Without a NaN of its own, a dtype has no code for 0 / 0, and any will do.
  const bool has_nan = is_float(expected.dtype) && format_of(expected.dtype).has_nan;
  Values got = has_nan ? given
                       : map([](double g, double v) { return std::isnan(v) ? v : g; }, given,
                             expected.value);
  if (!expected.lowest || criterion.tolerance) return got;
  // A wide dtype also has numbers between those of the grid.
  const bool is_whole = !expected.is_exact;
  return map(
      [is_whole, is_grid = is_minifloat(expected.dtype)](double g, double v, double low,
                                                         double high) {
        const bool counts = is_grid || (is_whole && g == std::trunc(g)) || g <= low || g >= high;
        return counts && is_finite(v) ? v + (g - std::clamp(g, low, high)) : g;
      },
      got, expected.value, expected.lowest, expected.highest);
}

Values Criterion::allowed() const {
  return map(Allowance(*this), expected->value, expected->rms_error);
}

Values error_ratios(const Values& got, const Criterion& criterion) {
  const Expected& expected = *criterion.expected;
  return map(
      [allowed = Allowance(criterion), format = expected.format()](double g, double v, double s) {
        return special_ratio(g, v, allowed(v, s), format);
      },
      admitted(got, criterion), expected.value, expected.rms_error);
}

PartScores score_part(const Values& given, const Criterion& criterion) {
  const Expected& expected = *criterion.expected;
  PartScores part{.averages = expected.averages,
                  .size = given.size(),
                  .has_tolerance = criterion.tolerance.has_value()};
  if (part.size == 0) return part;
  Scores& scores = part.elements;
  const Values got = admitted(given, criterion);
  const Allowance allowed(criterion);
  scores.largest = largest_plain_ratio(got, expected, allowed);
  if (!(scores.largest <= 1)) {
    const Values ratios = error_ratios(given, criterion);
    scores.largest = largest_size([](double r) { return r; }, ratios);
    scores.over = count_if([](double r) { return r > 1; }, ratios);
    scores.unbounded = count_if([allowed](double v, double s) { return !is_finite(allowed(v, s)); },
                                expected.value, expected.rms_error);
  }
  const double height = largest_size(
      [allowed](double v, double s) {
        return is_finite(v) && is_finite(allowed(v, s)) && v != 0 ? v / allowed(v, s) : 0;
      },
      expected.value, expected.rms_error);
  scores.smallest_fault = 1 / height;
  scores.smallest_lone_fault = typical_share(expected, allowed);
  if (!criterion.tolerance && !criterion.elements_only) part.sums = sums_of(got, expected);
  const auto excludes_zero = [](double low, double high) { return low > 0 || high < 0; };
  part.may_be_zero =
      expected.lowest && count_if(excludes_zero, expected.lowest, expected.highest) == 0;
  if (scores.smallest_fault < 1 && !part.may_be_zero) return part;
  const auto is_nonzero = [noise = limits::kElement * expected.fp64_share](double v, double s) {
    return is_finite(v) && std::abs(v) > noise * s;
  };
  part.nonzero = count_if(is_nonzero, expected.value, expected.rms_error);
  part.nans = count_if([](double v) { return std::isnan(v); }, expected.value);
  return part;
}

Scores score_of_parts(const std::vector<PartScores>& parts) {
  PartScores whole;
  std::vector<double> shares;
  for (const PartScores& part : parts) {
    const Scores& own = part.elements;
    whole.elements.largest = std::max(whole.elements.largest, own.largest);
    whole.elements.over += own.over;
    whole.elements.unbounded += own.unbounded;
    whole.elements.smallest_fault = std::fmin(whole.elements.smallest_fault, own.smallest_fault);
    if (is_finite(own.smallest_lone_fault)) shares.push_back(own.smallest_lone_fault);
    add_to(whole.sums, part.sums);
    for (int64_t PartScores::* each : {&PartScores::size, &PartScores::nonzero, &PartScores::nans})
      whole.*each += part.*each;
    whole.averages.join(part.averages);
  }
  if (whole.size == 0) return {};
  Scores scores = with_statistics(whole);
  scores.smallest_lone_fault = median(std::move(shares));
  const bool is_gross =
      scores.root_mean_square > limits::kBeyondDoubt && 2 * scores.over > whole.size;
  scores.in_doubt = !parts[0].has_tolerance && !is_gross &&
                    (scores.largest > (whole.size > limits::kFewElements ? 1 : limits::kDoubt) ||
                     std::max(scores.root_mean_square, std::abs(scores.bias)) > limits::kDoubt ||
                     std::min(scores.smallest_fault, 1 / scores.smallest_fault) > limits::kDoubt);
  if (std::ranges::all_of(parts, &PartScores::may_be_zero)) scores.smallest_fault = kInfinity;
  scores.zeros_would_pass =
      !(scores.smallest_fault < 1) && (whole.nonzero > 0 || whole.nans == whole.size);
  return scores;
}

Scores score(const Values& got, const Criterion& criterion) {
  return score_of_parts({score_part(got, criterion)});
}

}  // namespace opcheck
