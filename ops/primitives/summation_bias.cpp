// Each row is added up in a few orders, against a few columns. A kernel may scale its terms, which
// changes how they round, so each column also gets a factor of its own. The first ones leave the
// terms as they are written: those of few bits all lose the same low ones, which a factor hides.
#include "ops/primitives/error_sizes.h"
#include "ops/primitives/summation.h"

namespace opcheck {
namespace {

constexpr int kColumns = limits::kBiasColumns;
constexpr int kOrders = 3;     // forward, backward, and as vector lanes take them
constexpr int kAsWritten = 2;  // columns: with the factor that was moved into the sum, and without
using limits::kVectorLanes;

using Columns = std::array<double, kColumns>;

// A power of two that brings the largest term near 1, so that squares exist.
double inverse_scale(std::span<const double> terms) {
  double largest = 0;
  for (const double term : terms) largest = std::abs(term) > largest ? std::abs(term) : largest;
  return is_finite(largest) && is_finite(1 / largest) ? std::ldexp(1.0, -std::ilogb(largest)) : 0;
}

Columns factors_for(double moved_in) {
  Columns factors;
  for (int i = 0; i < kColumns; ++i) factors[i] = std::exp2(static_cast<double>(i) / kColumns);
  int exponent = 0;
  const double undone = 1 / std::frexp(std::abs(moved_in), &exponent);
  if (undone > 1 && undone < 2) factors[1] = undone;
  return factors;
}

std::vector<Columns> chosen_columns(const Values& b, int64_t batch, const Columns& factors) {
  const int64_t length = b.shape()[1];
  const int64_t count = b.shape()[2];
  std::vector<Columns> columns(length);
  std::vector<double> column(length);
  for (int i = 0; i < kColumns; ++i) {
    const int64_t first = (batch * b.strides()[0]) + (i * count / kColumns * b.strides()[2]);
    for (int64_t k = 0; k < length; ++k) column[k] = b.at_offset(first + (k * b.strides()[1]));
    const double factor = inverse_scale(column) * factors[i];
    for (int64_t k = 0; k < length; ++k) columns[k][i] = column[k] * factor;
  }
  return columns;
}

struct Accumulator {
  // Each total loses the `dropped` lowest bits of a double. Ties go to even, which is itself a bias
  // where every term makes one.
  void add(double x, const Columns& column, int dropped) {
    const uint64_t low = (uint64_t{1} << dropped) - 1;
    for (int i = 0; i < kColumns; ++i) {
      const double term = x * column[i];
      const auto bits = std::bit_cast<uint64_t>(total[i] + term);
      const auto rounded =
          std::bit_cast<double>((bits + (low / 2) + ((bits >> dropped) & low & 1)) & ~low);
      error[i] += (rounded - total[i]) - term;
      total[i] = rounded;
    }
  }
  Columns total{};
  Columns error{};
};

// Each sum's error away from zero, in RMS errors.
using Errors = std::array<std::array<float, kColumns>, kOrders>;

Errors errors_of(std::span<const double> row, const std::vector<Columns>& columns,
                 const Format& format) {
  const int64_t length = std::ssize(row);
  const int dropped = kF64.fraction_bits - format.fraction_bits;
  const double scale = inverse_scale(row);
  std::array<Accumulator, kOrders> sums;
  Columns squares{};
  for (int64_t k = 0, back = length - 1, lane = 0; k < length; ++k, --back) {
    sums[0].add(row[k] * scale, columns[k], dropped);
    sums[1].add(row[back] * scale, columns[back], dropped);
    sums[2].add(row[lane] * scale, columns[lane], dropped);
    lane = lane + kVectorLanes < length ? lane + kVectorLanes : (lane % kVectorLanes) + 1;
    for (int i = 0; i < kColumns; ++i)
      squares[i] += row[k] * scale * columns[k][i] * (row[k] * scale * columns[k][i]);
  }
  Errors errors{};
  for (int i = 0; i < kColumns; ++i) {
    const double total = sums[0].total[i];
    const double rms_error = format.unit() * std::sqrt(static_cast<double>(length) *
                                                       ((total * total / 3) + (squares[i] / 2)));
    for (int order = 0; order < kOrders; ++order) {
      const double z = sums[order].error[i] / std::copysign(rms_error, total);
      errors[order][i] = is_finite(z) ? static_cast<float>(z) : 0;
    }
  }
  return errors;
}

// Of the worst order.
double mean_square(const Errors& errors) {
  double most = 0;
  for (const auto& order : errors) {
    double squares = 0;
    for (const double z : order) squares += z * z;
    most = std::max(most, squares / kColumns);
  }
  return most;
}

// A bias and the errors of chance add in quadrature.
double beyond(double square, double by_chance) {
  return std::sqrt(std::max(0.0, square - (by_chance * by_chance)));
}

// A bias that is too small to show in one row still shows in their mean.
double common_bias(const std::vector<Errors>& rows) {
  const auto count = static_cast<double>(rows.size());
  Errors mean{};
  double typical = 0;
  for (const Errors& row : rows) {
    typical += mean_square(row) / count;
    for (int order = 0; order < kOrders; ++order) {
      for (int i = 0; i < kColumns; ++i)
        mean[order][i] += static_cast<float>(row[order][i] / count);
    }
  }
  return std::sqrt(std::max(0.0, mean_square(mean) - (limits::kBiasByChance * typical / count)));
}

}  // namespace

Values bias_of_rows(const Values& a, const Values& b, const Format& format, double moved_in) {
  const Columns factors = factors_for(moved_in);
  const int64_t height = a.shape()[1];
  const int64_t length = a.shape()[2];
  std::vector<Errors> rows(a.shape()[0] * height);
  const auto measure = [&](int64_t begin, int64_t end) {
    std::vector<Columns> columns;
    std::vector<double> spare(length);
    for (int64_t at = begin; at < end; ++at) {
      if (at == begin || at % height == 0) columns = chosen_columns(b, at / height, factors);
      const std::span row(a.read(at * length, length, spare.data()), length);
      rows[at] = errors_of(row, columns, format);
    }
  };
  parallel_for(std::ssize(rows), detail::kThreadGrain / kColumns / length, measure);
  const double common = common_bias(rows);
  return generate({a.shape()[0], height, 1}, [&](int64_t at) {
    const double own = beyond(mean_square(rows[at]), limits::kUnbiasedError);
    double written = 0;
    for (const auto& order : rows[at]) {
      for (const double z : std::span(order).first(kAsWritten)) written = std::max(written, z * z);
    }
    return std::max(limits::kBiasMargin * std::max(own, common),
                    beyond(written, limits::kUnbiasedSum));
  });
}

}  // namespace opcheck
