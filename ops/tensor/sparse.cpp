#include "ops/tensor/sparse.h"

#include <Eigen/Core>

#include "ops/tensor/scalar.h"

namespace opcheck {
namespace {

constexpr int64_t kLeastSide = 1024;
constexpr int64_t kLeastZerosPerTerm = 12;

template <class T>
using Term = std::pair<int32_t, T>;  // its place in the row, and its value

// By row. Nothing as soon as they turn out to be too many.
template <class T>
std::vector<std::vector<Term<T>>> terms_of(const Array<T>& a) {
  const int64_t length = a.shape()[2];
  std::vector<std::vector<Term<T>>> rows(a.shape()[1]);
  std::vector<T> spare(length);
  int64_t count = 0;
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    const T* row = a.read(i * length, length, spare.data());
    for (int32_t k = 0; k < length; ++k) {
      if (row[k] != 0) rows[i].emplace_back(k, row[k]);
    }
    count += std::ssize(rows[i]);
    if (count * kLeastZerosPerTerm > (i + 1) * length) return {};
  }
  return rows;
}

}  // namespace

template <class T>
Array<T> sparse_product(const Array<T>& a, const Array<T>& b) {
  // A strip of `b` stays in the cache, and a row of its product in registers.
  constexpr int64_t kWidth = 128 / sizeof(T);
  using Row = Eigen::Array<T, kWidth, 1>;
  const int64_t height = a.shape()[1];
  const int64_t length = a.shape()[2];
  const int64_t width = b.shape()[2];
  if (a.shape()[0] != 1 || std::min({height, length, width}) < kLeastSide || length > INT32_MAX)
    return {};
  const auto rows = terms_of(a);
  if (rows.empty() || count_if([](T x) { return !is_finite(x); }, b) > 0) return {};
  Array<T> result({1, height, width});
  parallel_for((width + kWidth - 1) / kWidth, 1, [&](int64_t begin, int64_t end) {
    std::vector<Row> strip(length, Row::Zero());
    Row spare;
    for (int64_t column = begin * kWidth; column < end * kWidth; column += kWidth) {
      const int64_t count = std::min(kWidth, width - column);
      for (int64_t k = 0; k < length; ++k)
        std::copy_n(b.read((k * width) + column, count, spare.data()), count, strip[k].data());
      for (int64_t i = 0; i < height; ++i) {
        Row total = Row::Zero();
        for (const auto& [place, value] : rows[i]) total += value * strip[place];
        spare = total;
        std::copy_n(spare.data(), count, result.data() + (i * width) + column);
      }
    }
  });
  return result;
}

template Array<float> sparse_product(const Array<float>&, const Array<float>&);
template Array<double> sparse_product(const Array<double>&, const Array<double>&);

}  // namespace opcheck
