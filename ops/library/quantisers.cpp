#include "ops/library/quantisers.h"

#include "ops/support/text.h"

namespace opcheck {
namespace {

using Rule = Scheme::Rule;

constexpr Axes kInBlock = 0b1010;  // of Blocks::tiled

bool is_stated(const Arguments& in, const std::string& name) {
  return !std::holds_alternative<std::monostate>(in.attributes.at(name));
}

Expr stored(Expr x, const Quantiser& how) {
  return is_float(how.dtype) ? cast(round_to(x, how), how.dtype) : round_to(x, how);
}

Expr at_least(Expr x, double least) { return least > 0 ? maximum(x, least) : x; }

// A block with no scale gets codes of zero.
Expr divisor(Expr scale) { return where(equal(scale, 0.0), kInfinity, scale); }

Expr zero_points(Expr zeros, double offset) {
  return offset == 0 ? zeros : cast(zeros + offset, DType::kU4);
}

// Of the first of the elements that are largest in size.
Expr signed_extreme(Expr tiles) {
  const Expr is_extreme = equal(abs(tiles), max(abs(tiles), kInBlock));
  const Expr earliness = -iota(*tiles.graph, tiles.size(-1));
  const Expr first =
      max(where(is_extreme, earliness, -static_cast<double>(tiles.size(-1))), kInBlock);
  return max(where(equal(earliness, first), tiles, -kInfinity), kInBlock);
}

class Quantising {
 public:
  Quantising(const Blocks& blocks, Expr x, const Arguments& in)
      : blocks_(blocks), scheme_(blocks.scheme()), in_(in), x_(x), tiles_(blocks.tiled(x)) {
    codes_ = {scheme_.codes, Direction::kNearest, true};
    if (scheme_.rule == Rule::kQ8) codes_.direction = Direction::kNearestAway;
    if (is_stated(in, "rounding")) {
      codes_.direction = static_cast<Direction>(
          std::ranges::find(direction_names(), in.word("rounding")) - direction_names().begin());
    }
    qmax_ = is_stated(in, "qmax") ? in.number("qmax") : codes_.largest();
    if (!(qmax_ > 0 && is_finite(qmax_))) throw ArgumentError("qmax", "qmax must be positive.");
    scale_dtype_ = scheme_.scale_dtype(x.node().dtype);
    if (is_stated(in, "scale_dtype")) scale_dtype_ = *parse_dtype(in.word("scale_dtype"));
    if (is_stated(in, "scale_rounding") && scheme_.rule != Rule::kMx &&
        scheme_.rule != Rule::kLargest) {
      throw ArgumentError("scale_rounding",
                          cat("the scales of ", scheme_.name, " are no powers of two."));
    }
  }

  Quantised with(Expr scale, std::optional<Expr> tensor_scale) const {
    const Expr whole = tensor_scale ? scale * *tensor_scale : scale;
    return {stored(x_ / blocks_.per_element(divisor(whole)), codes_), scale, {}, tensor_scale};
  }

  Quantised run(std::optional<Expr> tensor_scale) const {
    if (scheme_.rule == Rule::kRange) return with_zero_points();
    if (scheme_.rule == Rule::kQ4) return as_q4();
    const Expr largest = at_least(max(abs(tiles_), kInBlock), in_.number("min_amax"));
    if (scheme_.rule == Rule::kMx || is_stated(in_, "scale_rounding"))
      return with(cast(power_of_two(largest), scale_dtype_), {});
    const Expr exact = at_least(tensor_scale ? largest / qmax_ / *tensor_scale : largest / qmax_,
                                in_.number("min_scale"));
    if (scheme_.rule != Rule::kQ8) return with(kept(exact), tensor_scale);
    // ggml divides by the scale before it rounds that.
    return {with(exact, {}).codes, kept(exact)};
  }

 private:
  // In f32 a scale has the errors of its arithmetic. In fewer bits it is a code itself.
  Expr kept(Expr scale) const {
    return scale_dtype_ == DType::kF32
               ? cast(scale, scale_dtype_)
               : stored(scale, {scale_dtype_, Direction::kNearest, is_minifloat(scale_dtype_)});
  }

  Expr power_of_two(Expr largest) const {
    const std::string how = is_stated(in_, "scale_rounding") ? in_.word("scale_rounding") : "floor";
    double top = std::ldexp(1.0, std::ilogb(qmax_));
    if (how == "rceil") top = qmax_;
    // As if the largest element were first rounded to the bits of a code.
    if (how == "even") top *= 1 - (format_of(scheme_.codes).unit() / 2);
    const Direction direction = how.ends_with("ceil") ? Direction::kUp : Direction::kDown;
    return round_to(at_least(largest / top, in_.number("min_scale")),
                    {DType::kF8E8M0, direction, true});
  }

  Quantised with_zero_points() const {
    const Expr below = maximum(max(-tiles_, kInBlock), 0.0);
    const Expr range =
        at_least(maximum(max(tiles_, kInBlock), 0.0) + below, in_.number("min_amax"));
    const Expr scale = kept(at_least(range / qmax_, in_.number("min_scale")));
    const double offset = zero_offset_of(scheme_, in_.attributes);
    const Expr zeros = zero_points(round_to(below / divisor(scale), {DType::kU4}), -offset);
    const Expr steps =
        round_to(x_ / blocks_.per_element(divisor(scale)), {DType::kI8, codes_.direction});
    return {round_to(steps + blocks_.per_element(zero_points(zeros, offset)), codes_), scale,
            zeros};
  }

  Quantised as_q4() const {
    const Expr scale = signed_extreme(tiles_) / -8.0;
    const Expr steps = x_ / blocks_.per_element(divisor(scale));
    return {is_stated(in_, "rounding") ? round_to(steps + 8.0, codes_)
                                       : round_to(steps + 8.5, {DType::kU4, Direction::kDown}),
            kept(scale)};
  }

  const Blocks& blocks_;
  const Scheme& scheme_;
  const Arguments& in_;
  Expr x_;
  Expr tiles_;
  Quantiser codes_;
  double qmax_ = 0;
  DType scale_dtype_ = DType::kF32;
};

}  // namespace

double zero_offset_of(const Scheme& scheme, const Attributes& attributes) {
  const Attribute& stated = attributes.at("zero_offset");
  if (!std::holds_alternative<std::monostate>(stated)) return attribute_number(stated);
  return scheme.packing == Scheme::Packing::kGptq ? 1 : 0;
}

Quantised quantise(const Blocks& blocks, Expr x, const Arguments& in, std::optional<Expr> scale,
                   std::optional<Expr> tensor_scale) {
  const Quantising quantising(blocks, x, in);
  return scale ? quantising.with(*scale, tensor_scale) : quantising.run(tensor_scale);
}

Expr dequantise(const Blocks& blocks, const Quantised& tensor, const Attributes& attributes) {
  Expr steps = tensor.codes;
  if (blocks.scheme().rule == Rule::kQ4) steps = steps - 8.0;
  if (tensor.zeros) {
    const double offset = zero_offset_of(blocks.scheme(), attributes);
    steps = steps - blocks.per_element(zero_points(*tensor.zeros, offset));
  }
  const Expr numbers = steps * blocks.per_element(tensor.scale);
  return tensor.tensor_scale ? numbers * *tensor.tensor_scale : numbers;
}

}  // namespace opcheck
