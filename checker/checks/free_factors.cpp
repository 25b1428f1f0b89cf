#include "checker/checks/free_factors.h"

#include <numeric>

#include "checker/limits.h"
#include "ops/graph/choices.h"
#include "ops/graph/derivative.h"
#include "ops/graph/evaluate.h"
#include "ops/numerics/matrices.h"
#include "ops/tensor/indexing.h"

namespace opcheck {
namespace {

// An element that changes by less has not changed.
double noise_in(const Values& result) {
  return 1e-9 * largest_size(std::identity(), finite_or_zero(result));
}

Arrays evaluate_given(const Graph& graph, std::span<const int> roots, const Arrays& inputs,
                      const std::map<int, Values>& known) {
  return traverse<Values>(graph, roots, [&](int id, const Arrays& x) {
    return known.contains(id) ? known.at(id) : value_of(graph[id], x, inputs);
  });
}

// The ways in which libraries return pivots.
enum PivotForm : uint8_t { kSwaps, kSwapsFromOne, kOrder, kMatrix, kInverseMatrix, kPivotForms };

Values flat(const Values& x) { return x.reshaped({x.size()}); }

// `swaps` are [..., 1, k].
Values in_form(const Values& swaps, int64_t rows, size_t form) {
  if (form <= kSwapsFromOne)
    return flat(map([form](double i) { return i + static_cast<double>(form); }, swaps));
  Values order = flat(matrices::row_order(swaps, rows));
  if (form == kOrder) return order;
  return generate({order.size() * rows}, [&](int64_t at) {
    const std::array place{at / rows % rows, at % rows};
    return order[(at / rows / rows * rows) + place[form == kMatrix ? 1 : 0]] ==
           static_cast<double>(place[form == kMatrix ? 0 : 1]);
  });
}

// The way back, into an array like `like`. What is no permutation gives swaps that do not match it.
Values from_form(const Values& given, const Values& like, int64_t rows, size_t form) {
  const auto bounded = [rows](double i) {
    return i >= 0 && i < static_cast<double>(rows) ? std::floor(i) : 0;
  };
  if (form <= kSwapsFromOne)
    return map([&](double i) { return bounded(i - static_cast<double>(form)); }, given)
        .reshaped(like.shape());
  const int64_t count = like.shape().back();
  Values swaps(like.shape());
  for (int64_t matrix = 0; matrix * count < swaps.size(); ++matrix) {
    const auto stands_at = [&](int64_t row, int64_t place) {
      if (form == kOrder) return given[(matrix * rows) + place] == static_cast<double>(row);
      return given[(matrix * rows * rows) +
                   (form == kMatrix ? (row * rows) + place : (place * rows) + row)] == 1;
    };
    Shape order(rows);
    std::iota(order.begin(), order.end(), 0);
    for (int64_t i = 0; i < count; ++i) {
      const auto found = std::find_if(order.begin() + i, order.end() - 1,
                                      [&](int64_t row) { return stands_at(row, i); });
      swaps.data()[(matrix * count) + i] = static_cast<double>(found - order.begin());
      std::swap(order[i], *found);
    }
  }
  return swaps;
}

// Pivots are valid if they keep the multipliers small, as threshold and tournament pivoting do.
bool are_stable(const Values& a, const Values& swaps) {
  const int64_t rows = a.shape().end()[-2];
  const int64_t columns = a.shape().back();
  const Values order =
      matrices::row_order(swaps, rows).permuted(matrix_transposition(a.shape().size()));
  const Values factors =
      matrices::lu(gathered(a, order.expanded(a.shape()), std::ssize(a.shape()) - 2));
  const Values is_multiplier =
      generate(a.shape(), [=](int64_t i) { return i / columns % rows > i % columns; });
  return largest_size([](double x, double counts) { return times(x, counts); }, factors,
                      is_multiplier) <= limits::kLargestMultiplier;
}

// The orthogonal matrices that lie nearest to these.
Values nearest_rotation(const Values& x) {
  const int64_t axis = std::ssize(x.shape()) - 2;
  const int64_t n = x.shape().back();
  const Values both = matrices::singular_vectors(finite_or_zero(x));
  return contract(both.sliced({axis, 0, 1, n}),
                  both.sliced({axis, n, 1, n}).permuted(matrix_transposition(x.shape().size())),
                  matrix_contraction(x.shape().size()));
}

}  // namespace

FreeFactors::FreeFactors(const Program& program, Arrays inputs)
    : program_(program), inputs_(std::move(inputs)) {
  const std::vector<int> roots = program.at_order(0).roots();
  for (const int id : program.graph().needed_by(roots)) {
    const Node& node = program.graph()[id];
    if (!is_free_factor(node) || element_count(node.shape) == 0) continue;
    if (usual_.empty()) usual_ = evaluate(program.graph(), roots, inputs_);
    if (node.is("row_swaps")) {
      find_pivots(id);
    } else {
      find_turning_elements(id);
    }
  }
  are_entangled_ = std::ranges::any_of(program.graph().needed_by(roots), [&](int id) {
    return program.graph()[id].is("free_signs") && !usual_.empty() && has_entangled_signs(id);
  });
}

Arrays FreeFactors::results_given(const Known& known) const {
  return evaluate_given(program_.graph(), program_.at_order(0).roots(), inputs_, known);
}

// If all signs turn, so do the elements that are linear in them.
void FreeFactors::find_turning_elements(int id) {
  const Arrays turned =
      results_given({{id, map(std::negate(), value_of(program_.graph()[id], {}))}});
  for (size_t i = 0; i < usual_.size(); ++i) {
    const auto turns = [noise = noise_in(usual_[i])](double a, double b) {
      return std::abs(a + b) <= noise && std::abs(a) > noise;
    };
    const Values mask = map(turns, usual_[i], turned[i]);
    if (largest_size(std::identity(), mask) > 0) shown_[id].push_back({i, mask});
  }
}

// Other signs may only turn the elements that are known to turn with some choice.
bool FreeFactors::has_entangled_signs(int id) const {
  const Shape& shape = program_.graph()[id].shape;
  const Values alternating = generate(shape, [](int64_t i) { return i % 3 == 1 ? 1 : -1; });
  const Arrays mixed = results_given({{id, alternating}});
  for (size_t i = 0; i < usual_.size(); ++i) {
    Values may_turn = Values::constant(usual_[i].shape(), 0);
    for (const auto& [other, showings] : shown_) {
      for (const Showing& each : showings)
        may_turn = each.result == i && each.mask ? map(std::plus(), may_turn, each.mask) : may_turn;
    }
    const auto changes = [noise = noise_in(usual_[i])](double a, double b, double turns) {
      return std::abs(turns != 0 ? std::abs(a) - std::abs(b) : a - b) > 2 * noise;
    };
    if (count_if(changes, usual_[i], mixed[i], may_turn) > 0) return true;
  }
  return false;
}

// Under swaps that move every row, no two forms look alike.
void FreeFactors::find_pivots(int id) {
  const Node& node = program_.graph()[id];
  const int64_t rows = program_.graph()[node.arguments[0]].shape.end()[-2];
  const Values swaps = generate(
      node.shape, [&](int64_t i) { return std::min((i % node.shape.back()) + 1, rows - 1); });
  const Arrays results = results_given({{id, swaps}});
  for (size_t i = 0; i < results.size(); ++i) {
    for (size_t form = 0; form < kPivotForms; ++form) {
      const Values shown = in_form(swaps, rows, form);
      if (shown.size() == results[i].size() && count_if(differs, shown, flat(results[i])) == 0)
        shown_[id].push_back({.result = i, .form = form});
    }
  }
}

// The gradient of the product of the results with the graph's own points to the choice.
Values FreeFactors::turn_behind(int id, const Arrays& results, const Known& earlier) const {
  Graph graph = program_.graph();
  Arrays inputs = inputs_;
  std::vector<std::pair<Expr, Expr>> seeds;
  // The columns that complete a basis pass no gradient on, but here they must.
  std::vector<int> copies(graph.size());
  std::iota(copies.begin(), copies.end(), 0);
  for (const int at : graph.needed_by(program_.at_order(0).roots())) {
    Node node = graph[at];
    for (int& argument : node.arguments) argument = copies[argument];
    copies[at] =
        node.is_any({"stop_gradient", "custom_gradient"}) ? node.arguments[0] : graph.add(node);
  }
  for (const Showing& shown : shown_.at(id)) {
    const Slot& slot = program_.at_order(0).outputs[shown.result];
    seeds.emplace_back(Expr{&graph, copies[slot.node]},
                       input(graph, static_cast<int>(inputs.size()), slot.shape, DType::kF64));
    inputs.push_back(map(std::multiplies(), finite_or_zero(results[shown.result]), shown.mask));
  }
  const Values pull = evaluate_given(graph, std::array{pull_back(seeds, {Expr{&graph, id}})[0].id},
                                     inputs, earlier)[0];
  return graph[id].is("free_signs") ? map([](double x) { return x < 0 ? -1 : 1; }, pull)
                                    : nearest_rotation(pull);
}

Values FreeFactors::swaps_behind(int id, const Arrays& results) const {
  const Graph& graph = program_.graph();
  const Arrays own = evaluate(graph, std::array{graph[id].arguments[0], id}, inputs_);
  const Showing& shown = shown_.at(id)[0];
  const Values swaps =
      from_form(flat(results[shown.result]).dense(), own[1], own[0].shape().end()[-2], shown.form);
  return are_stable(own[0], swaps) ? swaps : own[1];
}

Choices FreeFactors::behind(const Arrays& results) const {
  Choices choices;
  if (!std::ranges::equal(results, usual_, {}, &Values::shape, &Values::shape)) return choices;
  // One factorisation may follow another, and must then make up for that one's signs.
  Known earlier;
  for (const auto& [id, shown] : shown_) {
    const Node& node = program_.graph()[id];
    const Values chosen =
        node.is("row_swaps") ? swaps_behind(id, results) : turn_behind(id, results, earlier);
    choices[static_cast<int64_t>(node.number)] = earlier[id] = chosen;
  }
  return choices;
}

}  // namespace opcheck
