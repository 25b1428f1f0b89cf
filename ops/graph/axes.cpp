#include "ops/graph/axes.h"

namespace opcheck {
namespace {

std::vector<Link> contraction_links(const Contraction& how) {
  const auto place = [](const std::string& letters, char letter) {
    const size_t at = letters.find(letter);
    return at == std::string::npos ? kNoAxis : static_cast<int>(at);
  };
  std::vector<Link> links;
  for (const char letter : how.left + how.right) {
    const Link link{place(how.result, letter), {place(how.left, letter), place(how.right, letter)}};
    if (links.size() < how.left.size() || link.arguments[0] == kNoAxis) links.push_back(link);
  }
  return links;
}

// The axes that keep their size and their place among the elements.
std::vector<Link> reshape_links(const Shape& from, const Shape& to) {
  std::vector<Link> links;
  for (int a = 0; a < std::ssize(from); ++a) {
    for (int b = 0; b < std::ssize(to); ++b) {
      if (from[a] > 1 && from[a] == to[b] &&
          extent(from, axis_bit(a) - 1) == extent(to, axis_bit(b) - 1))
        links.push_back({b, {a}});
    }
  }
  return links;
}

bool works_along_its_slice(const Node& node) {
  return node.is(Family::kCopy) || is_ordering(node) || node.is("slice") || node.is("sort") ||
         node.is("cumsum") || node.is("gather") || node.is("scatter_add") || node.is("scatter_max");
}

}  // namespace

std::vector<Link> links_of(const Graph& graph, const Node& node) {
  if (node.arguments.empty()) return {};
  const Shape& first = graph[node.arguments[0]].shape;
  if (node.is("contract")) return contraction_links(node.contraction);
  if (node.is("reshape")) return reshape_links(first, node.shape);
  if (node.is("convolve")) {
    // Along the batch.
    const std::array<Link, 3> links{{{0, {kNoAxis, 0}}, {kNoAxis, {0, 0}}, {0, {0, kNoAxis}}}};
    return {links.at(node.convolution.wanted)};
  }
  std::vector<Link> links;
  for (int axis = 0; axis < std::ssize(node.shape); ++axis) {
    const auto has_it = [&](int id) {
      const Shape& shape = graph[id].shape;
      return shape.size() == node.shape.size() && shape[axis] == node.shape[axis];
    };
    if (node.is("permute")) {
      links.push_back({axis, {static_cast<int>(node.order[axis])}});
    } else if (node.is("expand")) {
      links.push_back({axis, {first[axis] == node.shape[axis] ? axis : kNoAxis}});
    } else if (has_axis(node.axes, axis)) {
      if (node.is("sum")) links.push_back({kNoAxis, {axis}});
    } else if ((axis != node.slice.axis || !works_along_its_slice(node)) &&
               std::ranges::all_of(node.arguments, has_it)) {
      links.push_back({axis, std::vector(node.arguments.size(), axis)});
    }
  }
  return links;
}

}  // namespace opcheck
