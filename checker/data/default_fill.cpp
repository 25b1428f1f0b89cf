#include "checker/data/blocks.h"
#include "checker/data/dataset.h"
#include "checker/data/examples.h"

namespace opcheck {
namespace {

// The node behind moves, signs and constant factors.
int factor_behind(const Graph& graph, int id) {
  while (true) {
    id = graph.behind_views(id);
    const Node& node = graph[id];
    const bool is_scaled = node.is("multiply") && graph.constant_at(node.arguments[1]);
    if (node.is_any({"negate", "cast"}) || is_scaled) {
      id = node.arguments[0];
    } else if (node.is("multiply") && graph.constant_at(node.arguments[0])) {
      id = node.arguments[1];
    } else {
      return id;
    }
  }
}

// Whether a logarithm, a root or a divisor is positive only if this input is.
bool must_be_positive(const Graph& graph, const std::vector<int>& order, int input) {
  std::vector<bool> positive(graph.size());
  for (auto id = order.rbegin(); id != order.rend(); ++id) {
    const Node& node = graph[*id];
    const Domain domain = node.domain();
    if (domain.positive || domain.pole) positive[node.arguments[domain.argument]] = true;
    if (node.is("log1p")) positive[node.arguments[0]] = true;
    // Positive arguments give a positive result. A square needs none.
    const Degree degree = node.primitive->degree;
    const bool is_square = degree == Degree::kProduct && node.arguments[0] == node.arguments[1];
    const bool keeps_sign = degree != Degree::kCurved && !is_square && !node.is("contract") &&
                            (node.is_move() || node.is(Family::kArithmetic) ||
                             node.is(Family::kSum) || node.is_any({"cast", "stop_gradient"}));
    if (!positive[*id] || !keeps_sign) continue;
    for (const int argument : node.arguments) positive[argument] = true;
  }
  return positive[input];
}

// The deviation that gives each product that this input enters a deviation near 1.
double product_scale(const Graph& graph, const std::vector<int>& order, int input) {
  for (const int id : order) {
    const Node& node = graph[id];
    if (!node.primitive->rounds_operands) continue;
    const int left = factor_behind(graph, node.arguments[0]);
    const int right = factor_behind(graph, node.arguments[1]);
    if (left != input && right != input) continue;
    const int64_t terms = node.is("contract")
                              ? extent(graph[node.arguments[0]].shape, node.contraction().summed())
                              : node.terms;
    const double scale = 1 / std::sqrt(static_cast<double>(std::max<int64_t>(terms, 1)));
    return graph[left].is("input") && graph[right].is("input") ? std::sqrt(scale) : scale;
  }
  return 1;
}

}  // namespace

bool is_read(const Program& program, int order, const Slot& slot) {
  return std::ranges::binary_search(program.graph().needed_by(program.at_order(order).roots()),
                                    slot.node);
}

Fill default_fill(const Program& program, const Slot& slot) {
  if (program.op().fill) {
    if (const std::optional<Fill> own = program.op().fill(slot.origin, program.arguments()))
      return *own;
  }
  if (const std::optional<IndexUse> use =
          is_integer(slot.dtype) ? index_use(program, slot) : std::nullopt)
    return {Fill::Kind::kIntegers, 0, static_cast<double>(use->size - 1)};
  // Bytes hold codes.
  if (is_integer(slot.dtype) && byte_size(slot.dtype) == 1)
    return {Fill::Kind::kIntegers, range_of(slot.dtype).first, range_of(slot.dtype).second};
  if (!is_float(slot.dtype)) return {Fill::Kind::kIntegers, 0, 3};  // as bools, mostly true
  if (const BlockRole role(program, slot.node); role.is_scale()) return role.fill();
  if (slot.dtype == DType::kF8E8M0) return {Fill::Kind::kUniform, 0.125, 4};
  if (is_code_float(slot.dtype) || (is_fp8(slot.dtype) && program.op().settle))
    return {Fill::Kind::kNormal, 0, std::min(format_of(slot.dtype).largest / 2.5, 4.0)};
  // A library op promises not to read it, as gemm does with c when beta is 0.
  if (program.op().statements.empty() && !is_read(program, 0, slot))
    return {Fill::Kind::kConstant, kNaN};
  const std::vector<int> order = program.graph().needed_by(program.at_order(0).roots());
  for (const int id : order) {
    const Node& node = program.graph()[id];
    const Domain domain = node.domain();
    if (domain.lowest == -kInfinity || program.graph().behind_views(node.arguments[0]) != slot.node)
      continue;
    return {Fill::Kind::kUniform, domain.lowest + 0.1,
            std::min(domain.highest - 0.1, domain.lowest + 2)};
  }
  if (must_be_positive(program.graph(), order, slot.node)) return {Fill::Kind::kUniform, 0.5, 2};
  return {Fill::Kind::kNormal, 0, product_scale(program.graph(), order, slot.node)};
}

}  // namespace opcheck
