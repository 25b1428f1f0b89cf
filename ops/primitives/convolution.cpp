// The three sums of a convolution. See ops/tensor/convolution.h.
#include <numeric>

#include "ops/graph/windows.h"
#include "ops/primitives/parts.h"
#include "ops/primitives/summation.h"

namespace opcheck {
namespace {

void convolution_type(const Graph& graph, Node& node) {
  const Shape shape = node.shape;
  promoted_to_float(graph, node);
  node.shape = shape;
  const Convolution& how = node.convolution();
  const auto [image, filter, result] =
      how.parts(graph[node.arguments[0]].shape, graph[node.arguments[1]].shape, shape);
  node.terms = std::array{filter[0] / how.groups, image[0], filter[1]}[how.wanted];
  for (size_t k = 0; k < how.stride.size(); ++k) {
    // A stride lets only some taps meet one element of the image.
    const int64_t skip = how.stride[k] / std::gcd(how.stride[k], how.dilation[k]);
    const int64_t taps = filter[2 + k];
    node.terms *= std::array{(taps + skip - 1) / skip, result[2 + k], taps}[how.wanted];
  }
}

std::vector<Link> batch_links(const Graph& /*graph*/, const Node& node) {
  const std::array<Link, 3> links{{{0, {kNoAxis, 0}}, {kNoAxis, {0, 0}}, {0, {0, kNoAxis}}}};
  return {links.at(node.convolution().wanted)};
}

Expr convolution_rule(Expr y, Expr g, size_t which) {
  Convolution how = y.node().convolution();
  const auto [image, filter, result] = how.parts(y.argument(0), y.argument(1), g);
  how.wanted = static_cast<Convolution::Part>(which + (which >= how.wanted ? 1 : 0));
  return convolve(how.wanted == Convolution::kImage ? filter : image,
                  how.wanted == Convolution::kResult ? filter : result, y.argument(which).shape(),
                  how);
}

// A matrix product for each tap.
cuda::DeviceArray convolved_on_device(cuda::Context& context, const Node& node,
                                      const DeviceArrays& x) {
  const Convolution& how = node.convolution();
  const auto zeros = [&](const Shape& shape) {
    return cuda::constant(context, shape, 0).copy(context.working);
  };
  cuda::DeviceArray total = zeros(node.shape);
  const auto [image, filter, result] = how.parts(x[0], x[1], total);
  if (image.size() == 0 || filter.size() == 0 || result.size() == 0) return total;
  const Shape taps = spatial(filter.shape());
  const Shape places = spatial(result.shape());
  Shape wide = image.shape();
  for (size_t k = 0; k < taps.size(); ++k) {
    wide[2 + k] = std::max(wide[2 + k] + how.padding[k], ((places[k] - 1) * how.stride[k]) +
                                                             ((taps[k] - 1) * how.dilation[k]) + 1);
  }
  const cuda::DeviceArray padded = zeros(wide);
  cuda::DeviceArray inside = padded;
  for (int64_t k = 0; k < std::ssize(taps); ++k)
    inside = inside.sliced({2 + k, how.padding[k], 1, image.shape()[2 + k]});
  cuda::compute_into(inside, {"a"}, {image});

  const auto grouped = [&](const cuda::DeviceArray& y) {
    return y.reshaped(
        joined({y.shape()[0], how.groups, y.shape()[1] / how.groups}, spatial(y.shape())));
  };
  const std::string space = std::string("ABCDEFGHIJKLMNOPQRSTUVWX").substr(0, taps.size());
  const std::array<std::string, 3> letters{"ngc" + space, "goc", "ngo" + space};
  const size_t left = how.wanted == Convolution::kImage ? 1 : 0;
  const size_t right = how.wanted == Convolution::kResult ? 1 : 2;
  const Shape matrices{how.groups, filter.shape()[0] / how.groups, filter.shape()[1]};
  for (int64_t tap = 0; tap < element_count(taps); ++tap) {
    std::array parts{grouped(padded), filter.reshaped(joined(matrices, taps)), grouped(result)};
    const Shape within = coordinates(tap, taps);
    for (int64_t k = 0; k < std::ssize(taps); ++k) {
      parts[0] = parts[0].sliced({3 + k, within[k] * how.dilation[k], how.stride[k], places[k]});
      parts[1] = parts[1].sliced({3 + k, within[k], 1, 1});
    }
    parts[1] = parts[1].reshaped(matrices);
    const Stacking stacking({letters[left], letters[right], letters[how.wanted]},
                            parts[left].shape(), parts[right].shape());
    cuda::compute_into(
        parts[how.wanted], {"a + b"},
        {parts[how.wanted], stacking.apply(parts[left], parts[right], cuda::plain_product)});
  }
  return how.wanted == Convolution::kImage ? inside : total;
}

}  // namespace

Primitives convolution_primitives() {
  return {
      {.name = "convolve",
       .example = "conv(x.reshape(1, 2, 6), y.reshape(1, 2, 2), stride=2, padding=1) ** 2",
       .family = Family::kSum,
       .along = AlongAxes{batch_links, false},
       .type = convolution_type,
       .value =
           [](const Node& node, const Arrays& x) {
             return convolved(x[0], x[1], node.shape, node.convolution());
           },
       .derivative = Derivative{convolution_rule},
       .error = convolution_error,
       .cuda = CudaStep{.run = convolved_on_device},
       .degree = Degree::kProduct,
       .rounds_operands = true},
  };
}

}  // namespace opcheck
