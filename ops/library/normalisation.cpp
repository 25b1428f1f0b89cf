// Ops that normalise along axes.
#include "ops/library/library.h"

namespace opcheck {
namespace {

constexpr auto kOptional = InputDeclaration::Kind::kOptional;

// The axes from `axis` on, which the weight and the bias must cover.
Axes normalised_axes(const Arguments& in) {
  const Shape& shape = in["x"].shape();
  const int64_t first = in.axis("axis", in["x"]);
  if (in.number("eps") < 0) throw ArgumentError("eps", "eps cannot be negative.");
  for (const char* name : {"weight", "bias"}) {
    require_broadcast(in, name, Shape(shape.begin() + first, shape.end()));
  }
  return all_axes(shape) & ~(axis_bit(first) - 1);
}

// x / sqrt(mean(x^2) + eps) * weight
Expr unit_scaled(const Arguments& in, Expr x, Axes axes) {
  const Expr scaled = x * rsqrt(mean(square(x), axes) + in.number("eps"));
  const std::optional<Expr> weight = in.optional("weight");
  return weight ? scaled * *weight : scaled;
}

std::vector<Expr> define_rms_norm(const Arguments& in) {
  return {unit_scaled(in, in["x"], normalised_axes(in))};
}

std::vector<Expr> define_layer_norm(const Arguments& in) {
  const Axes axes = normalised_axes(in);
  const Expr scaled = unit_scaled(in, in["x"] - mean(in["x"], axes), axes);
  const std::optional<Expr> bias = in.optional("bias");
  return {bias ? scaled + *bias : scaled};
}

Op along_axis(const char* name, const char* summary, Expr (*function)(Expr, Axes)) {
  return {.name = name,
          .summary = summary,
          .inputs = {{"x"}},
          .attributes = {{"axis", -1.0, {}, true}},
          .define = [function](const Arguments& in) {
            return std::vector{function(in["x"], axis_bit(in.axis("axis", in["x"])))};
          }};
}

}  // namespace

std::vector<Op> normalisation_ops() {
  return {
      along_axis("softmax", "exp(x) / sum(exp(x)) along an axis", softmax),
      along_axis("log_softmax", "x - log(sum(exp(x))) along an axis", log_softmax),
      {.name = "layer_norm",
       .summary = "(x - mean) / sqrt(variance + eps) weight + bias, over the axes from `axis` on",
       .inputs = {{"x"}, {"weight", kOptional}, {"bias", kOptional}},
       .attributes = {{"axis", -1.0, {}, true}, {"eps", 1e-5}},
       .define = define_layer_norm},
      {.name = "rms_norm",
       .summary = "x / sqrt(mean(x^2) + eps) weight, over the axes from `axis` on",
       .inputs = {{"x"}, {"weight", kOptional}},
       .attributes = {{"axis", -1.0, {}, true}, {"eps", 1e-6}},
       .define = define_rms_norm},
  };
}

}  // namespace opcheck
