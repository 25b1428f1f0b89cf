#include "ops/graph/quantisation.h"

namespace opcheck {
namespace {

bool is_code_type(DType dtype) { return dtype != DType::kBool && bit_size(dtype) <= 8; }

bool passes_numbers_on(const Node& node) {
  return node.is(Family::kView) || node.is_any({"cast", "stop_gradient", "gather"});
}

int64_t count_behind(const Graph& graph, int id) {
  return element_count(graph[behind_conversions(graph, id)].shape);
}

}  // namespace

int behind_conversions(const Graph& graph, int id) {
  while (passes_numbers_on(graph[id])) id = graph[id].arguments[0];
  return id;
}

Quantisation::Quantisation(const Graph& graph, const std::vector<int>& roots)
    : graph_(graph), order_(graph.needed_by(roots)), dtypes_(graph.size()) {
  for (const int id : order_) {
    const Node& node = graph[id];
    dtypes_[id] = codes_of(node);
    if (dtypes_[id] && (node.is_any({"multiply", "divide"}))) find_scale(id);
    if (!node.is(Family::kDecision)) continue;
    const bool quantises =
        node.is("round") || (node.is("round_to") && (node.discrete || is_minifloat(node.dtype)));
    if (!quantises && !node.is("floor")) continue;
    roundings_.push_back(id);
    add_scaling(node.arguments[0], true, true, scaling_);
    if (quantises) add_scaling(node.arguments[0], true, true, quantisers_);
  }
}

std::optional<DType> Quantisation::codes_of(const Node& node) const {
  if (node.dtype == DType::kBool || node.is("constant")) return std::nullopt;
  if (node.is_any({"input", "round_to", "bitcast"}))
    return is_code_type(node.dtype) ? std::optional(node.dtype) : std::nullopt;
  if (node.is_any({"round", "floor"})) return DType::kI8;
  if (node.is_any({"bitwise_and", "right_shift"})) return DType::kU4;
  if (node.is("straight_through")) return dtypes_[node.arguments[2]];
  if (node.arguments.empty()) return std::nullopt;
  if (passes_numbers_on(node) || node.is("to_integer")) return dtypes_[node.arguments[0]];
  const bool combines =
      node.is(Family::kSelection) || node.is(Family::kCopy) ||
      node.is_any({"multiply", "divide", "contract", "integer_add", "integer_multiply"}) ||
      node.is_addition();
  std::optional<DType> narrowest;
  for (const int id : node.arguments) {
    const std::optional<DType> each = dtypes_[id];
    if (each && each != DType::kF8E8M0 && (!narrowest || bit_size(*each) < bit_size(*narrowest)))
      narrowest = each;
  }
  return combines ? narrowest : std::nullopt;
}

void Quantisation::find_scale(int id) {
  const Node& node = graph_[id];
  for (size_t i = 0; i < (node.is("divide") ? 1 : 2); ++i) {
    const int codes = node.arguments[i];
    const int scale = behind_conversions(graph_, node.arguments[1 - i]);
    const std::optional<DType> own = dtypes_[scale];
    if (!dtypes_[codes] || dtypes_[codes] == DType::kF8E8M0 || graph_[scale].is("constant") ||
        graph_[scale].discrete)
      continue;
    const bool is_wider =
        !own || own == DType::kF8E8M0 || bit_size(*own) > bit_size(*dtypes_[codes]);
    const bool is_shared = element_count(graph_[scale].shape) < element_count(node.shape);
    if (is_wider && (is_shared || own)) scaled_.push_back({id, codes, scale});
  }
}

bool Quantisation::multiplies_fp8() const {
  const auto holds_fp8 = [this](int id) { return dtypes_[id] && is_fp8(*dtypes_[id]); };
  return std::ranges::any_of(order_, [&](int id) {
    return graph_[id].primitive->rounds_operands &&
           std::ranges::all_of(graph_[id].arguments, holds_fp8);
  });
}

// Back through a clamp, one zero point and one scale, to the number that is quantised.
void Quantisation::add_scaling(int id, bool may_add, bool may_scale, std::set<int>& steps) {
  id = behind_conversions(graph_, id);
  const Node& node = graph_[id];
  const auto is_fixed = [&](int each) { return graph_.constant_at(each) || graph_[each].on_grid; };
  if (node.on_grid || node.arguments.empty()) return;
  const int first = node.arguments[0];
  if (node.is("negate")) return add_scaling(first, may_add, may_scale, steps);
  if (node.arguments.size() < 2) return;
  const int second = node.arguments[1];
  if (node.is("where") && (is_fixed(second) || is_fixed(node.arguments[2])))
    return add_scaling(is_fixed(second) ? node.arguments[2] : second, may_add, may_scale, steps);
  const int other = is_fixed(first) ? second : first;
  const bool has_fixed = is_fixed(first) || is_fixed(second);
  if (node.is("maximum") && has_fixed) return add_scaling(other, may_add, may_scale, steps);
  if (node.is_addition() && may_add && has_fixed) {
    steps.insert(id);
    return add_scaling(other, false, may_scale, steps);
  }
  if (!node.is_any({"multiply", "divide"})) return;
  if (graph_.constant_at(first) || graph_.constant_at(second)) {
    steps.insert(id);
    return add_scaling(graph_.constant_at(first) ? second : first, false, may_scale, steps);
  }
  if (!may_scale) return;
  const bool is_first =
      node.is("multiply") && count_behind(graph_, first) < count_behind(graph_, second);
  const int scale = is_first ? first : second;
  // The weight of a norm is no scale, and a kernel may round before and after it.
  std::set<int> behind;
  if (!add_scale(scale, behind) && !node.is("divide") && count_behind(graph_, scale) > 1 &&
      !graph_[scale].on_grid)
    return;
  steps.merge(behind);
  steps.insert(id);
  add_scaling(is_first ? second : first, false, false, steps);
}

bool Quantisation::add_scale(int id, std::set<int>& steps) {
  bool is_derived = false;
  for (std::vector<int> waiting{id}; !waiting.empty();) {
    const int at = waiting.back();
    waiting.pop_back();
    const Node& node = graph_[at];
    if (node.is("max")) maxima_.insert(at);
    is_derived = is_derived || node.is(Family::kExtremum) || node.is("divide");
    if (node.is(Family::kExtremum) || node.is(Family::kSum) || !steps.insert(at).second) continue;
    waiting.insert(waiting.end(), node.arguments.begin(), node.arguments.end());
  }
  return is_derived;
}

}  // namespace opcheck
