#include "ops/tensor/shape.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/support/error.h"
#include "ops/support/text.h"

namespace opcheck {

Axes long_axes(const Shape& shape) {
  Axes axes = 0;
  for (size_t i = 0; i < shape.size(); ++i) axes |= shape[i] > 1 ? axis_bit(i) : 0;
  return axes;
}

int64_t element_count(const Shape& shape) {
  if (shape.size() > kMaxRank) {
    throw Error(cat("a tensor has ", shape.size(), " axes; the rank limit is ", kMaxRank));
  }
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    empty = empty || size == 0;
    if (__builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count) || count > kMaxElements) {
      throw Error(cat("the shape ", shape_text(shape), " is past the element limit of 2^40"));
    }
  }
  return empty ? 0 : count;
}

int64_t extent(const Shape& shape, Axes axes) {
  int64_t count = 1;
  for (size_t i = 0; i < shape.size(); ++i) count *= has_axis(axes, i) ? shape[i] : 1;
  return count;
}

Shape collapsed(Shape shape, Axes axes) {
  for (size_t i = 0; i < shape.size(); ++i) shape[i] = has_axis(axes, i) ? 1 : shape[i];
  return shape;
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t i = shape.size(); i-- > 0; stride *= std::max<int64_t>(shape[i], 1))
    strides[i] = stride;
  return strides;
}

bool are_dense_strides(const Shape& strides, const Shape& shape) {
  int64_t stride = 1;
  for (size_t i = shape.size(); i-- > 0; stride *= std::max<int64_t>(shape[i], 1)) {
    if (strides[i] != stride) return false;
  }
  return true;
}

std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& size = result[result.size() - shorter.size() + i];
    if (size == 1) size = shorter[i];
    if (shorter[i] != 1 && shorter[i] != size) return std::nullopt;
  }
  return result;
}

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Shape owners_shape(Shape shape, bool is_complex) {
  if (!is_complex) return shape;
  if (shape.empty() || shape.back() != 2)
    throw Error(cat("complex numbers are pairs of a real and an imaginary part, but this is ",
                    shape_text(shape)));
  shape.pop_back();
  return shape;
}

Shape held_strides(Shape strides, bool is_complex) {
  if (!is_complex) return strides;
  for (int64_t& stride : strides) stride *= 2;
  return joined(strides, {1});
}

Shape owners_strides(Shape strides, bool is_complex) {
  if (!is_complex) return strides;
  strides.pop_back();
  for (int64_t& stride : strides) stride /= 2;
  return strides;
}

Shape identity_order(size_t rank) {
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Shape reversed_order(size_t rank) {
  Shape order(rank);
  std::iota(order.rbegin(), order.rend(), 0);
  return order;
}

Shape rotated_order(size_t rank) {
  Shape order = identity_order(rank);
  if (rank > 0) std::ranges::rotate(order, order.begin() + 1);
  return order;
}

Shape order_with_last(size_t rank, int64_t axis) {
  Shape order = identity_order(rank);
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return order;
}

Shape matrix_transposition(size_t rank) {
  Shape order = identity_order(rank);
  if (rank >= 2) std::swap(order[rank - 1], order[rank - 2]);
  return order;
}

Shape inverse_order(const Shape& order) {
  Shape inverse(order.size());
  for (size_t i = 0; i < order.size(); ++i) inverse[order[i]] = static_cast<int64_t>(i);
  return inverse;
}

Shape coordinates(int64_t position, const Shape& shape) {
  Shape result(shape.size());
  for (size_t i = shape.size(); i-- > 0;) {
    result[i] = position % shape[i];
    position /= shape[i];
  }
  return result;
}

std::vector<AxisGroup> reshape_groups(const Shape& from, const Shape& to) {
  std::vector<AxisGroup> groups;
  if (element_count(from) == 0) return groups;
  AxisGroup group;
  int64_t taken = 1;
  int64_t given = 1;
  for (size_t i = 0, j = 0; i < from.size() || j < to.size();) {
    if (i < from.size() && (taken <= given || j == to.size())) {
      group.from |= from[i] > 1 ? axis_bit(i) : 0;
      taken *= from[i++];
    } else {
      group.to |= to[j] > 1 ? axis_bit(j) : 0;
      given *= to[j++];
    }
    if (taken == given && group.from != 0) groups.push_back(std::exchange(group, {}));
  }
  return groups;
}

std::optional<Shape> reshaped_strides(const Shape& from, const Shape& strides, const Shape& to) {
  Shape result(to.size(), 1);
  for (const AxisGroup& group : reshape_groups(from, to)) {
    const int64_t innermost = strides[std::bit_width(group.from) - 1];
    int64_t stride = innermost;
    for (size_t i = from.size(); i-- > 0;) {
      if (!has_axis(group.from, i)) continue;
      if (strides[i] != stride) return std::nullopt;
      stride *= from[i];
    }
    stride = innermost;
    for (size_t i = to.size(); i-- > 0;) {
      if (has_axis(group.to, i)) result[i] = std::exchange(stride, stride * to[i]);
    }
  }
  return result;
}

Shape expanded_strides(const Shape& from, const Shape& strides, const Shape& to) {
  ensure(to.size() >= from.size(), "expanded: rank too small");
  const size_t added = to.size() - from.size();
  Shape result(to.size(), 0);
  for (size_t i = 0; i < from.size(); ++i) {
    ensure(from[i] == 1 || from[i] == to[added + i], "expanded: shapes do not fit");
    if (from[i] != 1) result[added + i] = strides[i];
  }
  return result;
}

Shape reordered(const Shape& numbers, const Shape& order) {
  return collect(order, [&](int64_t axis) { return numbers[axis]; });
}

Axes broadcast_axes(const Shape& part, const Shape& whole) {
  const size_t added = whole.size() - part.size();
  Axes axes = axis_bit(added) - 1;
  for (size_t i = 0; i < part.size(); ++i) axes |= part[i] == 1 ? axis_bit(added + i) : 0;
  return axes;
}

std::string shape_text(const Shape& shape) { return cat("[", join(shape), "]"); }

int64_t span_of(const Shape& shape, const Shape& strides) {
  if (element_count(shape) == 0) return 0;
  int64_t span = 1;
  for (size_t i = 0; i < shape.size(); ++i) span += (shape[i] - 1) * strides[i];
  return span;
}

}  // namespace opcheck
