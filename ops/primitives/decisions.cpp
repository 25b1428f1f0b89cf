// Decisions, and the choices that hang on them.
#include "ops/primitives/parts.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

Values difference(const Node& /*node*/, const Arrays& x) { return map(std::minus(), x[0], x[1]); }

Values opposite(const Node& node, const Values& margin, const Values& reach, const Values& answer) {
  const double tie = node.primitive->decision.free_ties ? 0 : kNaN;  // which no margin equals
  return map(
      [tie](double m, double r, double a) { return std::abs(m) < r || m == tie ? 1 - a : a; },
      margin, reach, answer);
}

template <class Test>
Primitive comparison(PrimitiveName name, std::string_view example, std::string_view cuda,
                     Test /*test*/, bool free_ties = false) {
  return {.name = name,
          .example = example,
          .family = Family::kDecision,
          .along = kEachElement,
          .type =
              [](const Graph& graph, Node& node) {
                node.shape = graph[node.arguments[0]].shape;
                node.dtype = DType::kBool;
                node.discrete = true;
              },
          .value = [](const Node&, const Arrays& x) { return map(Test(), x[0], x[1]); },
          .derivative = Derivative{},
          .error = no_error,
          .cuda = CudaStep{cuda},
          .decision = {difference, opposite, free_ties}};
}

Values nearer_neighbour(const Node& /*node*/, const Values& x, const Values& reach,
                        const Values& answer) {
  return map(
      [](double a, double r, double below) {
        if (a - below < 0.5) return a - below < r ? below - 1 : below;
        return below + 1 - a < r ? below + 1 : below;
      },
      x, reach, answer);
}

// For a rounding: what an end of the reach is rounded to, if that is another number. The nearer
// boundary comes first.
Values other_rounding(const Node& node, const Values& x, const Values& reach,
                      const Values& answer) {
  const auto at_end = [&](double side) {
    const auto moved = [side](double a, double r, double nearest) {
      return a + (side * std::copysign(r, a - nearest));
    };
    return node.primitive->value.part(node, {map(moved, x, reach, answer)});
  };
  const bool is_directed =
      Quantiser::of(node.dtype, node.number).direction > Direction::kNearestAway;
  if (!is_directed) return at_end(1);
  return map([](double a, double b, double same) { return a != same ? a : b; }, at_end(1),
             at_end(-1), answer);
}

cuda::DeviceArray round_on_device(cuda::Context& /*context*/, const Node& node,
                                  const DeviceArrays& x) {
  if (node.dtype == DType::kF64) return x[0];
  const Quantiser how = Quantiser::of(node.dtype, node.number);
  const Format& format = format_of(node.dtype);
  const std::string text = cat(
      "quantised(a, ", is_float(node.dtype) ? format.fraction_bits : -1, ", ", format.min_exponent,
      ", T(", number_text(how.lowest()), "), T(", number_text(how.largest()), "), ",
      static_cast<int>(how.direction), ", ", how.overflow() ? "true" : "false", ", T(number))");
  return cuda::computed({text, how.overflow().value_or(0)}, x);
}

Values largest_along(const Values& x, Axes axes) { return max_over(x, axes).expanded(x.shape()); }

Values argmax_weights(const Node& node, const Arrays& x) {
  const Values ties = map(std::equal_to(), x[0], largest_along(x[0], node.axes()));
  return map(std::divides(), ties, sum_over(ties, node.axes()).expanded(node.shape));
}

// Where several elements could be the largest, each may get all of the weight, or none.
Values other_weights(const Node& node, const Values& margin, const Values& reach,
                     const Values& answer) {
  const Values rivals =
      map([](double m, double r, double w) { return -m < r || w > 0; }, margin, reach, answer);
  return map([](double rival, double count,
                double w) { return rival != 0 && count > 1 ? (w == 1 ? 0 : 1) : w; },
             rivals, sum_over(rivals, node.axes()).expanded(node.shape), answer);
}

// However rivals share the weight, it adds up to one.
Values mixed_weights(const Node& node, const UncertainDecision& doubt) {
  const Values& noise = doubt.noise;
  const Values rivals = map(std::not_equal_to(), doubt.answer, doubt.other);
  const Values mean = map([](double total, double count) { return total / std::max(count, 1.0); },
                          sum_over(map(std::multiplies(), rivals, noise), node.axes()),
                          sum_over(rivals, node.axes()));
  return map([](double w, double rival, double n, double m) { return w + (rival * (n - m) / 2); },
             doubt.flipped ? doubt.flipped : doubt.answer, rivals, noise,
             mean.expanded(node.shape));
}

void whole_like_first(const Graph& graph, Node& node) {
  like_first(graph, node);
  node.discrete = true;
}

Values chosen(const Values& condition, const Values& a, const Values& b) {
  return map([](double c, double p, double q) { return c != 0 ? p : q; }, condition, a, b);
}

// The type of two arguments from `first` on.
template <size_t kFirst>
void like_branches(const Graph& graph, Node& node) {
  Node branches{.arguments = {node.arguments[kFirst], node.arguments[kFirst + 1]}};
  promoted(graph, branches);
  node.shape = branches.shape;
  node.dtype = branches.dtype;
  node.discrete = branches.discrete;
  // A kernel may go on with a sum in the places that a mask keeps.
  if (graph.constant_at(branches.arguments[0]) == 0 ||
      graph.constant_at(branches.arguments[1]) == 0)
    node.terms = node.is("where")
                     ? graph[branches.arguments[0]].terms + graph[branches.arguments[1]].terms
                     : 0;
}

Expr branch_gradient(Expr condition, Expr g, bool if_true) {
  return if_true ? where(condition, g, 0.0) : where(condition, 0.0, g);
}

}  // namespace

Primitives decision_primitives() {
  return {
      comparison("less", "x * (x < y)", "a < b", std::less()),
      comparison("less_equal", "x * (x <= y)", "a <= b", std::less_equal()),
      comparison("equal", "x * (p == 1)", "a == b", std::equal_to()),
      // Whether maximum(a, b) is b. NaN wins.
      comparison(
          "second_is_larger", "maximum(x, y)", "a < b || b != b",
          [](double a, double b) { return a < b || std::isnan(b); }, true),
      {.name = "floor",
       .example = "x * floor(3 * y)",
       .family = Family::kDecision,
       .along = kEachElement,
       .type = whole_like_first,
       .value = [](const Node&,
                   const Arrays& x) { return map([](double a) { return std::floor(a); }, x[0]); },
       .derivative = Derivative{},
       .error = no_error,
       .cuda = CudaStep{"floor(a)"},
       .in_language = true,
       .decision = {first_value, nearer_neighbour}},
      // Ties go to the even neighbour.
      {.name = "round",
       .example = "x * round(3 * y)",
       .family = Family::kDecision,
       .along = kEachElement,
       .type = whole_like_first,
       .value = [](const Node&,
                   const Arrays& x) { return map([](double a) { return std::rint(a); }, x[0]); },
       .derivative = Derivative{},
       .error = no_error,
       .cuda = CudaStep{"rint(a)"},
       .in_language = true,
       .decision = {first_value, other_rounding}},
      // To the numbers of `dtype`, as the Quantiser in `number` says.
      {.name = "round_to",
       .example = "x * (stop_gradient(round_to(y, f4e2m1, 'up')) + round_to(9 * y, i4))",
       .family = Family::kDecision,
       .along = kEachElement,
       .type =
           [](const Graph& graph, Node& node) {
             node.shape = graph[node.arguments[0]].shape;
             node.discrete = !is_float(node.dtype);
           },
       .value =
           [](const Node& node, const Arrays& x) {
             return quantised(x[0], Quantiser::of(node.dtype, node.number));
           },
       .derivative = Derivative{},
       .error = no_error,
       .cuda = CudaStep{.run = round_on_device},
       .decision = {first_value, other_rounding}},
      // Of x, x without its gradient, and a rounding of x: that rounding, with the gradient of x.
      {.name = "straight_through",
       .example = "x * round_to(y, bf16)",
       .family = Family::kSelection,
       .along = kEachElement,
       .type = like_first,
       .value = [](const Node&, const Arrays& x) { return x[2]; },
       .derivative = Derivative{.rule = same_gradient, .only = 0},
       .error = no_error,
       .cuda = CudaStep{"c"},
       .degree = Degree::kLinear,
       .as_decided =
           [](const Node&, const Arrays& x) {
             return map([](double a, double b, double c) { return c + (a - b); }, x[0], x[1], x[2]);
           }},
      // 1 / n at the n largest elements along `axes`, and 0 elsewhere.
      {.name = "argmax_weights",
       .example = "max(x, -1)",
       .family = Family::kDecision,
       .along = kAcrossItsAxes,
       .type = promoted_to_float,
       .value = argmax_weights,
       .derivative = Derivative{},
       .error = no_error,
       .cuda =
           CudaStep{.run =
                        [](cuda::Context&, const Node& node, const DeviceArrays& x) {
                          const cuda::DeviceArray ties = cuda::computed(
                              {"a == b"}, {x[0], max_over(x[0], node.axes()).expanded(node.shape)});
                          return cuda::computed(
                              {"a / b"}, {ties, sum_over(ties, node.axes()).expanded(node.shape)});
                        }},
       .decision = {[](const Node& node, const Arrays& x) {
                      return map(std::minus(), x[0], largest_along(x[0], node.axes()));
                    },
                    other_weights, true, mixed_weights}},
      {.name = "where",
       .example = "where(x > y, x * x, sin(y))",
       .family = Family::kSelection,
       .along = kEachElement,
       .type = like_branches<1>,
       .value = [](const Node&, const Arrays& x) { return chosen(x[0], x[1], x[2]); },
       .derivative = Derivative{.rule =
                                    [](Expr y, Expr g, size_t which) {
                                      return branch_gradient(y.argument(0), g, which == 1);
                                    },
                                .but = 0},
       .error = no_error,
       .cuda = CudaStep{"a != 0 ? b : c"},
       .degree = Degree::kLinear},
      // Of a and b, beside their second_is_larger. It does not jump, but its gradient does.
      {.name = "maximum",
       .example = "maximum(x * x, y)",
       .family = Family::kSelection,
       .along = kEachElement,
       .type = like_branches<0>,
       .value =
           [](const Node&, const Arrays& x) {
             return map([](double a, double b) { return a < b || std::isnan(b) ? b : a; }, x[0],
                        x[1]);
           },
       .derivative = Derivative{.rule =
                                    [](Expr y, Expr g, size_t which) {
                                      return branch_gradient(y.argument(2), g, which == 1);
                                    },
                                .but = 2},
       .error = no_error,
       .cuda = CudaStep{"c != 0 ? b : a"},
       .degree = Degree::kLinear,
       .as_decided = [](const Node&, const Arrays& x) { return chosen(x[2], x[1], x[0]); }},
  };
}

}  // namespace opcheck
