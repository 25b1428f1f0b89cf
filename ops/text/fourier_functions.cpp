// NumPy's Fourier transforms.
#include "ops/graph/indexing.h"
#include "ops/support/text.h"
#include "ops/text/functions.h"

namespace opcheck {
namespace {

struct Transformation {
  bool is_inverse = false;
  bool is_real = false;  // in time, so that half of the spectrum says it all
};

// Cut, or filled with zeros.
Complex with_length(Complex z, int64_t axis, int64_t length) {
  const auto resize = [&](Expr x) {
    if (length <= x.size(axis)) return slice(x, {axis, 0, 1, length});
    Shape shape = x.shape();
    shape[axis] = length;
    return pad(x, {axis, 0, 1, x.size(axis)}, shape);
  };
  return {resize(z.re), resize(z.im)};
}

// Each bin stands for its mirror image too, but for the first and the middle one of an even length.
Complex with_mirror_images(Complex half, int64_t axis, int64_t length) {
  Shape shape(half.re.rank(), 1);
  shape[axis] = half.re.size(axis);
  const Expr bins = reshape(iota(*half.re.graph, shape[axis]), shape);
  const Expr is_single = equal(bins * ((2.0 * bins) - static_cast<double>(length)), 0.0);
  return {where(is_single, half.re, 2.0 * half.re), where(is_single, half.im, 2.0 * half.im)};
}

// The axes with their lengths in time. `sizes` and `axes` are as the call has them.
std::vector<std::pair<int64_t, int64_t>> lengths_of(Expr x, const Value& sizes, const Value& axes,
                                                    Transformation how) {
  const Shape given = sizes.is_none() ? Shape() : sizes.integers();
  Shape chosen =
      axes.is_none() ? identity_order(sizes.is_none() ? x.rank() : given.size()) : axes.integers();
  for (int64_t& axis : chosen)
    axis = checked_axis(axes.is_none() ? axis - std::ssize(chosen) : axis, x.rank());
  if (chosen.empty() || (!sizes.is_none() && given.size() != chosen.size()))
    throw Error("it takes at least one axis, and a length for each axis or for none");
  std::vector<std::pair<int64_t, int64_t>> lengths;
  for (size_t i = 0; i < chosen.size(); ++i) {
    const bool is_half = how.is_real && how.is_inverse && i + 1 == chosen.size();
    const int64_t own = is_half ? 2 * (x.size(chosen[i]) - 1) : x.size(chosen[i]);
    lengths.emplace_back(chosen[i], given.empty() ? own : given[i]);
    if (lengths.back().second < 1) throw Error("a transform needs a length of at least 1");
    if (std::ranges::count(chosen, chosen[i]) > 1) throw Error("an axis is named twice");
  }
  return lengths;
}

double scale_for(const std::string& norm, double count, bool is_inverse) {
  const std::vector<std::string> norms{"backward", "forward", "ortho"};
  if (!contains(norms, norm))
    throw Error(cat("norm cannot be \"", norm, "\". ", suggestion(norm, norms)));
  if (norm == "ortho") return 1 / std::sqrt(count);
  return is_inverse == (norm == "backward") ? 1 / count : 1;
}

Value transformed(Call call, const Value& axes, Transformation how) {
  if (how.is_real && !how.is_inverse && call.arguments[0].is_complex())
    throw Error("this takes real numbers");
  Complex z = call.arguments[0].complex(call.graph);
  const auto lengths = lengths_of(z.re, call.arguments[1], axes, how);
  const auto [last, last_length] = lengths.back();
  const int64_t bins = (last_length / 2) + 1;
  if (how.is_real && how.is_inverse)
    z = with_mirror_images(with_length(z, last, bins), last, last_length);
  Axes all = 0;
  double count = 1;
  for (const auto& [axis, length] : lengths) {
    z = with_length(z, axis, length);
    all |= axis_bit(axis);
    count *= static_cast<double>(length);
  }
  z = fourier(z, all, how.is_inverse);
  const double scale = scale_for(call.word_or(3, "backward"), count, how.is_inverse);
  if (how.is_real && how.is_inverse) return {z.re * scale};
  if (how.is_real) z = with_length(z, last, bins);
  return {Complex{z.re * scale, z.im * scale}};
}

}  // namespace

void add_fourier(Table& table) {
  for (const bool is_inverse : {false, true}) {
    for (const bool is_real : {false, true}) {
      const std::string name = cat(is_inverse ? "i" : "", is_real ? "r" : "", "fft");
      const auto with_default = [how = Transformation{is_inverse, is_real}](const Value& usual) {
        return [=](Call call) {
          return transformed(call, call.arguments[2].is_none() ? usual : call.arguments[2], how);
        };
      };
      table[name] = {{"x", "n?", "axis?", "norm?"}, with_default({-1.0}), true};
      table[name + "2"] = {
          {"x", "s?", "axes?", "norm?"}, with_default({Value::List{{-2.0}, {-1.0}}}), true};
      table[name + "n"] = {{"x", "s?", "axes?", "norm?"}, with_default({}), true};
    }
  }
}

}  // namespace opcheck
