#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace opcheck {

using Shape = std::vector<int64_t>;

// A set of axes: bit i stands for axis i.
using Axes = uint32_t;

constexpr int kMaxRank = 24;
constexpr int64_t kMaxElements = int64_t{1} << 40;

constexpr Axes axis_bit(size_t axis) { return Axes{1} << axis; }
constexpr bool has_axis(Axes axes, size_t axis) { return (axes & axis_bit(axis)) != 0; }
inline Axes all_axes(const Shape& shape) { return axis_bit(shape.size()) - 1; }

// The axes that hold more than one element.
Axes long_axes(const Shape& shape);

// Throws past kMaxRank or kMaxElements, so later arithmetic on the shape cannot overflow.
int64_t element_count(const Shape& shape);

// The product of the sizes of `axes`.
int64_t extent(const Shape& shape, Axes axes);

// `shape` with each of `axes` cut to one element.
Shape collapsed(Shape shape, Axes axes);

Shape dense_strides(const Shape& shape);
bool are_dense_strides(const Shape& strides, const Shape& shape);

// NumPy's rule; nothing if the shapes do not fit.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);

Shape joined(Shape first, const Shape& second);

// The shape in which opcheck holds a tensor that may be complex, and the one that its owner sees.
// The second throws unless the last axis has the two parts.
inline Shape held_shape(const Shape& shape, bool is_complex) {
  return is_complex ? joined(shape, {2}) : shape;
}
Shape owners_shape(Shape shape, bool is_complex);
// The same for strides, which count whole elements for the owner.
Shape held_strides(Shape strides, bool is_complex);
Shape owners_strides(Shape strides, bool is_complex);

// Orders of axes, for `permuted`.
Shape identity_order(size_t rank);
Shape reversed_order(size_t rank);
// The order of axes that moves the first to the end.
Shape rotated_order(size_t rank);
// The order of axes that moves one to the end.
Shape order_with_last(size_t rank, int64_t axis);
// The order of axes that swaps the last two.
Shape matrix_transposition(size_t rank);

// The order of axes that undoes `order`.
Shape inverse_order(const Shape& order);

// The coordinates of the element at a row-major position.
Shape coordinates(int64_t position, const Shape& shape);

// Runs of axes that a reshape turns into each other: [6, 4] to [2, 3, 4] has two.
struct AxisGroup {
  Axes from = 0;
  Axes to = 0;
};
std::vector<AxisGroup> reshape_groups(const Shape& from, const Shape& to);

// The strides under which `to` walks the same memory, if there are any.
std::optional<Shape> reshaped_strides(const Shape& from, const Shape& strides, const Shape& to);

// The strides that repeat a tensor to fill `to`.
Shape expanded_strides(const Shape& from, const Shape& strides, const Shape& to);

// Sizes or strides, in another order of the axes.
Shape reordered(const Shape& numbers, const Shape& order);

// The axes of `whole` along which `part` is broadcast.
Axes broadcast_axes(const Shape& part, const Shape& whole);

std::string shape_text(const Shape& shape);

// From the first element to past the last, in elements.
int64_t span_of(const Shape& shape, const Shape& strides);

}  // namespace opcheck
