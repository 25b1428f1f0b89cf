// Errors move with their elements.
#include "checker/budget/rules.h"
#include "ops/graph/evaluate.h"

namespace opcheck {
namespace {

using enum Primitive;

// Where the axes in `axes` end up. Axes that a reshape merges count if any of them did.
Axes moved(Axes axes, const Node& node, const Shape& from) {
  Axes result = 0;
  if (node.primitive == kPermute) {
    for (size_t i = 0; i < node.order.size(); ++i) {
      if (has_axis(axes, node.order[i])) result |= axis_bit(i);
    }
  } else if (node.primitive == kReshape && element_count(from) > 0) {
    for (const AxisGroup& group : reshape_groups(from, node.shape)) {
      if ((axes & group.from) != 0) result |= group.to;
    }
  } else {
    result = axes;
  }
  return result & long_axes(node.shape);
}

void concat_rule(const Step& step, Estimate& result) {
  Slice place{.axis = step.node.slice.axis};
  result.unit = 1;
  result.varied |= axis_bit(place.axis);
  for (const Estimate& x : step.arguments) {
    place.start += std::exchange(place.count, x.shape()[place.axis]);
    result.unit = std::min(result.unit, x.unit);
    for (const Part& part : x.parts)
      result.add(part.sharing, scattered(part.spread, place, result.shape()));
  }
}

}  // namespace

void move_rule(const Step& step, Estimate& result) {
  const Node& node = step.node;
  if (node.primitive == kConcat) return concat_rule(step, result);
  const Estimate& x = step.arguments[0];
  const Axes grown = node.primitive == kExpand ? long_axes(node.shape) & ~long_axes(x.shape()) : 0;
  result.varied = moved(x.varied, node, x.shape());
  result.unit = x.unit;
  result.terms = node.primitive == kExpand ? 0 : x.terms;
  if (x.term_norm && result.terms > 0) result.term_norm = value_of<double>(node, {x.term_norm});
  for (const Part& part : x.parts) {
    Sharing sharing = part.sharing;
    if (!sharing.marker) sharing.axes = moved(sharing.axes, node, x.shape()) | grown;
    sharing.mixed = moved(sharing.mixed, node, x.shape());
    const Values spread = value_of<double>(node, {part.spread});
    if (result.find(sharing) == nullptr) {
      result.parts.push_back({sharing, spread});
    } else {
      result.add(sharing, spread);
    }
  }
}

}  // namespace opcheck
