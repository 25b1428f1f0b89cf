#include "checker/hunt/values.h"

#include <bit>

#include "checker/checks/elements.h"
#include "checker/data/blocks.h"
#include "checker/data/dataset.h"
#include "checker/data/examples.h"

namespace opcheck {
namespace {

const std::vector<ValueChoice>& plain_fills() {
  static const std::vector<ValueChoice> fills{
      {"normal", Pattern::kFill, {}},
      {"ones", Pattern::kFill, {Fill::Kind::kConstant, 1}},
      {"zeros", Pattern::kFill, {Fill::Kind::kConstant, 0}},
      {"ties", Pattern::kFill, {Fill::Kind::kIntegers, -2, 2}},
      {"positive", Pattern::kFill, {Fill::Kind::kUniform, 0, 1}},
      {"in [-4, -2]", Pattern::kFill, {Fill::Kind::kUniform, -4, -2}},
      {"in [2, 4]", Pattern::kFill, {Fill::Kind::kUniform, 2, 4}},
      {"tiny", Pattern::kFill, {Fill::Kind::kNormal, 0, 1e-3}},
      {"tiny variance", Pattern::kFill, {Fill::Kind::kNormal, 1, 0.01}},
      {"large", Pattern::kFill, {Fill::Kind::kNormal, 0, 30}},
      {"very large", Pattern::kFill, {Fill::Kind::kNormal, 0, 1000}},
      {"near 100", Pattern::kFill, {Fill::Kind::kNormal, 100, 1}},
      {"near -100", Pattern::kFill, {Fill::Kind::kNormal, -100, 1}},
      {"near 10,000", Pattern::kFill, {Fill::Kind::kNormal, 1e4, 8}},
      {"near -10,000", Pattern::kFill, {Fill::Kind::kNormal, -1e4, 8}},
  };
  return fills;
}

// Past the numbers that people start a maximum or a minimum from.
const std::vector<ValueChoice>& far_fills() {
  static const std::vector<ValueChoice> fills{
      {"near -30,000", Pattern::kFarFill, {Fill::Kind::kNormal, -3e4, 8}},
      {"near -60,000", Pattern::kFarFill, {Fill::Kind::kNormal, -6e4, 16}},
      {"near -2e6", Pattern::kFarFill, {Fill::Kind::kNormal, -2e6, 4}},
      {"near -1e10", Pattern::kFarFill, {Fill::Kind::kNormal, -1e10, 1e3}},
      {"near 1e10", Pattern::kFarFill, {Fill::Kind::kNormal, 1e10, 1e3}},
      {"near -1e35", Pattern::kFarFill, {Fill::Kind::kNormal, -1e35, 1e28}},
  };
  return fills;
}

// Whether the input gets to such a primitive through nothing but moves and additions.
bool reaches(const Program& program, int input, PrimitiveName primitive) {
  const Graph& graph = program.graph();
  std::vector<bool> reached(graph.size());
  reached[input] = true;
  for (const int id : graph.needed_by(program.at_order(0).roots())) {
    const Node& node = graph[id];
    if (std::ranges::none_of(graph[id].arguments, [&](int argument) { return reached[argument]; }))
      continue;
    if (node.is(primitive)) return true;
    reached[id] = node.is_move() || node.is_addition() || node.is_any({"where", "cast"}) ||
                  (primitive == PrimitiveName("max") && node.is("negate"));
  }
  return false;
}

bool is_nearly_elementwise(const Program& program) {
  const Graph& graph = program.graph();
  const auto largest = [](const std::vector<Slot>& slots) {
    int64_t most = 0;
    for (const Slot& slot : slots) most = std::max(most, element_count(slot.shape));
    return most;
  };
  // A loop may reduce too. A gate takes two halves of its input.
  if (2 * largest(program.at_order(0).outputs) < largest(program.at_order(0).inputs)) return false;
  return std::ranges::none_of(graph.needed_by(program.at_order(0).roots()), [&](int id) {
    return graph[id].mixes() || graph[id].is(Family::kExtremum);
  });
}

// Every finite value of a 16-bit format up to `reach`, in an order that spreads any stretch of
// them evenly. For a wider dtype, bf16's values make a logarithmic sweep.
Values sweep(const Slot& slot, double reach, int64_t window) {
  const DType dtype = slot.dtype == DType::kF16 ? DType::kF16 : DType::kBF16;
  std::vector<uint16_t> codes(element_count(slot.shape));
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<uint16_t>((i + window) * 40503);
  codes.push_back(0);  // so that an empty tensor has an address
  const Values all = load<double>(
      {reinterpret_cast<std::byte*>(codes.data()), dtype, slot.shape, dense_strides(slot.shape)});
  reach = std::min(reach, format_of(slot.dtype).largest);
  return map([reach](double x) { return std::abs(x) <= reach ? x : 0; }, all);
}

// True for what is kept. Each row keeps one stretch; with `whole_rows`, every third keeps nothing.
Values kept(const Shape& shape, const Values& chance, bool whole_rows) {
  const int64_t width = shape.empty() ? 1 : shape.back();
  return generate(shape, [=](int64_t i) {
    const int64_t row = i / width;
    const auto start = static_cast<int64_t>(chance[row * width] * static_cast<double>(width));
    return (!whole_rows || row % 3 != 0) && i % width >= start && i % width <= start + (width / 4);
  });
}

// What to add so that a maximum of the wrong elements, or a stale one, is of no use. No array for
// other choices.
Values shifts(Pattern choice, const Shape& shape, const Values& chance) {
  constexpr double kReach = 200;  // past the range of exp in f32
  const int64_t width = shape.empty() ? 1 : shape.back();
  const auto length = static_cast<double>(width);
  if (choice == Pattern::kRowsFarApart)
    return generate(shape,
                    [=](int64_t i) { return kReach * static_cast<double>((i / width % 3) - 1); });
  if (choice == Pattern::kRisingRows)
    return generate(shape,
                    [=](int64_t i) { return kReach * static_cast<double>(i % width) / length; });
  if (choice != Pattern::kOutlierInEachRow) return {};
  return generate(shape, [=](int64_t i) {
    return i % width == static_cast<int64_t>(chance[i - (i % width)] * length) ? kReach : 0;
  });
}

}  // namespace

std::vector<ValueChoice> value_choices(const Program& program, const std::string& input,
                                       DType dtype, const Source& source) {
  const bool is_example = source.given && program.op().has_step_dtypes;
  if (dtype == DType::kBool)
    return {{"mostly masked", Pattern::kMostlyMasked}, {"masked rows", Pattern::kMaskedRows}};
  if (is_example && is_coded(source.given)) return {};
  const std::optional<Expr> x = program.arguments().optional(input);
  const BlockRole role = x ? BlockRole(program, x->id) : BlockRole();
  std::vector<ValueChoice> choices = role.choices();
  if (role.is_scale()) return choices;
  const auto add_fills = [&](const auto& fills) {
    for (const ValueChoice& each : fills) {
      if (std::abs(each.fill.first) + (4 * each.fill.second) <= format_of(dtype).largest)
        choices.push_back(each);
    }
  };
  add_fills(plain_fills());
  if (is_example) choices.push_back({"like the example", Pattern::kLikeTheExample});
  choices.push_back({"half zeros", Pattern::kHalfZeros});
  if (!is_nearly_elementwise(program))
    choices.insert(choices.end(), {{"an outlier in each row", Pattern::kOutlierInEachRow},
                                   {"rising rows", Pattern::kRisingRows},
                                   {"rows far apart", Pattern::kRowsFarApart}});
  const bool is_shifted = x && reaches(program, x->id, "detached_max");
  if (!role.choices().empty()) return choices;
  if (is_shifted || (x && reaches(program, x->id, "max"))) add_fills(far_fills());
  if (is_shifted && format_of(dtype).has_infinity)
    choices.push_back({"runs of -inf", Pattern::kRunsOfMinusInfinity});
  if (is_nearly_elementwise(program))
    choices.insert(choices.end(), {{"sweep to 65,504", Pattern::kSweep, {}, kF16.largest},
                                   {"sweep to 1e12", Pattern::kSweep, {}, limits::kLargestFactor}});
  if (is_nearly_elementwise(program) &&
      (program.signature().inputs.size() == 1 || is_single_function(program)))
    choices.push_back({"sweep of every value", Pattern::kSweep, {}, kInfinity});
  return choices;
}

Values special_values(const ValueChoice& wanted, const Program& program, const Slot& slot,
                      uint64_t seed, int64_t window) {
  const Pattern choice = wanted.pattern;
  if (const BlockRole role(program, slot.node);
      std::ranges::count(role.choices(), choice, &ValueChoice::pattern) > 0)
    return role.drawn(choice, seed, slot.name);
  if (choice == Pattern::kSweep) return sweep(slot, wanted.reach, window);
  const Values chance = draw({Fill::Kind::kUniform, 0, 1}, slot.shape, seed, slot.name + "#chance");
  if (slot.dtype == DType::kBool) return kept(slot.shape, chance, choice == Pattern::kMaskedRows);
  const Values usual =
      stored_as(draw(default_fill(program, slot), slot.shape, seed, slot.name), slot.dtype);
  if (choice == Pattern::kRunsOfMinusInfinity)
    return map([](double x, double keep) { return keep != 0 ? x : -kInfinity; }, usual,
               kept(slot.shape, chance, false));
  if (const Values shift = shifts(choice, slot.shape, chance))
    return stored_as(map(std::plus(), usual, shift), slot.dtype);
  return map([](double x, double p) { return p < 0.5 ? 0 : x; }, usual, chance);
}

Distance distance_of(Pattern choice, const Values& values, const Values& example) {
  if (choice == Pattern::kFarFill) return Distance::kFar;
  if (!example) return Distance::kNear;
  for (const double sign : {1, -1}) {
    const auto is_opposed = [sign](double x) { return sign * x < 0; };
    if (count_if(is_opposed, example) > 0 || largest_size(std::identity(), example) == 0) continue;
    const bool is_share = sign > 0 && example.size() >= limits::kLeastProbabilities &&
                          largest_size(std::identity(), example) < 1;
    if (count_if(is_opposed, values) > 0 || (is_share && largest_size(std::identity(), values) > 1))
      return Distance::kFar;
  }
  return Distance::kUnlike;
}

}  // namespace opcheck
