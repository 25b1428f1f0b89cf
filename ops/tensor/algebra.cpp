#include "ops/tensor/algebra.h"

#include <bit>
#include <limits>

#include "ops/tensor/gemm.h"
#include "ops/tensor/scalar.h"

namespace opcheck {
namespace {

constexpr int64_t kLeafRows = 16;

// Folds `rows` rows of `width` elements, `stride` apart, into `out`, by halves.
template <class T, class Combine>
void fold_rows(const T* in, int64_t rows, int64_t width, int64_t stride, T* out, Combine combine) {
  if (rows <= kLeafRows) {
    std::copy_n(in, width, out);
    for (int64_t row = 1; row < rows; ++row) {
      for (int64_t i = 0; i < width; ++i) out[i] = combine(out[i], in[(row * stride) + i]);
    }
    return;
  }
  std::array<T, detail::kBlock> other;
  fold_rows(in, rows / 2, width, stride, out, combine);
  fold_rows(in + (rows / 2 * stride), rows - (rows / 2), width, stride, other.data(), combine);
  for (int64_t i = 0; i < width; ++i) out[i] = combine(out[i], other[i]);
}

// Folds a contiguous line as such rows, which vectorises.
template <class T, class Combine>
T fold_line(const T* in, int64_t count, T total, Combine combine) {
  constexpr int64_t kLanes = 16;
  const int64_t rows = count / kLanes;
  if (rows > 0) {
    std::array<T, kLanes> lanes;
    fold_rows(in, rows, kLanes, kLanes, lanes.data(), combine);
    for (const T lane : lanes) total = combine(total, lane);
  }
  for (int64_t i = rows * kLanes; i < count; ++i) total = combine(total, in[i]);
  return total;
}

template <class T, class Combine>
Array<T> fold(const Array<T>& x, Axes axes, T empty, Combine combine) {
  const Shape& shape = x.shape();
  if (x.size() == 0) return Array<T>::constant(collapsed(shape, axes), empty);
  const Axes folded = axes & long_axes(shape);
  if (folded == 0) return x;
  // Seen as [outer, length, inner]: every other axis before the last folded one moves ahead.
  const size_t last = std::bit_width(folded) - 1;
  Shape order = identity_order(shape.size());
  std::stable_partition(order.begin(), order.begin() + static_cast<int64_t>(last),
                        [&](int64_t axis) { return !has_axis(folded, axis); });
  const Array<T> in = x.permuted(order).dense();
  const int64_t length = extent(shape, folded);
  const int64_t inner = extent(shape, ~(axis_bit(last + 1) - 1));
  // One long line is folded as pieces, which threads can share.
  if (constexpr int64_t kPieces = 64;
      length == in.size() && length > detail::kThreadGrain && length % kPieces == 0) {
    return fold(fold(in.reshaped({kPieces, length / kPieces}), axis_bit(1), empty, combine),
                axis_bit(0), empty, combine)
        .reshaped(collapsed(shape, axes));
  }
  const int64_t blocks = (inner + detail::kBlock - 1) / detail::kBlock;
  Array<T> result(collapsed(shape, axes));
  const int64_t tasks = result.size() / inner * blocks;
  parallel_for(tasks, detail::kThreadGrain * tasks / x.size(), [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t column = task % blocks * detail::kBlock;
      const T* from = in.data() + (task / blocks * length * inner) + column;
      T* to = result.data() + (task / blocks * inner) + column;
      if (inner == 1) {
        *to = fold_line(from, length, empty, combine);
      } else {
        fold_rows(from, length, std::min(detail::kBlock, inner - column), inner, to, combine);
      }
    }
  });
  return result;
}

// Copies `x` into the part of the dense array `whole` that `slice` names.
template <class T>
void paste(const Array<T>& x, const Slice& slice, Array<T>& whole) {
  if (x.size() == 0) return;
  const Array<T> in = x.dense();
  const int64_t inner = extent(x.shape(), ~(axis_bit(slice.axis + 1) - 1));
  for (int64_t row = 0; row < x.size() / inner; ++row) {
    const int64_t place = (row / slice.count * whole.shape()[slice.axis]) + slice.start +
                          (row % slice.count * slice.step);
    std::copy_n(in.data() + (row * inner), inner, whole.data() + (place * inner));
  }
}

bool has(const std::string& letters, char letter) {
  return letters.find(letter) != std::string::npos;
}

Shape positions(const std::string& wanted, const std::string& letters) {
  return collect(wanted, [&](char letter) { return static_cast<int64_t>(letters.find(letter)); });
}

Axes translated(Axes axes, const std::string& from, const std::string& to) {
  Axes result = 0;
  for (size_t i = 0; i < from.size(); ++i) {
    if (has_axis(axes, i) && has(to, from[i])) result |= axis_bit(to.find(from[i]));
  }
  return result;
}

}  // namespace

template <class T>
Array<T> sum_over(const Array<T>& x, Axes axes) {
  return fold(x, axes, T{0}, [](T a, T b) { return a + b; });
}

template <class T>
Array<T> max_over(const Array<T>& x, Axes axes) {
  return fold(x, axes, -std::numeric_limits<T>::infinity(), [](T a, T b) {
    const T larger = a > b ? a : b;  // in two steps, so that it vectorises
    return std::isnan(a) ? a : larger;
  });
}

template <class T>
Array<T> largest_finite_over(const Array<T>& x, Axes axes) {
  const auto size = [](T v) { return is_finite(v) ? std::abs(v) : 0; };
  return map(size, fold(x, axes, T{0}, [size](T a, T b) { return std::max(size(a), size(b)); }));
}

Values mean_over(const Values& x, Axes axes) {
  const auto count = static_cast<double>(std::max<int64_t>(extent(x.shape(), axes), 1));
  return map([count](double total) { return total / count; }, sum_over(x, axes));
}

Values rms_over(const Values& x, Axes axes) {
  const Values scale = largest_finite_over(x, axes);
  const auto square = [](double v, double s) {
    return is_finite(v) && s > 0 ? v / s * (v / s) : 0;
  };
  return map([](double mean, double s) { return s * std::sqrt(mean); },
             mean_over(map(square, x, scale.expanded(x.shape())), axes), scale);
}

template <class T>
Array<T> sum_to(const Array<T>& x, const Shape& shape) {
  return sum_over(x, broadcast_axes(shape, x.shape())).reshaped(shape);
}

template <class T>
Array<T> padded(const Array<T>& x, const Slice& slice, const Shape& shape) {
  Array<T> whole = Array<T>::constant(shape, 0).copy();
  paste(x, slice, whole);
  return whole;
}

template <class T>
Array<T> concatenated(const std::vector<Array<T>>& parts, int64_t axis) {
  Shape shape = parts.front().shape();
  shape[axis] = 0;
  for (const Array<T>& part : parts) shape[axis] += part.shape()[axis];
  Array<T> whole(shape);
  Slice slice{.axis = axis};
  for (const Array<T>& part : parts) {
    slice.start += std::exchange(slice.count, part.shape()[axis]);
    paste(part, slice, whole);
  }
  return whole;
}

Axes Contraction::summed() const {
  return (axis_bit(left.size()) - 1) & ~translated(~Axes{0}, result, left);
}
Axes Contraction::kept(Axes axes) const { return translated(axes, left, result); }
Axes Contraction::opposite(Axes axes) const { return translated(axes, left, right); }

Shape Contraction::result_shape(const Shape& a, const Shape& b) const {
  return collect(result, [&](char letter) {
    return has(left, letter) ? a[left.find(letter)] : b[right.find(letter)];
  });
}

Shape Contraction::result_order() const {
  std::string order;
  for (const char letter : result) order += has(left, letter) ? std::string(1, letter) : "";
  for (const char letter : left) order += has(result, letter) ? "" : std::string(1, letter);
  return positions(order, left);
}

Values Contraction::broadcast_over(const Values& rows, const Shape& shape) const {
  return rows.permuted(result_order()).reshaped(collapsed(shape, ~kept(~Axes{0}))).expanded(shape);
}

Contraction matrix_contraction(size_t rank) {
  std::string batch;
  for (size_t i = 2; i < rank; ++i) batch += static_cast<char>('A' + i);
  return {batch + "mk", batch + "kn", batch + "mn"};
}

Stacking::Stacking(const Contraction& how, const Shape& a, const Shape& b) {
  std::string batch;
  std::string rows;
  std::string columns;
  std::string summed;
  for (const char letter : how.result) {
    std::string& shared_or_rows = has(how.right, letter) ? batch : rows;
    (has(how.left, letter) ? shared_or_rows : columns) += letter;
  }
  for (const char letter : how.left) {
    if (!has(how.result, letter)) summed += letter;
  }
  const auto stacked = [&](const Shape& shape, const std::string& letters, const std::string& first,
                           const std::string& second) {
    const auto size = [&](const std::string& group) {
      return extent(shape, translated(~Axes{0}, group, letters));
    };
    return Form{positions(batch + first + second, letters),
                {size(batch), size(first), size(second)}};
  };
  const Contraction natural{how.left, how.right, batch + rows + columns};
  left_ = stacked(a, how.left, rows, summed);
  right_ = stacked(b, how.right, summed, columns);
  result_ = {positions(how.result, natural.result), natural.result_shape(a, b)};
}

template <class T>
Array<T> contract(const Array<T>& a, const Array<T>& b, const Contraction& how) {
  return Stacking(how, a.shape(), b.shape()).apply(a, b, gemm<T>);
}

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
#define OPCHECK_INSTANTIATE(T)                                           \
  template Array<T> sum_over(const Array<T>&, Axes);                     \
  template Array<T> max_over(const Array<T>&, Axes);                     \
  template Array<T> largest_finite_over(const Array<T>&, Axes);          \
  template Array<T> sum_to(const Array<T>&, const Shape&);               \
  template Array<T> padded(const Array<T>&, const Slice&, const Shape&); \
  template Array<T> concatenated(const std::vector<Array<T>>&, int64_t); \
  template Array<T> contract(const Array<T>&, const Array<T>&, const Contraction&);
// NOLINTEND(bugprone-macro-parentheses)
OPCHECK_INSTANTIATE(float)
OPCHECK_INSTANTIATE(double)

}  // namespace opcheck
