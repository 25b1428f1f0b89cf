#include "ops/tensor/tensor_core.h"

namespace opcheck {
namespace {

// Columns go through the steps side by side, so that the loops vectorise.
constexpr int64_t kSideBySide = 32;
using Totals = std::array<double, kSideBySide>;

// The largest power of two in |x|.
double power_in(double x) {
  return std::bit_cast<double>(std::bit_cast<uint64_t>(x) & (uint64_t{0x7FF} << 52));
}

double power_in(double x, double least) {
  const double power = power_in(x);
  return x != 0 && power < least ? least : power;
}

struct Columns {
  const double* first;
  int64_t stride;
  int64_t count;
};

void add_step(const CoreSums& sums, std::span<const double> row, Columns columns, Totals& total) {
  const double least_left = std::ldexp(1.0, sums.min_exponents[0]);
  const double least_right = std::ldexp(1.0, sums.min_exponents[1]);
  Totals top;
  for (int64_t j = 0; j < columns.count; ++j) top[j] = power_in(total[j]);
  for (int64_t k = 0; k < std::ssize(row); ++k) {
    const double left = power_in(row[k], least_left);
    const double* right = columns.first + (k * columns.stride);
    for (int64_t j = 0; j < columns.count; ++j) {
      const double power = left * power_in(right[j], least_right);
      top[j] = power > top[j] ? power : top[j];
    }
  }
  const double digits = std::ldexp(1.0, sums.core.bits);
  Totals scale;
  for (int64_t j = 0; j < columns.count; ++j) {
    scale[j] = top[j] > 0x1p-900 && top[j] < kInfinity ? digits / top[j] : 1;
    total[j] = __builtin_trunc(total[j] * scale[j]);
  }
  for (int64_t k = 0; k < std::ssize(row); ++k) {
    const double left = row[k];
    const double* right = columns.first + (k * columns.stride);
    for (int64_t j = 0; j < columns.count; ++j)
      total[j] += __builtin_trunc(left * right[j] * scale[j]);
  }
  const int dropped = kF64.fraction_bits - std::min(sums.core.bits, kF32.fraction_bits);
  for (int64_t j = 0; j < columns.count; ++j)
    total[j] =
        std::bit_cast<double>(std::bit_cast<uint64_t>(total[j] / scale[j]) >> dropped << dropped);
}

void add_steps(const CoreSums& sums, std::span<const double> row, Columns columns, Totals& total) {
  for (int64_t k = 0; k < std::ssize(row); k += sums.core.terms) {
    add_step(sums, row.subspan(k, std::min(sums.core.terms, std::ssize(row) - k)),
             {columns.first + (k * columns.stride), columns.stride, columns.count}, total);
  }
}

}  // namespace

void multiply_row(const CoreSums& sums, std::span<const double> row, const double* matrix,
                  std::span<double> totals) {
  const int64_t length = std::ssize(row);
  const int64_t width = std::ssize(totals);
  const int64_t stretch = sums.promote_every > 0 ? sums.promote_every : length;
  std::ranges::fill(totals, 0);
  for (int64_t left = 0; left < width; left += kSideBySide) {
    const int64_t count = std::min(kSideBySide, width - left);
    for (int64_t start = 0; start < length; start += stretch) {
      Totals total{};
      add_steps(sums, row.subspan(start, std::min(stretch, length - start)),
                {matrix + (start * width) + left, width, count}, total);
      for (int64_t j = 0; j < count; ++j)
        totals[left + j] = round_to(kF32, totals[left + j] + total[j]);
    }
  }
}

void accumulate_row(const CoreSums& sums, std::span<const double> row, const double* matrix,
                    std::span<double> totals) {
  Totals total{};
  std::ranges::copy(totals, total.begin());
  add_steps(sums, row, {matrix, std::ssize(totals), std::ssize(totals)}, total);
  std::copy_n(total.begin(), totals.size(), totals.begin());
}

}  // namespace opcheck
