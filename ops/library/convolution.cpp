// Convolution and pooling, on [batch, channels, ...] with PyTorch's conventions.
#include "ops/graph/windows.h"
#include "ops/library/library.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

AttributeDeclaration per_axis_attribute(const char* name, Attribute initial,
                                        std::vector<double> tried) {
  return {
      .name = name, .initial = std::move(initial), .may_be_list = true, .tried = std::move(tried)};
}

// One number for all `count` axes, or a list of them.
Shape per_axis(const Arguments& in, const std::string& name, size_t count, int64_t least) {
  const auto* list = std::get_if<std::vector<double>>(&in.attributes.at(name));
  const std::vector<double> numbers =
      list != nullptr ? *list : std::vector<double>(count, in.number(name));
  const auto is_fit = [least](double n) {
    return n == std::trunc(n) && n >= static_cast<double>(least) && n < 0x1p31;
  };
  if (numbers.size() != count || !std::ranges::all_of(numbers, is_fit)) {
    throw ArgumentError(name, cat(name, " must be a whole number from ", least, ", or a list of ",
                                  count, " such, but is ", in.word(name), "."));
  }
  return {numbers.begin(), numbers.end()};
}

Convolution read_convolution(const Arguments& in, bool transposed) {
  const Expr x = in["x"];
  const Expr weight = in["weight"];
  const auto groups = static_cast<int64_t>(in.number("groups"));
  if (groups < 1) throw ArgumentError("groups", "groups must be at least 1.");
  if (x.rank() < 3 || weight.rank() != x.rank() || weight.size(0) % groups != 0 ||
      x.size(1) != (transposed ? weight.size(0) : weight.size(1) * groups) ||
      element_count(spatial(weight.shape())) == 0) {
    throw ArgumentError(
        "weight", cat("x must be [batch, in, ...] and weight ",
                      transposed ? "[in, out / groups, ...]" : "[out, in / groups, ...]",
                      ", but they are ", shape_text(x.shape()), " and ", shape_text(weight.shape()),
                      ", with ", groups, " groups."));
  }
  const size_t count = x.rank() - 2;
  return {transposed ? Convolution::kImage : Convolution::kResult, groups,
          per_axis(in, "stride", count, 1), per_axis(in, "dilation", count, 1),
          per_axis(in, "padding", count, 0)};
}

// How far a window reaches beyond the padding on both sides.
int64_t reach_of(const Arguments& in, const Convolution& how, int64_t k) {
  return ((in["weight"].size(2 + k) - 1) * how.dilation[k]) + 1 - (2 * how.padding[k]);
}

std::vector<Expr> with_bias(const Arguments& in, Expr y) {
  const std::optional<Expr> bias = per_channel(in, "bias", y.shape());
  return {bias ? y + *bias : y};
}

std::vector<Expr> define_conv(const Arguments& in) {
  const Convolution how = read_convolution(in, false);
  Shape shape{in["x"].size(0), in["weight"].size(0)};
  for (int64_t k = 0; k < std::ssize(how.stride); ++k) {
    const int64_t room = in["x"].size(2 + k) - reach_of(in, how, k);
    if (room < 0) throw ArgumentError("x", "the filter is larger than x with its padding.");
    shape.push_back((room / how.stride[k]) + 1);
  }
  return with_bias(in, convolve(in["x"], in["weight"], shape, how));
}

std::vector<Expr> define_conv_transpose(const Arguments& in) {
  const Convolution how = read_convolution(in, true);
  const Shape more = per_axis(in, "output_padding", how.stride.size(), 0);
  Shape shape{in["x"].size(0), in["weight"].size(1) * how.groups};
  for (int64_t k = 0; k < std::ssize(more); ++k) {
    if (more[k] >= std::max(how.stride[k], how.dilation[k])) {
      throw ArgumentError("output_padding",
                          "output_padding must be less than the stride or the dilation.");
    }
    if (in["x"].size(2 + k) == 0) throw ArgumentError("x", "only the batch of x may be empty.");
    shape.push_back(((in["x"].size(2 + k) - 1) * how.stride[k]) + reach_of(in, how, k) + more[k]);
    if (shape.back() < 0) throw ArgumentError("padding", "the padding is more than the result.");
  }
  return with_bias(in, convolve(in["weight"], in["x"], shape, how));
}

// Both factors are scaled so that their sums come out near 1.
std::optional<Fill> fill_convolution(const std::string& name, const Arguments& in) {
  if (name == "bias") return Fill{};
  const double terms = static_cast<double>(in["x"].size(1)) / in.number("groups") *
                       static_cast<double>(element_count(spatial(in["weight"].shape())));
  return Fill{Fill::Kind::kNormal, 0, 1 / std::sqrt(std::sqrt(std::max(terms, 1.0)))};
}

// With a dilation, a window could step over all of a short axis.
void require_elements(const Windows1D& windows, int64_t length) {
  for (const int64_t first : windows.first) {
    const int64_t inside =
        first < 0 ? ((first % windows.dilation) + windows.dilation) % windows.dilation : first;
    if (inside >= length) throw ArgumentError("padding", "a window holds nothing but padding.");
  }
}

// A list of sizes pools that many last axes, and one number all but the first two.
std::vector<Windows1D> pooling_windows(const Arguments& in, bool dilates) {
  const Expr x = in["x"];
  const auto* sizes = std::get_if<std::vector<double>>(&in.attributes.at("kernel_size"));
  const int64_t count = sizes != nullptr ? std::ssize(*sizes) : x.rank() - 2;
  if (count < 1 || count > x.rank())
    throw ArgumentError(
        "x", cat("x must be [batch, channels, ...], but is ", shape_text(x.shape()), "."));
  const Shape size = per_axis(in, "kernel_size", count, 1);
  const Shape stride = per_axis(in, "stride", count, 1);
  const Shape padding = per_axis(in, "padding", count, 0);
  const Shape dilation = dilates ? per_axis(in, "dilation", count, 1) : Shape(count, 1);
  std::vector<Windows1D> windows;
  for (int64_t k = 0; k < count; ++k) {
    if (2 * padding[k] > ((size[k] - 1) * dilation[k]) + 1)
      throw ArgumentError("padding", "padding can be half of a window at most.");
    windows.push_back(sliding_windows(x.size(k - count), size[k], stride[k], padding[k],
                                      dilation[k], in.flag("ceil_mode")));
    require_elements(windows.back(), x.size(k - count));
  }
  return windows;
}

std::vector<Expr> define_max_pool(const Arguments& in) {
  const std::vector<Windows1D> windows = pooling_windows(in, true);
  const Expr out = max_pool(in["x"], windows);
  if (!in.flag("return_indices")) return {out};
  return {out, max_pool_indices(in["x"], windows)};
}

std::vector<Expr> define_avg_pool(const Arguments& in) {
  const std::vector<Windows1D> windows = pooling_windows(in, false);
  return {average_pool(in["x"], windows,
                       in.flag("count_include_pad") ? per_axis(in, "padding", windows.size(), 0)
                                                    : Shape(windows.size(), 0))};
}

void complete_stride(Arguments& in) {
  if (std::holds_alternative<std::monostate>(in.attributes["stride"]))
    in.attributes["stride"] = in.attributes["kernel_size"];
}

}  // namespace

std::vector<Op> convolution_ops() {
  const std::vector<InputDeclaration> inputs{
      {"x"}, {"weight"}, {"bias", InputDeclaration::Kind::kOptional}};
  const AttributeDeclaration stride = per_axis_attribute("stride", 1.0, {1, 2, 3});
  const AttributeDeclaration padding = per_axis_attribute("padding", 0.0, {0, 1, 2});
  const AttributeDeclaration dilation = per_axis_attribute("dilation", 1.0, {1, 2, 3});
  const AttributeDeclaration groups{"groups", 1.0, {}, true};
  const AttributeDeclaration size = per_axis_attribute("kernel_size", 2.0, {1, 2, 3, 5});
  const AttributeDeclaration pooling_stride = per_axis_attribute("stride", {}, {1, 2, 3});
  const std::string pooling_example =
      R"("inputs": {"x": [2, 3, 9, 11]}, "attrs": {"kernel_size": 3, "stride": 2, "padding": 1})";
  return {
      {.name = "conv",
       .summary = "the cross-correlation of x [batch, in, ...] with weight [out, in / groups, ...]",
       .inputs = inputs,
       .attributes = {stride, padding, dilation, groups},
       .define = define_conv,
       .example = R"("inputs": {"x": [2, 5, 9, 11], "weight": [4, 5, 3, 3], "bias": [4]}, )"
                  R"("attrs": {"stride": 2, "padding": 1})",
       .fill = fill_convolution},
      {.name = "conv_transpose",
       .summary = "the gradient of conv in its x, with weight [in, out / groups, ...]",
       .inputs = inputs,
       .attributes = {stride, padding, per_axis_attribute("output_padding", 0.0, {0, 1}), groups,
                      dilation},
       .define = define_conv_transpose,
       .example = R"("inputs": {"x": [2, 5, 6, 7], "weight": [5, 4, 3, 3], "bias": [4]}, )"
                  R"("attrs": {"stride": 2, "padding": 1})",
       .fill = fill_convolution},
      {.name = "max_pool",
       .summary = "the maximum of each window of x [batch, channels, ...]",
       .inputs = {{"x"}},
       .attributes = {size,
                      pooling_stride,
                      padding,
                      dilation,
                      {"ceil_mode", false},
                      {"return_indices", false}},
       .outputs = {{"out"}, {.name = "indices", .aux = true, .dtype = DType::kI64}},
       .define = define_max_pool,
       .example = pooling_example,
       .complete = complete_stride},
      {.name = "avg_pool",
       .summary = "the mean of each window of x [batch, channels, ...]",
       .inputs = {{"x"}},
       .attributes =
           {size, pooling_stride, padding, {"ceil_mode", false}, {"count_include_pad", true}},
       .define = define_avg_pool,
       .example = pooling_example,
       .complete = complete_stride},
  };
}

}  // namespace opcheck
