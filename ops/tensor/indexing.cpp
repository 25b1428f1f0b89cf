#include "ops/tensor/indexing.h"

namespace opcheck {
namespace {

// Calls `visit(position, offset)` for the positions [begin, end) of `index`. The offset is that of
// the element which it names in `x`. A run that flips some decisions and holds others may compute a
// place outside the axis; it gets the nearest one.
template <class Visit>
void for_each_place(const Values& index, const Values& x, int64_t axis, int64_t begin, int64_t end,
                    const Visit& visit) {
  if (begin == end) return;
  Shape strides = x.strides();
  const auto last = static_cast<double>(x.shape()[axis] - 1);
  const Shape& shape = index.shape();
  const int64_t step = std::exchange(strides[axis], 0);
  Shape at = coordinates(begin, shape);
  int64_t line = 0;
  for (size_t i = 0; i < at.size(); ++i) line += at[i] * strides[i];
  const auto block = [&](int64_t first, int64_t count, const double* places) {
    for (int64_t i = 0; i < count; ++i) {
      const double place = places[i] > 0 ? std::min(places[i], last) : 0;
      visit(first + i, line + (static_cast<int64_t>(place) * step));
      for (size_t k = at.size(); k-- > 0;) {
        line += strides[k];
        if (++at[k] < shape[k]) break;
        line -= std::exchange(at[k], 0) * strides[k];
      }
    }
  };
  detail::for_blocks(begin, end, block, index);
}

}  // namespace

Values gathered(const Values& x, const Values& index, int64_t axis) {
  Values result(index.shape());
  parallel_for(result.size(), detail::kThreadGrain, [&](int64_t begin, int64_t end) {
    for_each_place(index, x, axis, begin, end,
                   [&](int64_t at, int64_t offset) { result.data()[at] = x.at_offset(offset); });
  });
  return result;
}

Values scattered(const Values& base, const Values& index, const Values& values, int64_t axis,
                 double (*combine)(double, double)) {
  Values result = base.copy();
  const Values dense = values.dense();
  for_each_place(index, result, axis, 0, index.size(), [&](int64_t at, int64_t offset) {
    result.data()[offset] = combine(result.data()[offset], dense.data()[at]);
  });
  return result;
}

Values along_lines(const std::vector<Values>& arrays, int64_t axis,
                   const std::function<void(Lines, std::span<double>)>& work) {
  const Shape order = order_with_last(arrays[0].shape().size(), axis);
  const std::vector<Values> rows =
      collect(arrays, [&](const Values& each) { return each.permuted(order).dense(); });
  Values result(rows[0].shape());
  const int64_t length = std::max<int64_t>(result.shape().back(), 1);
  parallel_for(result.size() / length, detail::kThreadGrain / 8 / length,
               [&](int64_t begin, int64_t end) {
                 std::vector<std::span<const double>> lines(rows.size());
                 for (int64_t row = begin; row < end; ++row) {
                   for (size_t i = 0; i < rows.size(); ++i)
                     lines[i] = std::span(rows[i].data() + (row * length), length);
                   work(lines, std::span(result.data() + (row * length), length));
                 }
               });
  return result.permuted(inverse_order(order));
}

}  // namespace opcheck
