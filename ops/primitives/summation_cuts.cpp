#include "ops/primitives/summation_cuts.h"

#include <numbers>

#include "ops/graph/graph.h"
#include "ops/primitives/error_sizes.h"

namespace opcheck {
namespace {

// The mean square of the real errors over the predicted ones, in one row.
double squared_factor(const CoreSums& sums, std::span<const double> row,
                      const std::vector<double>& columns) {
  using Sums = std::array<double, limits::kBiasColumns>;
  Sums cut;
  multiply_row(sums, row, columns.data(), cut);
  Sums total{};
  Sums squares{};
  Sums signs{};
  for (size_t k = 0; k < row.size(); ++k) {
    for (size_t j = 0; j < cut.size(); ++j) {
      const double term = row[k] * columns[(k * cut.size()) + j];
      total[j] += term;
      squares[j] += term * term;
      signs[j] += (term > 0 ? 1.0 : 0.0) - (term < 0 ? 1.0 : 0.0);
    }
  }
  double mean = 0;
  for (size_t j = 0; j < cut.size(); ++j) {
    const CutError error =
        cut_error(sums, static_cast<double>(row.size()), total[j], std::sqrt(squares[j]), signs[j]);
    const double z = (cut[j] - total[j]) / quadrature(error.random, error.systematic);
    // Underflow has its own part of the budget.
    const bool counts = is_finite(z) && std::abs(total[j]) > kF32.smallest_normal();
    mean += counts ? z * z / limits::kBiasColumns : 0;
  }
  return mean;
}

}  // namespace

std::optional<CoreSums> core_sums_of(const Step& step) {
  const Precision& precision = step.precision;
  if (precision.rounding == Rounding::kNearest || precision.accumulate != kF32) return std::nullopt;
  CoreSums sums{precision.has_fp8 ? kH100Fp8 : kA100Tf32, precision.promote_every};
  for (size_t i = 0; i < step.node.arguments.size() && i < 2; ++i) {
    const Node& source = step.graph[step.graph.behind_views(step.node.arguments[i])];
    if (source.is("input") && is_float(source.dtype))
      sums.min_exponents[i] = std::max(format_of(source.dtype).min_exponent, kF32.min_exponent);
  }
  return sums;
}

CutError cut_error(const CoreSums& sums, double count, double total, double norm, double signs) {
  // On average, the largest power of two in a number is this share of it.
  constexpr double kPower = 1 / (2 * std::numbers::ln2);
  const auto step = static_cast<double>(sums.core.terms);
  const double stretch =
      sums.promote_every > 0 ? std::min(static_cast<double>(sums.promote_every), count) : count;
  const double share = count > 0 ? stretch / count : 0;
  // The mean size of a stretch's running total: its trend, and a random walk about that.
  const double trend = total * share / 2;
  const double partial = quadrature(trend, norm * std::sqrt(share) / 2);
  const double digit = kPower * partial / static_cast<double>(int64_t{1} << sums.core.bits);
  const double by_totals = count / step * kPower * trend * kF32.unit();
  return {digit * std::sqrt(count) / 2, (signs * digit / 2) + by_totals};
}

Values cut_factors(const CoreSums& sums, const Values& a, const Values& b) {
  constexpr int64_t kCount = limits::kBiasColumns;
  const int64_t height = a.shape()[1];
  const int64_t length = a.shape()[2];
  const int64_t width = b.shape()[2];
  std::vector<double> squares(a.shape()[0] * height);
  const auto measure = [&](int64_t begin, int64_t end) {
    std::vector<double> columns(length * kCount);
    std::vector<double> spare(length);
    for (int64_t at = begin; at < end; ++at) {
      const int64_t matrix = at / height * b.strides()[0];
      for (int64_t i = 0; (at == begin || at % height == 0) && i < length * kCount; ++i) {
        columns[i] = b.at_offset(matrix + (i / kCount * b.strides()[1]) +
                                 (i % kCount * width / kCount * b.strides()[2]));
      }
      squares[at] = squared_factor(
          sums, std::span(a.read(at * length, length, spare.data()), length), columns);
    }
  };
  parallel_for(std::ssize(squares), 1 + (detail::kThreadGrain / kCount / length), measure);
  // A few sums say little, and leave the factor near 1.
  const auto distinct = static_cast<double>(std::min(width, kCount));
  double all = limits::kCutPrior;
  for (const double square : squares) all += distinct * std::min(square, limits::kMostCommonCut);
  const double common =
      std::sqrt(all / (limits::kCutPrior + (distinct * static_cast<double>(squares.size()))));
  return generate({a.shape()[0], height, 1}, [&](int64_t at) {
    const double own = std::sqrt(squares[at]);
    return std::max(own > limits::kCutByChance * common ? own : common, limits::kLeastCut);
  });
}

}  // namespace opcheck
