// Ops that normalise along axes.
#include "ops/library/library.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

constexpr auto kOptional = InputDeclaration::Kind::kOptional;

double eps_of(const Arguments& in) {
  if (in.number("eps") < 0) throw ArgumentError("eps", "eps cannot be negative.");
  return in.number("eps");
}

// The axes from `axis` on, which the weight and the bias must cover.
Axes normalised_axes(const Arguments& in) {
  const Shape& shape = in["x"].shape();
  const int64_t first = in.axis("axis", in["x"]);
  for (const char* name : {"weight", "bias"}) {
    require_broadcast(in, name, Shape(shape.begin() + first, shape.end()));
  }
  return all_axes(shape) & ~(axis_bit(first) - 1);
}

// x / sqrt(mean(x^2) + eps) * weight
Expr unit_scaled(const Arguments& in, Expr x, Axes axes) {
  const Expr scaled = x * rsqrt(mean(square(x), axes) + eps_of(in));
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

Expr with_channels(const Arguments& in) {
  const Expr x = in["x"];
  if (x.rank() < 2) {
    throw ArgumentError(
        "x", cat("x must be [batch, channels, ...], but is ", shape_text(x.shape()), "."));
  }
  return x;
}

// y weight + bias, with a weight and a bias for each channel. Kernels fold the mean into the bias,
// and a channel's elements then share that rounding.
Expr affine_by_channel(const Arguments& in, Expr y) {
  if (const std::optional<Expr> weight = per_channel(in, "weight", y.shape())) y = y * *weight;
  const std::optional<Expr> bias = per_channel(in, "bias", y.shape());
  return bias ? with_roundings_of(y, *bias) + *bias : y;
}

// x scale + shift, as kernels have it with fixed statistics. Those that centre x first err no more.
Expr folded_batch_norm(const Arguments& in, Expr x, Expr mean, Expr variance) {
  Expr scale = rsqrt(variance + eps_of(in));
  if (const std::optional<Expr> weight = per_channel(in, "weight", x.shape()))
    scale = scale * *weight;
  const std::optional<Expr> bias = per_channel(in, "bias", x.shape());
  return x * scale + (bias ? *bias - mean * scale : -(mean * scale));
}

std::vector<Expr> define_group_norm(const Arguments& in) {
  const Expr x = with_channels(in);
  const auto groups = static_cast<int64_t>(in.number("groups"));
  if (groups < 1 || x.size(1) % groups != 0) {
    throw ArgumentError("groups", cat("groups must divide the ", x.size(1),
                                      " channels of x, but is ", groups, "."));
  }
  const int64_t size = extent(x.shape(), all_axes(x.shape()) & ~axis_bit(0)) / groups;
  const Expr grouped = reshape(x, {x.size(0), groups, size});
  const Axes within = axis_bit(2);
  const Expr centred = grouped - mean(grouped, within);
  const Expr scaled = centred * rsqrt(mean(square(centred), within) + eps_of(in));
  return {affine_by_channel(in, reshape(scaled, x.shape()))};
}

// Training takes the batch's own statistics, and moves the running ones toward them.
std::vector<Expr> define_batch_norm(const Arguments& in) {
  const Expr x = with_channels(in);
  const std::optional<Expr> running_mean = per_channel(in, "running_mean", x.shape());
  const std::optional<Expr> running_var = per_channel(in, "running_var", x.shape());
  if (running_mean.has_value() != running_var.has_value() ||
      (!running_mean && !in.flag("training"))) {
    throw ArgumentError(running_mean ? "running_var" : "running_mean",
                        R"(batch_norm needs running_mean and running_var. With "training": true, )"
                        "both may be left out.");
  }
  if (!in.flag("training")) return {folded_batch_norm(in, x, *running_mean, *running_var)};

  const Axes batch = all_axes(x.shape()) & ~axis_bit(1);
  const auto count = static_cast<double>(extent(x.shape(), batch));
  if (count < 2) {
    throw ArgumentError("x", cat("training needs at least two values in each channel, but x is ",
                                 shape_text(x.shape()), "."));
  }
  const Expr centred = x - mean(x, batch);
  const Expr variance = mean(square(centred), batch);
  const Expr out = affine_by_channel(in, centred * rsqrt(variance + eps_of(in)));
  if (!running_mean) return {out};
  const auto updated = [momentum = in.number("momentum")](Expr running, Expr now) {
    return flattened((1 - momentum) * running + momentum * now);
  };
  return {out, updated(*running_mean, mean(x, batch)),
          updated(*running_var, variance * (count / (count - 1)))};
}

std::optional<Fill> fill_batch_norm(const std::string& name, const Arguments& /*in*/) {
  return name == "running_var" ? Fill{Fill::Kind::kUniform, 0.5, 2} : Fill{};
}

void validate_batch_norm(const std::string& name, const Values& values, const Arguments& /*in*/) {
  if (name == "running_var" && count_if([](double x) { return x < 0; }, values) > 0)
    throw ArgumentError(name, "running_var is a variance, so it cannot be negative.");
}

Op along_axis(const char* name, const char* summary, Expr (*function)(Expr, Axes)) {
  return {.name = name,
          .summary = summary,
          .inputs = {{"x"}},
          .attributes = {{"axis", -1.0, {}, true}},
          .define =
              [function](const Arguments& in) {
                return std::vector{function(in["x"], axis_bit(in.axis("axis", in["x"])))};
              },
          .example = R"("inputs": {"x": [33, 259]})"};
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
       .define = define_layer_norm,
       .example = R"("inputs": {"x": [33, "N"], "weight": ["N"], "bias": ["N"]}, )"
                  R"("dims": {"N": 259})"},
      {.name = "rms_norm",
       .summary = "x / sqrt(mean(x^2) + eps) weight, over the axes from `axis` on",
       .inputs = {{"x"}, {"weight", kOptional}},
       .attributes = {{"axis", -1.0, {}, true}, {"eps", 1e-6}},
       .define = define_rms_norm,
       .example = R"("inputs": {"x": [33, "N"], "weight": ["N"]}, "dims": {"N": 259})"},
      {.name = "group_norm",
       .summary = "layer_norm over each group of channels of x [batch, channels, ...]",
       .inputs = {{"x"}, {"weight", kOptional}, {"bias", kOptional}},
       .attributes = {{.name = "groups", .initial = 1.0, .whole = true, .tried = {1, 2, 3, 4}},
                      {"eps", 1e-5}},
       .define = define_group_norm,
       .example = R"("inputs": {"x": [3, 12, 5, 7], "weight": [12], "bias": [12]}, )"
                  R"("attrs": {"groups": 4})"},
      {.name = "batch_norm",
       .summary = "(x - mean) / sqrt(variance + eps) weight + bias, in each channel of x",
       .inputs = {{"x"},
                  {.name = "running_mean", .kind = kOptional, .has_gradient = false},
                  {.name = "running_var", .kind = kOptional, .has_gradient = false},
                  {"weight", kOptional},
                  {"bias", kOptional}},
       .attributes = {{"training", false},
                      {.name = "momentum", .initial = 0.1, .tried = {0, 0.1, 0.75, 1}},
                      {"eps", 1e-5}},
       .outputs = {{"out"},
                   {.name = "new_mean", .aux = true, .in_place = "running_mean"},
                   {.name = "new_var", .aux = true, .in_place = "running_var"}},
       .define = define_batch_norm,
       .example = R"("inputs": {"x": [4, 6, 5, 7], "running_mean": [6], "running_var": [6], )"
                  R"("weight": [6], "bias": [6]}, "attrs": {"training": true})",
       .fill = fill_batch_norm,
       .validate = validate_batch_norm},
  };
}

}  // namespace opcheck
