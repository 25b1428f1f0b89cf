// A value in fp64, and the size of a correct kernel's error around it: its *spread*.
//
// Independent errors add in quadrature. An error that was broadcast is one and the same number
// along the axes that it was broadcast over, so there it keeps its sign and adds linearly. An
// estimate therefore holds one part for each set of shared axes. Parts hold spreads and not their
// squares, which would leave the range of a double.
#pragma once

#include "checker/budget/precision.h"

namespace opcheck {

// sqrt(a^2 + b^2) without overflow or underflow, in a form that vectorises.
inline double quadrature(double a, double b) {
  const double size = std::abs(a) + std::abs(b);
  const double down = size > 0x1p500 ? 0x1p-600 : (size < 0x1p-500 ? 0x1p600 : 1);
  const double up = size > 0x1p500 ? 0x1p600 : (size < 0x1p-500 ? 0x1p-600 : 1);
  return std::sqrt((a * down * (a * down)) + (b * down * (b * down))) * up;
}

// No error, or no slope, passes nothing on, even against an infinity.
inline double times(double a, double b) { return a == 0 || b == 0 ? 0 : a * b; }

inline bool is_finite(double x) { return std::abs(x) < kInfinity; }

struct Sharing {
  Axes axes = 0;
  // No error at all, but a dye that travels like one: it marks what lies next to a kink.
  bool marker = false;
  // What some roundings come to, with their signs. Other parts already count them as independent
  // ones, so this is no error until a sum shows that they lean one way.
  bool latent = false;
  // A product of two shared errors. Until a sum it stays apart from the errors themselves, whose
  // signs it would take on.
  bool squared = false;
  // The shared axes along which several errors were merged. Each has signs of its own there, so
  // the signs of the whole cannot be trusted to cancel.
  Axes mixed = 0;

  bool is_like(const Sharing& other) const {
    return axes == other.axes && marker == other.marker && latent == other.latent &&
           squared == other.squared;
  }
};

constexpr Sharing kKinkMarker{.marker = true};

struct Part {
  Sharing sharing;
  Values spread;  // signed
};

struct Estimate {
  Values value;
  std::vector<Part> parts;
  // The axes along which the values look random. Along the others, equal values round alike.
  Axes varied = 0;
  // A kernel's value already fits a format with this unit roundoff.
  double unit = 0;
  // If this is a sum that a kernel may still be adding to: its number of terms.
  double terms = 0;
  // Of such a sum, if intermediates are narrower than its accumulator: the norm of its terms.
  Values term_norm;
  // If this is a tensor plus a broadcast one, as x - mean(x) is, or a sum of such: the broadcast
  // part.
  Values offset;
  // That part is a mean.
  bool centred = false;
  // A product spreads the errors of a small operand over many elements: the fewest that were so
  // spread.
  double sources = kInfinity;

  const Shape& shape() const { return value.shape(); }
  Sharing everywhere() const { return {long_axes(shape())}; }
  Sharing where_alike() const { return {long_axes(shape()) & ~varied}; }
  // All errors together; zeros if there is none.
  Values spread() const;
  // The errors that are one number along all of `axes`; empty if there is none.
  Values spread_shared_along(Axes axes) const;
  // The part that an error so shared belongs to, if there is one yet.
  Part* find(const Sharing& sharing);

  // Adds the error `function(elements of arrays...)`. Infinities and NaNs have no error.
  template <class Function, class... Arrays>
  void add(Sharing sharing, const Function& function, const Arrays&... arrays) {
    sharing.axes &= sharing.marker ? 0 : long_axes(shape());
    Part* part = find(sharing);
    if (part == nullptr) {
      const auto first = [function](double v, auto... x) {
        const double error = function(x...);
        return is_finite(v) ? error : 0;
      };
      parts.push_back({sharing, map(first, value, arrays...)});
      return;
    }
    if (!sharing.latent) part->sharing.mixed = sharing.axes;
    part->spread = map(
        [function, latent = sharing.latent](double v, double old, auto... x) {
          const double error = function(x...);
          const double independent = std::copysign(quadrature(old, error), old + error);
          return is_finite(v) ? (latent ? old + error : independent) : 0;
        },
        value, part->spread, arrays...);
  }
  void add(Sharing sharing, const Values& spread);
  // Adds the errors of `source`, each times `slope`.
  void carry(const Estimate& source, const Values& slope);
  void carry(const Estimate& source);

  // After a sum: what was latent becomes an error, where it has outgrown the others or the results
  // lean together.
  void surface();

  // Adds one rounding to `format`, of the value or of numbers as large as `size`.
  void round(const Format& format, const Precision& precision, const Values& size = {});
  // The same, unless the value already fits the format.
  void store(const Format& format, const Precision& precision);
};

// The axes along which given values look as if they were drawn at random.
Axes varied_axes(const Values& values);

// The share of a line along `axes` that its commonest value other than zero takes up, from a
// sample. Zero where chance could explain it.
double commonest_share(const Values& values, Axes axes);

}  // namespace opcheck
