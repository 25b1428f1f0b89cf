#include "checker/budget/estimate.h"

#include <numeric>

#include "checker/budget/limits.h"

namespace opcheck {
namespace {

// How often the commonest of sorted values occurs.
size_t longest_run(const std::vector<double>& sorted) {
  size_t longest = 0;
  for (size_t i = 0; i < sorted.size(); ++i) {
    if (sorted[i] == sorted[i - longest]) ++longest;
  }
  return longest;
}

// Whether a sample of one line has few distinct values, is a third one value, or runs smoothly.
bool is_regular(std::vector<double> line) {
  std::erase_if(line, [](double x) { return x == 0 || !is_finite(x); });
  if (line.size() < 16) return std::ranges::adjacent_find(line, std::not_equal_to()) == line.end();
  const double mean =
      std::accumulate(line.begin(), line.end(), 0.0) / static_cast<double>(line.size());
  double steps = 0;
  double deviations = 0;
  for (size_t i = 1; i < line.size(); ++i) {
    steps += std::abs(line[i] - line[i - 1]);
    deviations += std::abs(line[i] - mean);
  }
  std::ranges::sort(line);
  if (line.size() >= 48 && longest_run(line) > line.size() / 3) return true;
  const size_t distinct = line.size() - std::ranges::unique(line).size();
  return steps < 0.35 * deviations || 8 * distinct <= line.size();
}

// Whether a sample of the values lies on a few neighbouring numbers of a format.
bool is_crowded(const Values& values, double u) {
  constexpr int64_t kSample = 32;
  if (values.size() < kSample) return false;
  double least = kInfinity;
  double most = 0;
  for (int64_t i = 0; i < kSample; ++i) {
    const double size = std::abs(values[(i * (values.size() - 1)) / (kSample - 1)]);
    least = std::min(least, size);
    most = std::max(most, size);
    if (most - least > 2 * limits::kCrowded * u * most) return false;
  }
  return most > least;
}

// Whether `errors` would use up two thirds of the drift that a verdict allows.
bool lean_together(const Values& errors, const Values& spread, const Values& value) {
  const Values leans =
      map([](double e, double s,
             double v) { return s > 0 && is_finite(e / s) ? std::copysign(1.0, v) * e / s : 0; },
          errors, spread, value);
  const auto count = static_cast<double>(leans.size());
  const double limit = limits::drift(count);
  return count > 0 && std::abs(sum_over(leans, all_axes(leans.shape()))[0]) > count * limit * 2 / 3;
}

// Even samples of the first, the middle and the last line along an axis.
std::vector<std::vector<double>> sample_lines(const Values& values, size_t axis) {
  constexpr int64_t kSample = 256;
  constexpr int64_t kLines = 3;
  const int64_t length = values.shape()[axis];
  const int64_t stride = dense_strides(values.shape())[axis];
  const int64_t lines = values.size() / length;
  std::vector samples(kLines, std::vector<double>(std::min(length, kSample)));
  for (int64_t i = 0; i < kLines; ++i) {
    const int64_t line = (lines - 1) * i / (kLines - 1);
    const int64_t first = (line / stride * stride * length) + (line % stride);
    std::vector<double>& sample = samples[i];
    for (int64_t k = 0; k < std::ssize(sample); ++k)
      sample[k] = values[first + (k * length / std::ssize(sample) * stride)];
  }
  return samples;
}

// The errors that are shared along at least `axes`, in quadrature.
Values combined(const std::vector<Part>& parts, Axes axes) {
  Values total;
  for (const Part& part : parts) {
    if (part.sharing.marker || part.sharing.latent || (axes & ~part.sharing.axes) != 0) continue;
    total = total ? map([](double a, double b) { return quadrature(a, b); }, total, part.spread)
                  : map([](double a) { return std::abs(a); }, part.spread);
  }
  return total;
}

}  // namespace

Values Estimate::spread() const {
  const Values total = combined(parts, 0);
  return total ? total : Values::constant(shape(), 0);
}

Values Estimate::spread_shared_along(Axes axes) const {
  return axes == 0 ? Values() : combined(parts, axes);
}

Part* Estimate::find(const Sharing& sharing) {
  const auto part =
      std::ranges::find_if(parts, [&](const Part& each) { return each.sharing.is_like(sharing); });
  return part == parts.end() ? nullptr : &*part;
}

void Estimate::add(Sharing sharing, const Values& spread) {
  add(sharing, [](double s) { return s; }, spread);
}

void Estimate::carry(const Estimate& source, const Values& slope) {
  for (const Part& part : source.parts) {
    add(part.sharing, [](double s, double m) { return times(s, m); }, part.spread, slope);
  }
}

void Estimate::carry(const Estimate& source) {
  for (const Part& part : source.parts) add(part.sharing, part.spread);
}

void Estimate::surface() {
  Values errors;
  for (Part& part : parts) {
    if (!part.sharing.latent) continue;
    const Values known = spread();
    const double least = lean_together(part.spread, known, value) ? 0 : 2;
    const auto outgrown = [least](double s, double all) {
      return std::abs(s) > least * all ? s : 0;
    };
    if (count_if([=](double s, double all) { return outgrown(s, all) != 0; }, part.spread, known) ==
        0)
      continue;
    const Values shown = map(outgrown, part.spread, known);
    part.spread = map([](double s, double gone) { return gone != 0 ? 0 : s; }, part.spread, shown);
    errors = errors ? map(std::plus(), errors, shown) : shown;
  }
  if (errors) add(everywhere(), errors);
}

void Estimate::round(const Format& format, const Precision& precision, const Values& size) {
  const double u = format.unit();
  const double tiny = precision.flush ? format.smallest_normal() : format.smallest();
  const auto error = [u, tiny](double v) { return v == 0 ? 0 : std::max(u * std::abs(v), tiny); };
  add(where_alike(), error, size ? size : value);
  // Values that are regular need not be equal, so their errors cannot be trusted to cancel.
  if (where_alike().axes != (where_alike().axes & value.repeated_axes())) {
    add({value.repeated_axes()}, [error](double v) { return error(v) / 2; }, size ? size : value);
  }
  // On so few numbers the errors do not average out, as at 1 + x for a tiny x.
  if (varied != 0 && is_crowded(value, u))
    add(everywhere(), [u](double v) { return u * v / 4; }, value);
  if (precision.rounding == Rounding::kTruncate) {
    add(everywhere(), [u](double v) { return u * v; }, value);
  }
  unit = u;
}

void Estimate::store(const Format& format, const Precision& precision) {
  if (unit < format.unit()) round(format, precision);
}

Axes varied_axes(const Values& values) {
  if (values.size() == 0) return 0;
  Axes varied = 0;
  for (size_t axis = 0; axis < values.shape().size(); ++axis) {
    if (values.shape()[axis] > 1 && !std::ranges::all_of(sample_lines(values, axis), is_regular))
      varied |= axis_bit(axis);
  }
  return varied;
}

double commonest_share(const Values& values, Axes axes) {
  constexpr size_t kBeyondChance = 8;
  double share = 0;
  for (size_t axis = 0; axis < values.shape().size() && values.size() > 0; ++axis) {
    if (!has_axis(axes, axis)) continue;
    for (std::vector<double>& line : sample_lines(values, axis)) {
      const auto length = static_cast<double>(line.size());
      std::erase_if(line, [](double x) { return x == 0 || !is_finite(x); });
      std::ranges::sort(line);
      const size_t run = longest_run(line);
      if (run >= kBeyondChance) share = std::max(share, static_cast<double>(run) / length);
    }
  }
  return share;
}

}  // namespace opcheck
