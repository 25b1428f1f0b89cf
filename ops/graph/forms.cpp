#include "ops/graph/forms.h"

#include "ops/graph/recurrences.h"

namespace opcheck {
namespace {

using Form = std::optional<Expr>;

Expr with_argument(Expr x, size_t which, Expr argument) {
  Node node = x.node();
  node.arguments[which] = argument.id;
  return make(*x.graph, node);
}

Expr unexpanded(Expr x) {
  while (x.node().is("expand")) x = x.argument(0);
  return x;
}

// The reduction that `x` broadcasts back along the axes that it reduced, perhaps with a constant in
// place of some elements, as for an empty row.
Form broadcast_reduction(Expr x) {
  x = unexpanded(x);
  const Shape& shape = x.shape();
  while (true) {
    const Node& node = x.node();
    if (node.is("where") && constant_value(x.argument(1))) {
      x = x.argument(2);
    } else if (node.is_any({"reshape", "stop_gradient", "normaliser"})) {
      x = x.argument(0);
    } else {
      return (node.is_any({"sum", "max", "detached_max"})) && x.shape() == shape ? Form(x) : Form();
    }
  }
}

// For x - m, with m a reduction: x and m.
std::optional<std::pair<Expr, Expr>> as_difference(Expr y) {
  if (!y.node().is_any({"add", "accumulate"})) return std::nullopt;
  for (const size_t i : {0, 1}) {
    const Expr negated = unexpanded(y.argument(1 - i));
    const Form m = negated.node().is("negate") ? broadcast_reduction(negated.argument(0)) : Form();
    if (m) return std::pair(y.argument(i), *m);
  }
  return std::nullopt;
}

// The maximum that was subtracted from `shifted` along `axes`.
Form subtracted_max(Expr shifted, Axes axes) {
  const auto parts = as_difference(shifted);
  const bool matches = parts && parts->second.node().is(Family::kExtremum) &&
                       parts->second.argument(0).id == parts->first.id &&
                       parts->second.node().axes() == axes;
  return matches ? Form(parts->second) : Form();
}

Expr fused_product(Expr x, Expr factor) {
  // The factor meets each distinct element once.
  Node node = (unexpanded(x) * factor).node();
  node.fused = true;
  return expand(make(*x.graph, node), x.shape());
}

Expr centre(Expr x, Expr minus_mean, Axes axes) {
  return make(*x.graph, {.primitive = &primitive_named("centre"),
                         .arguments = {x.id, minus_mean.id},
                         .parameter = axes});
}

Form centred(Expr y) {
  if (const auto parts = as_difference(y); parts && parts->second.node().is("sum")) {
    const auto [x, mean] = *parts;
    const Expr terms = mean.argument(0);
    if (!terms.node().fused || terms.argument(0).id != x.id) return std::nullopt;
    return centre(x, y.argument(y.argument(0).id == x.id ? 1 : 0), mean.node().axes());
  }
  // A row of one element is its own mean.
  const bool is_own =
      y.argument(1).node().is("negate") && y.argument(1).argument(0).id == y.argument(0).id;
  return is_own ? Form(centre(y.argument(0), y.argument(1), 0)) : Form();
}

// For a + c (b - a), with a constant c of up to a half: (1 - c) a + c b. That has the errors of the
// first spelling, and also the bias of a rounded 1 - c.
Form as_weighted_mean(Expr y) {
  for (const size_t i : {0, 1}) {
    const Expr a = y.argument(i);
    const Expr step = y.argument(1 - i);
    for (size_t j = 0; j < 2 && step.node().is("multiply"); ++j) {
      const double c = constant_value(step.argument(j)).value_or(0);
      const Expr gap = step.argument(1 - j);
      if (!(c > 0 && c <= 0.5) || !(gap.node().is_any({"add", "accumulate"}))) continue;
      for (const size_t k : {0, 1}) {
        const Expr negated = gap.argument(k);
        if (negated.node().is("negate") && negated.argument(0).id == a.id)
          return ((1 - c) * a) + (c * gap.argument(1 - k));
      }
    }
  }
  return std::nullopt;
}

// For the terms of a sum over `axes`, if they are those of a variance.
Form squared_deviations(Expr terms, Axes axes) {
  if (!terms.node().is("multiply")) return std::nullopt;
  for (const size_t i : {0, 1}) {
    if (!constant_value(terms.argument(1 - i))) continue;
    const Form inner = squared_deviations(terms.argument(i), axes);
    return inner ? Form(with_argument(terms, i, *inner)) : Form();
  }
  const Expr c = terms.argument(0);
  if (c.id != terms.argument(1).id || !c.node().is("centre") || (c.node().axes() & ~axes) != 0)
    return std::nullopt;
  return elementwise("squared_deviation", {terms, c.argument(0), c});
}

Form normaliser(Expr total, PrimitiveName name) {
  const Expr weights = total.argument(0);
  const Axes axes = total.node().axes();
  const Form top = weights.node().is("exp") ? subtracted_max(weights.argument(0), axes) : Form();
  if (!top) return std::nullopt;
  const auto count = static_cast<double>(extent(weights.shape(), axes));
  return elementwise(name, {total, *top}, std::log(std::max(count, 1.0)));
}

// For sum(exp(x)): exp(x - m) and its normaliser, for m the maximum of x. Both stay in the named
// steps in which they were written.
struct Exponentials {
  Exponentials(Expr plain, Expr m)
      : weights(with_argument(plain.argument(0), 0, plain.argument(0).argument(0) - m)),
        total(*normaliser(with_argument(plain, 0, weights), "normaliser")) {}
  Expr weights;
  Expr total;
};

// The divisor of x / d, x * (1 / d) or x * d ** -1, if x is the argument `which`.
Form divisor_of(Expr y, size_t which) {
  if (y.node().is("divide")) return which == 0 ? Form(y.argument(1)) : Form();
  const Expr factor = unexpanded(y.argument(1 - which));
  if (factor.node().is("power") && factor.node().number == -1) return factor.argument(0);
  const bool is_reciprocal = factor.node().is("divide") && constant_value(factor.argument(0)) == 1;
  return is_reciprocal ? Form(factor.argument(1)) : Form();
}

// For a softmax in any spelling.
Form as_softmax(Expr y) {
  for (const size_t i : {0, 1}) {
    const Expr weights = y.argument(i);
    const bool is_exp = weights.node().is("exp") && !weights.argument(0).node().discrete;
    const Form divisor = is_exp ? divisor_of(y, i) : Form();
    const Form total = divisor ? broadcast_reduction(*divisor) : Form();
    if (!total || !total->node().is("sum") || total->argument(0).id != weights.id) continue;
    const Axes axes = total->node().axes();
    const Form plain = normaliser(*total, "normaliser");
    // A guard on the total is part of the function.
    if (y.graph->behind_views(divisor->id) != plain.value_or(*total).id) continue;
    if (plain) return softmax(weights.argument(0), weights, *plain, axes);
    const Expr x = weights.argument(0);
    const Exponentials stable(*total, detached_max(x, axes));
    return softmax(stable.weights.argument(0), stable.weights, stable.total, axes);
  }
  return std::nullopt;
}

// For the logarithm of `total`.
Form as_logsumexp(Expr total) {
  if (total.node().is("reshape")) {
    const Form inner = as_logsumexp(total.argument(0));
    return inner ? Form(reshape(*inner, total.shape())) : Form();
  }
  if (!total.node().is("sum") || !total.argument(0).node().is("exp")) return std::nullopt;
  const Expr x = total.argument(0).argument(0);
  if (x.node().discrete) return std::nullopt;
  const Expr largest = finite_max(x, total.node().axes());
  return log(Exponentials(total, largest).total) + largest;
}

// The axes of a view that hold any of its argument's `axes`.
Axes axes_through(Expr view, Axes axes) {
  const Node& node = view.node();
  Axes moved = 0;
  if (node.is("permute")) {
    for (size_t i = 0; i < node.order().size(); ++i)
      moved |= has_axis(axes, node.order()[i]) ? axis_bit(i) : 0;
  } else if (node.is("reshape")) {
    for (const AxisGroup& group : reshape_groups(view.argument(0).shape(), node.shape))
      moved |= (axes & group.from) != 0 ? group.to : 0;
  } else {
    moved = axes;
  }
  return moved;
}

// A softmax behind views and casts, as its exponentials behind the same, and their totals.
std::optional<std::pair<Expr, Expr>> undivided(Expr x) {
  const Node& node = x.node();
  if (node.is("softmax")) {
    const Expr quotient = x.argument(0);
    const Expr total = unexpanded(quotient.argument(1));
    if (!total.node().is("normaliser")) return std::nullopt;
    return std::pair(quotient.argument(0), *normaliser(total.argument(0), "saved_normaliser"));
  }
  const bool passes = (node.is(Family::kView) && !node.is("slice")) || node.is("cast");
  const auto parts =
      passes && element_count(x.shape()) > 0 ? undivided(x.argument(0)) : std::nullopt;
  if (!parts) return std::nullopt;
  auto [weights, total] = *parts;
  const Shape shape = collapsed(x.shape(), ~axes_through(x, long_axes(total.shape())));
  if (element_count(shape) != element_count(total.shape())) return std::nullopt;
  return std::pair(with_argument(x, 0, weights),
                   node.is("permute") ? permute(total, node.order()) : reshape(total, shape));
}

Expr dividing_last(Expr product) {
  for (const size_t i : {0, 1}) {
    const auto parts = undivided(product.argument(i));
    const Contraction how =
        i == 0 ? product.node().contraction() : product.node().contraction().swapped();
    if (!parts || (long_axes(parts->second.shape()) & how.summed()) != 0) continue;
    const auto [weights, total] = *parts;
    const Shape shape = collapsed(product.shape(), ~how.kept(long_axes(total.shape())));
    return with_argument(product, i, weights) / reshape(permute(total, how.result_order()), shape);
  }
  return product;
}

Form as_product(Expr total) {
  const Expr terms = total.argument(0);
  const Axes axes = total.node().axes();
  if (!terms.node().is("multiply") || terms.node().fused || terms.node().discrete ||
      terms.argument(0).id == terms.argument(1).id)
    return std::nullopt;
  const std::array factors{unexpanded(terms.argument(0)), unexpanded(terms.argument(1))};
  std::array<std::string, 2> letters;
  std::array<Expr, 2> operands;
  for (const size_t i : {0, 1}) {
    const Axes own = long_axes(factors[i].shape());
    // A factor of the whole sum, or a mask, is no operand of a product.
    if ((own & axes) == 0 || factors[i].node().dtype == DType::kBool) return std::nullopt;
    const Axes absent = ~own & ~axes & long_axes(factors[1 - i].shape());
    operands[i] = squeeze(expand(factors[i], collapsed(terms.shape(), absent)), absent);
    for (int64_t axis = 0; axis < terms.rank(); ++axis) {
      if (!has_axis(absent, axis)) letters[i] += static_cast<char>('a' + axis);
    }
  }
  std::string result;
  for (int64_t axis = 0; axis < terms.rank(); ++axis) {
    if (!has_axis(axes, axis)) result += static_cast<char>('a' + axis);
  }
  const Expr product = contract(operands[0], operands[1], {letters[0], letters[1], result}, true);
  return reshape(dividing_last(product), total.shape());
}

Form scaled_inside(Expr x, Expr factor) {
  const Node& node = x.node();
  if (node.is_any({"reshape", "permute"})) {
    const Form inner = scaled_inside(x.argument(0), factor);
    return inner ? Form(with_argument(x, 0, *inner)) : Form();
  }
  if (!node.is(Family::kSum) || node.discrete || node.is("scatter_add")) return std::nullopt;
  return with_argument(x, 0, fused_product(x.argument(0), factor));
}

bool only_passes_on(const Node& node) {
  const bool flips = node.is("slice") && node.slice().step == -1;
  return flips || node.is_any({"reshape", "permute", "cast", "negate"});
}

Form scaled_sum(Expr x, double factor) {
  const Node& node = x.node();
  const bool adds = node.is_any({"sum", "cumsum"});
  if (node.discrete) return std::nullopt;
  const auto scaled = [&](size_t i) {
    const Expr inside = fused_product(x.argument(i), constant(*x.graph, factor, DType::kF64));
    return with_argument(x, i, inside);
  };
  // Either operand gives errors of one size, and the smaller costs less.
  if (node.primitive->rounds_operands)
    return scaled(element_count(x.argument(1).shape()) < element_count(x.argument(0).shape()) ? 1
                                                                                              : 0);
  if (!adds && !only_passes_on(node)) return std::nullopt;
  if (const Form inner = scaled_sum(x.argument(0), factor)) return with_argument(x, 0, *inner);
  // Terms that are rounded already leave room for the factor.
  Expr terms = x.argument(0);
  while (only_passes_on(terms.node())) terms = terms.argument(0);
  return adds && !terms.node().rounds() ? Form(scaled(0)) : Form();
}

class Rewriter {
 public:
  Rewriter(Graph& graph, const std::vector<int>& roots)
      : graph_(graph), uses_(graph.size()), under_product_(graph.size()), forms_(graph.size()) {
    const std::vector<int> order = graph.needed_by(roots);
    for (const int root : roots) ++uses_[root];
    for (auto id = order.rbegin(); id != order.rend(); ++id) {
      const Node& node = graph[*id];
      const bool passes = (node.is(Family::kView) || node.is("cast")) && under_product_[*id];
      for (const int argument : node.arguments) {
        ++uses_[argument];
        if (passes || node.is("contract")) under_product_[argument] = true;
      }
    }
    const std::vector<int> settled = graph.needed_by(graph.derivatives);
    const std::map<int, int64_t> log_decays = log_decays_in(graph, order);
    for (const int id : order) {
      if (std::ranges::binary_search(settled, id)) {
        forms_[id] = {&graph, id};
        continue;
      }
      const NamedStep step(graph, graph[id].step);
      forms_[id] = rewritten({&graph, id});
      if (graph.has_step_dtypes && is_float(graph[id].dtype) &&
          forms_[id].node().dtype != graph[id].dtype)
        forms_[id] = cast(forms_[id], graph[id].dtype);
      if (log_decays.contains(id) && !forms_[id].node().is("log_decay")) {
        forms_[id] = make(graph, {.primitive = &primitive_named("log_decay"),
                                  .arguments = {forms_[id].id},
                                  .parameter = axis_bit(log_decays.at(id))});
      }
    }
  }

  Expr operator[](Expr x) const { return forms_[x.id]; }

 private:
  Expr rewritten(Expr old) const {
    Node node = old.node();
    for (int& argument : node.arguments) argument = forms_[argument].id;
    if (node.is("custom_gradient")) {
      for (int64_t& target : std::get<Shape>(node.parameter)) target = forms_[target].id;
      return make(graph_, node);
    }
    if (node.is_any({"add", "accumulate"})) {
      const Expr y = Expr{&graph_, node.arguments[0]} + Expr{&graph_, node.arguments[1]};
      if (node.discrete || y.node().arguments.size() < 2) return y;
      const Form form = centred(y);
      return form ? *form : as_weighted_mean(y).value_or(y);
    }
    const Expr y = node.arguments == old.node().arguments ? old : make(graph_, node);
    if (node.is("softmax") && y.argument(0).node().is("softmax")) return y.argument(0);
    if (node.is("contract")) return dividing_last(y);
    if (node.is("log")) return as_logsumexp(y.argument(0)).value_or(y);
    if (node.is("sum")) {
      if (const Form squares = squared_deviations(y.argument(0), node.axes()))
        return with_argument(y, 0, *squares);
      const int terms = old.argument(0).id;
      const Form form =
          normaliser(y, under_product_[terms] ? PrimitiveName("saved_normaliser") : "normaliser");
      return form ? *form : (uses_[terms] == 1 ? as_product(y).value_or(y) : y);
    }
    if (!node.is_any({"multiply", "divide"})) return y;
    const Form form = as_softmax(y);
    return form ? *form : with_factor_inside(old).value_or(y);
  }

  // A sum that has another use must be formed unscaled.
  Form with_factor_inside(Expr old) const {
    for (const size_t i : {0, 1}) {
      const std::optional<double> factor = constant_value(old.argument(1 - i));
      if (!old.node().is("multiply") || !factor || *factor == 0 || !is_finite(*factor)) continue;
      Expr x = old.argument(i);
      while (uses_[x.id] == 1 && x.node().is(Family::kView)) x = x.argument(0);
      const bool is_cheap = x.node().is("sum") && !x.argument(0).node().is("multiply");
      if (uses_[x.id] == 1 || is_cheap)
        return scaled_inside((*this)[old.argument(i)], constant(graph_, *factor, DType::kF64));
    }
    return std::nullopt;
  }

  Graph& graph_;
  std::vector<int> uses_;
  std::vector<bool> under_product_;
  std::vector<Expr> forms_;
};

}  // namespace

std::optional<Expr> with_factor_on_terms(Expr x, double factor) {
  std::vector<Expr> terms;
  for (; x.node().is_any({"add", "accumulate"}); x = x.argument(0)) terms.push_back(x.argument(1));
  Form total = scaled_sum(x, factor);
  for (auto term = terms.rbegin(); total && term != terms.rend(); ++term) {
    const Form next = scaled_sum(*term, factor);
    total = next ? Form(*total + *next) : Form();
  }
  return total;
}

std::vector<Expr> in_standard_form(std::vector<Expr> results) {
  if (results.empty()) return results;
  std::vector<int> roots = collect(results, &Expr::id);
  Graph& graph = *results[0].graph;
  for (int id = 0; id < graph.size(); ++id) {
    if (!graph[id].is("custom_gradient")) continue;
    for (const int64_t target : graph[id].order()) roots.push_back(static_cast<int>(target));
  }
  for (const auto& [number, rule] : graph.gradient_rules)
    roots.insert(roots.end(), rule.gradients.begin(), rule.gradients.end());
  const Rewriter forms(graph, roots);
  for (Expr& x : results) x = forms[x];
  for (auto& [number, rule] : graph.gradient_rules) {
    for (int& id : rule.gradients) id = forms[{&graph, id}].id;
  }
  return results;
}

}  // namespace opcheck
