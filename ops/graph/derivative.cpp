#include "ops/graph/derivative.h"

namespace opcheck {
namespace {

// Gradients of slices that lie side by side are joined, which is exact and takes one pass.
std::optional<Expr> side_by_side(std::vector<Expr> pads) {
  const auto slice_of = [](Expr pad) { return pad.node().slice(); };
  std::ranges::sort(pads, {}, slice_of);
  const int64_t axis = slice_of(pads[0]).axis;
  std::vector<Expr> parts;
  int64_t end = 0;
  const auto fill_to = [&](int64_t start) {
    Shape shape = pads[0].shape();
    shape[axis] = start - end;
    if (start > end) parts.push_back(expand(constant(*pads[0].graph, 0), shape));
  };
  for (const Expr pad : pads) {
    const Slice part = slice_of(pad);
    if (part.axis != axis || part.step != 1 || part.start < end) return std::nullopt;
    fill_to(part.start);
    parts.push_back(pad.argument(0));
    end = part.start + part.count;
  }
  fill_to(pads[0].size(axis));
  return concat(parts, axis);
}

std::optional<Expr> total_of(std::vector<Expr> terms) {
  const auto is_pad = [](Expr x) { return x.node().is("pad"); };
  std::vector<Expr> pads;
  std::ranges::copy_if(terms, std::back_inserter(pads), is_pad);
  if (const std::optional<Expr> whole = pads.size() > 1 ? side_by_side(pads) : std::nullopt) {
    std::erase_if(terms, is_pad);
    terms.push_back(*whole);
  }
  std::optional<Expr> total;
  for (const Expr term : terms) total = total ? *total + term : term;
  return total;
}

// Null unless a backward rule replaces the derivative of this node.
const GradientRule* rule_of(const Graph& graph, int id) {
  const auto found = graph.gradient_rules.find(graph[id].number);
  return found != graph.gradient_rules.end() && graph[id].is("custom_gradient") ? &found->second
                                                                                : nullptr;
}

// Copies the steps of a rule, with `g` as its cotangent.
std::vector<Expr> applied(const GradientRule& rule, Expr g) {
  Graph& graph = *g.graph;
  std::map<int, int> copies{{rule.cotangent, g.id}};
  const auto copy_of = [&](int id) { return copies.contains(id) ? copies.at(id) : id; };
  for (const int id : graph.needed_by(rule.gradients)) {
    Node node = graph[id];
    std::ranges::transform(node.arguments, node.arguments.begin(), copy_of);
    if (node.arguments != graph[id].arguments) copies[id] = graph.add(std::move(node));
  }
  return collect(rule.gradients, [&](int id) { return Expr{&graph, copy_of(id)}; });
}

}  // namespace

std::vector<Expr> pull_back(const std::vector<std::pair<Expr, Expr>>& seeds,
                            const std::vector<Expr>& inputs) {
  if (inputs.empty()) return {};
  Graph& graph = *inputs.front().graph;
  const int count = graph.size();
  std::vector<bool> reaches_input(count);
  for (const Expr x : inputs) reaches_input[x.id] = true;
  const auto flows = [&](int id, size_t which) {
    const Node& node = graph[id];
    return !node.discrete && node.primitive->derivative->reaches(which) &&
           reaches_input[node.arguments[which]] && rule_of(graph, id) == nullptr;
  };
  for (int id = 0; id < count; ++id) {
    if (rule_of(graph, id) != nullptr) {
      reaches_input[id] =
          std::ranges::any_of(graph[id].order(), [&](int64_t x) { return reaches_input[x]; });
    }
    for (size_t i = 0; i < graph[id].arguments.size(); ++i) {
      if (flows(id, i)) reaches_input[id] = true;
    }
  }

  std::vector<std::optional<Expr>> gradients(count);
  std::vector<std::vector<Expr>> terms(count);
  const auto add = [&](int id, Expr g) {
    const DType dtype = graph[id].dtype;
    terms[id].push_back(
        graph.has_step_dtypes && is_float(dtype) && !is_minifloat(dtype) ? cast(g, dtype) : g);
  };
  for (const auto& [output, cotangent] : seeds) add(output.id, cotangent);
  for (int id = count; id-- > 0;) {
    const std::optional<Expr> g = gradients[id] = total_of(std::move(terms[id]));
    if (const GradientRule* rule = rule_of(graph, id); g && rule != nullptr) {
      const std::vector<Expr> parts = applied(*rule, *g);
      for (size_t i = 0; i < parts.size(); ++i)
        add(static_cast<int>(graph[id].order()[i]), parts[i]);
    }
    for (size_t i = 0; g && i < graph[id].arguments.size(); ++i) {
      if (flows(id, i))
        add(graph[id].arguments[i], graph[id].primitive->derivative->rule({&graph, id}, *g, i));
    }
  }
  return collect(inputs, [&](Expr x) {
    return gradients[x.id].value_or(expand(constant(graph, 0), x.shape()));
  });
}

// A gradient is linear in its cotangents u, so its own gradient with respect to u is the product
// with the Jacobian, and does not depend on u.
std::vector<Expr> push_forward(const std::vector<std::pair<Expr, Expr>>& tangents,
                               const std::vector<Expr>& outputs) {
  std::vector<std::pair<Expr, Expr>> seeds;
  std::vector<Expr> cotangents;
  for (const Expr y : outputs) {
    const int no_slot = -1 - y.graph->size();
    cotangents.push_back(input(*y.graph, no_slot, y.shape(), y.node().dtype));
    seeds.emplace_back(y, cotangents.back());
  }
  const std::vector<Expr> inputs = collect(tangents, [](const auto& pair) { return pair.first; });
  const std::vector<Expr> gradients = pull_back(seeds, inputs);
  seeds.clear();
  for (size_t i = 0; i < gradients.size(); ++i)
    seeds.emplace_back(gradients[i], tangents[i].second);
  return pull_back(seeds, cotangents);
}

}  // namespace opcheck
