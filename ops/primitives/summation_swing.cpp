// A kernel adds a window's terms in the order of the filter's elements. An edge filter has its
// positive weights first and its negative ones last, and a photograph is nearly constant within a
// window. So the partial sums swing far out before they cancel, which no random order would do.
//
// For a window whose pixels are all m, the partial sum after k terms is m times that of the
// weights.
#include "ops/primitives/summation.h"

namespace opcheck {
namespace {

// The mean square of the partial sums of each row, beyond their steady way to the total.
Values mean_square_swing(const Values& rows) {
  const Values dense = rows.dense();
  const int64_t length = rows.shape()[1];
  const Values totals = sum_over(dense, axis_bit(1));
  return generate({rows.shape()[0]}, [&](int64_t row) {
    const double mean = totals[row] / static_cast<double>(length);
    double partial = 0;
    double squares = 0;
    for (const double weight : std::span(dense.data() + (row * length), length)) {
      partial += weight - mean;
      squares += partial * partial;
    }
    return squares / static_cast<double>(length);
  });
}

// For each window and group: the mean over its channels of the square of a channel's mean.
Values squared_levels(const Values& image, const Shape& filter, const Node& node) {
  const int64_t channels = image.shape()[1];
  const Shape taps = spatial(filter);
  Convolution by_channel = node.convolution();
  const int64_t groups = std::exchange(by_channel.groups, channels);
  const Shape places = spatial(node.shape);
  const Values means = convolved(
      image,
      Values::constant(joined({channels, 1}, taps), 1 / static_cast<double>(element_count(taps))),
      joined({node.shape[0], channels}, places), by_channel);
  const Values squares =
      map([count = static_cast<double>(filter[1])](double m) { return m * m / count; }, means);
  return sum_over(squares.reshaped({node.shape[0], groups, filter[1], element_count(places)}),
                  axis_bit(2));
}

}  // namespace

Values swing_of_partial_sums(const Values& image, const Values& filter, const Node& node) {
  const Convolution& how = node.convolution();
  if (how.wanted != Convolution::kResult || element_count(spatial(filter.shape())) == 1) return {};
  const int64_t outputs = filter.shape()[0];
  const Shape rows{outputs, filter.size() / outputs};
  // With the channels outermost, and with them innermost.
  const Values swing = map(
      [](double a, double b) { return std::max(a, b); }, mean_square_swing(filter.reshaped(rows)),
      mean_square_swing(filter.permuted(order_with_last(filter.shape().size(), 1)).reshaped(rows)));
  const Values squares =
      sum_over(map([](double w) { return w * w; }, filter.reshaped(rows)), axis_bit(1));
  if (count_if([](double s, double q) { return 2 * s > q; }, swing, squares.reshaped({outputs})) ==
      0)
    return {};
  const Shape grouped{node.shape[0], how.groups, outputs / how.groups,
                      element_count(spatial(node.shape))};
  return map([](double level, double s) { return std::sqrt(2 * level * s); },
             squared_levels(image, filter.shape(), node).expanded(grouped),
             swing.reshaped({1, how.groups, outputs / how.groups, 1}).expanded(grouped))
      .reshaped(node.shape);
}

}  // namespace opcheck
