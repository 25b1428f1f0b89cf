#include "ops/graph/choices.h"

#include "ops/graph/indexing.h"
#include "ops/support/text.h"
#include "ops/tensor/fill.h"

namespace opcheck {

Expr choice(Graph& graph, Node placeholder, std::optional<int64_t> number) {
  if (!number) number = -++graph.unnumbered_choices;
  placeholder.number = static_cast<double>(*number);
  const Expr open = make(graph, placeholder);
  const auto found = graph.chosen.find(*number);
  if (found == graph.chosen.end() || found->second.shape() != open.shape()) return open;
  // On other data, a kernel may choose otherwise.
  graph.assumptions.push_back(constant(graph, 1, DType::kBool).id);
  return table(graph, found->second, open.node().dtype);
}

Expr random_draw(Graph& graph, const std::string& kind, const Shape& shape,
                 std::optional<int64_t> number) {
  return choice(graph,
                {.primitive = &primitive_named("draw"),
                 .shape = shape,
                 .dtype = DType::kF32,
                 .parameter = kind},
                number);
}

Expr categorical(Expr weights, int64_t count, std::optional<int64_t> number) {
  if (weights.size(checked_axis(-1, weights.rank())) == 0)
    throw Error("there are no weights to draw by");
  Shape shape = weights.shape();
  shape.back() = count;
  const Expr shares = random_draw(*weights.graph, "uniform", shape, number);
  return make(*weights.graph,
              {.primitive = &primitive_named("categorical"), .arguments = {weights.id, shares.id}});
}

Expr round_stochastically(Expr x, Quantiser how) {
  how.direction = Direction::kDown;
  const Expr below = round_to(x, how);
  how.direction = Direction::kUp;
  const Expr above = round_to(x, how);
  const Expr share = where(equal(above, below), 0.0, (x - below) / (above - below));
  return where(less(random_draw(*x.graph, "uniform", x.shape()), share), above, below);
}

Values values_drawn_for(const Node& node, uint64_t sample) {
  const Fill fill{node.label() == "normal" ? Fill::Kind::kNormal : Fill::Kind::kUniform, 0, 1};
  return draw(fill, node.shape, sample, cat("draw ", number_text(node.number)));
}

bool is_random(const Graph& graph, std::span<const int> roots) {
  return std::ranges::any_of(graph.needed_by(roots), [&](int id) { return graph[id].is("draw"); });
}

}  // namespace opcheck
