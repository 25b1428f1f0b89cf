#include "ops/graph/windows.h"

#include "ops/graph/indexing.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

// Spreads a table over the axes from `axis` on.
Expr table_at(Expr x, int64_t axis, const Values& values, DType dtype) {
  Shape shape = values.shape();
  shape.resize(x.rank() - axis, 1);
  return table(*x.graph, values.reshaped(shape), dtype);
}

Expr taken(Expr x, int64_t axis, const Values& places) {
  const auto last = static_cast<double>(x.size(axis) - 1);
  if (last < 0 && places.size() > 0) throw Error("an empty axis has no elements");
  const Values inside = map([last](double i) { return std::clamp(i, 0.0, last); }, places);
  return take(x, table(*x.graph, inside, DType::kI64), axis);
}

// Each pooled axis becomes two: the windows, and the places within them.
struct Unfolded {
  Unfolded(Expr x, const std::vector<Windows1D>& windows, double outside) : values(x) {
    const int64_t first = x.rank() - std::ssize(windows);
    if (first < 0) throw Error(cat(shape_text(x.shape()), " has fewer axes than the window"));
    for (int64_t k = std::ssize(windows); k-- > 0;) {
      const Windows1D& along = windows[k];
      const int64_t width = along.size.empty() ? 1 : std::ranges::max(along.size);
      const int64_t length = x.size(first + k);
      const Values places = generate({std::ssize(along.first), width}, [&](int64_t i) {
        const int64_t at = along.first[i / width] + (i % width * along.dilation);
        return i % width < along.size[i / width] && at < length ? at : -1;
      });
      values = taken(values, first + k, places);
      const auto is_inside = [](double at) { return at >= 0; };
      if (count_if(is_inside, places) < places.size())
        values = where(table_at(values, first + k, map(is_inside, places), DType::kBool), values,
                       outside);
      within |= axis_bit(first + (2 * k) + 1);
    }
  }

  // With the places within a window along one last axis.
  Expr flattened() const {
    Shape order = identity_order(values.rank());
    std::ranges::stable_partition(order, [&](int64_t axis) { return !has_axis(within, axis); });
    const Shape shape = squeeze(sum(values, within), within).shape();
    return reshape(permute(values, order), joined(shape, {extent(values.shape(), within)}));
  }

  Expr values;
  Axes within = 0;
};

double lowest_of(DType dtype) { return is_float(dtype) ? -kInfinity : range_of(dtype).first; }

// Keys's cubic kernel with a = -0.75, at a distance of up to 1 and of 1 to 2.
Expr cubic_near(Expr t) { return (1.25 * t - 2.25) * t * t + 1.0; }
Expr cubic_far(Expr t) { return ((-0.75 * t + 3.75) * t - 6.0) * t + 3.0; }

}  // namespace

Expr convolve(Expr a, Expr b, const Shape& shape, const Convolution& how) {
  return make(*a.graph, {.primitive = &primitive_named("convolve"),
                         .arguments = {a.id, b.id},
                         .shape = shape,
                         .parameter = how});
}

Windows1D sliding_windows(int64_t length, int64_t size, int64_t stride, int64_t padding,
                          int64_t dilation, bool ceil) {
  const int64_t room =
      length + (2 * padding) - ((size - 1) * dilation) - 1 + (ceil ? stride - 1 : 0);
  if (room < 0) throw Error(cat("a window does not fit an axis of ", length, " elements"));
  int64_t count = (room / stride) + 1;
  if (ceil && (count - 1) * stride >= length + padding) --count;
  element_count({count, size});
  Windows1D windows{Shape(count), Shape(count, size), dilation};
  for (int64_t i = 0; i < count; ++i) windows.first[i] = (i * stride) - padding;
  return windows;
}

Windows1D adaptive_windows(int64_t length, int64_t count) {
  element_count({count, length});
  Windows1D windows;
  for (int64_t i = 0; i < count; ++i) {
    windows.first.push_back(i * length / count);
    windows.size.push_back(((((i + 1) * length) + count - 1) / count) - windows.first.back());
  }
  return windows;
}

Expr max_pool(Expr x, const std::vector<Windows1D>& windows) {
  const Unfolded all(x, windows, lowest_of(x.node().dtype));
  return squeeze(max(all.values, all.within), all.within);
}

Expr max_pool_indices(Expr x, const std::vector<Windows1D>& windows) {
  const Expr values = Unfolded(x, windows, lowest_of(x.node().dtype)).flattened();
  const Shape plane(x.shape().end() - std::ssize(windows), x.shape().end());
  const Expr numbers = reshape(iota(*x.graph, element_count(plane)), plane);
  const Expr places = expand(Unfolded(numbers, windows, -1).flattened(), values.shape());
  const int64_t last = values.rank() - 1;
  return squeeze(gather(places, argmax(values, last), last), axis_bit(last));
}

Expr average_pool(Expr x, const std::vector<Windows1D>& windows, const Shape& counted) {
  const Unfolded all(x, windows, 0);
  const int64_t first = x.rank() - std::ssize(windows);
  Expr count = constant(*x.graph, 1);
  for (int64_t k = 0; k < std::ssize(windows); ++k) {
    const Windows1D& along = windows[k];
    const Values sizes = generate({std::ssize(along.first)}, [&](int64_t i) {
      return std::min(along.first[i] + along.size[i], x.size(first + k) + counted[k]) -
             std::max(along.first[i], -counted[k]);
    });
    const double one = sizes.size() > 0 ? sizes[0] : 1;
    if (count_if([one](double size) { return size != one; }, sizes) > 0) {
      count = count * table_at(all.values, first + (2 * k), sizes, DType::kI64);
    } else {
      count =
          constant_value(count) ? constant(*x.graph, *constant_value(count) * one) : count * one;
    }
  }
  return squeeze(divided_sum(all.values, all.within, count), all.within);
}

Expr padded_along(Expr x, int64_t axis, int64_t before, int64_t after, const std::string& mode,
                  Expr filling) {
  const int64_t length = x.size(axis);
  if (length + before + after < 0) throw Error("the padding cuts off more than there is");
  if (mode == "constant") {
    const auto block = [&](int64_t size) {
      Shape shape = x.shape();
      shape[axis] = size;
      return expand(filling, shape);
    };
    Expr whole = x;
    if (before > 0 || after > 0)
      whole = concat({block(std::max<int64_t>(before, 0)), x, block(std::max<int64_t>(after, 0))},
                     axis);
    return slice(whole, {axis, std::max<int64_t>(-before, 0), 1, length + before + after});
  }
  const std::vector<std::string> modes{"constant", "edge", "reflect", "symmetric", "wrap"};
  if (!contains(modes, mode))
    throw Error(cat("unknown mode \"", mode, "\". ", suggestion(mode, modes)));
  if (before == 0 && after == 0) return x;
  const int64_t doubled = (2 * length) - (mode == "reflect" ? 2 : 0);
  const int64_t period = std::max<int64_t>(mode == "wrap" ? length : doubled, 1);
  const int64_t mirror = period - (mode == "symmetric" ? 1 : 0);
  const bool clamps = mode == "edge";
  return taken(x, axis, generate({length + before + after}, [=](int64_t i) {
                 const int64_t at = (((i - before) % period) + period) % period;
                 return clamps ? i - before : (at < length ? at : mirror - at);
               }));
}

Expr resampled(Expr x, int64_t axis, const Resampling& how) {
  const std::vector<std::string> modes{"nearest", "nearest-exact", "linear", "cubic"};
  if (!contains(modes, how.mode))
    throw Error(cat("unknown mode \"", how.mode, "\". ", suggestion(how.mode, modes)));
  const auto length = static_cast<double>(x.size(axis));
  const auto size = static_cast<double>(how.size);
  const Values steps = generate({how.size}, [](int64_t i) { return i; });
  const auto source = [&](double i) { return how.scale ? i / *how.scale : i * length / size; };
  if (how.mode.starts_with("nearest")) {
    const double half = how.mode == "nearest" ? 0 : 0.5;
    return taken(x, axis, map([&](double i) { return std::floor(source(i + half)); }, steps));
  }
  const double least = how.mode == "linear" ? 0 : -kInfinity;
  const Values at = map(
      [&](double i) {
        return how.align_corners ? i * (length - 1) / std::max(size - 1, 1.0)
                                 : std::max(source(i + 0.5) - 0.5, least);
      },
      steps);
  const auto neighbour = [&](double offset) {
    return taken(x, axis, map([offset](double c) { return std::floor(c) + offset; }, at));
  };
  // A kernel computes the coordinate, from a rounded scale, before it takes the fraction.
  const DType dtype = is_float(x.node().dtype) ? x.node().dtype : DType::kF32;
  const Expr t = with_roundings_of(
      cast(table_at(x, axis, map([](double c) { return c - std::floor(c); }, at), DType::kF64),
           dtype == DType::kF64 ? dtype : DType::kF32),
      table_at(x, axis, map([](double c) { return std::abs(c) + 0.5; }, at), DType::kF64));
  const auto term = [&](double offset, Expr weight) {
    return neighbour(offset) * cast(weight, dtype);
  };
  if (how.mode == "linear") {
    // Rounding may take a coordinate across a whole number, and so give a tiny weight to the
    // element beyond the two neighbours.
    const Values reach = map(
        [](double c) { return c > 0 && std::abs(c - std::round(c)) < 1e-6 * c ? c + 0.5 : 0; }, at);
    const Expr y = term(0, 1.0 - t) + term(1, t);
    if (largest_size(std::identity(), reach) == 0) return y;
    const Values beyond =
        map([](double c) { return std::round(c) + (c < std::round(c) ? 1 : -1); }, at);
    const Expr stray = with_roundings_of(table_at(x, axis, Values::constant(at.shape(), 0), dtype),
                                         table_at(x, axis, reach, DType::kF64));
    return y + (taken(x, axis, beyond) * stray);
  }
  return term(-1, cubic_far(t + 1.0)) + term(0, cubic_near(t)) + term(1, cubic_near(1.0 - t)) +
         term(2, cubic_far(2.0 - t));
}

}  // namespace opcheck
