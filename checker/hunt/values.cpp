// Values that kernels trip over.
#include <bit>

#include "checker/data/dataset.h"
#include "checker/hunt/space.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

const std::vector<std::pair<std::string, Fill>>& plain_fills() {
  static const std::vector<std::pair<std::string, Fill>> fills{
      {"normal", {}},
      {"ones", {Fill::Kind::kConstant, 1}},
      {"zeros", {Fill::Kind::kConstant, 0}},
      {"ties", {Fill::Kind::kIntegers, -2, 2}},
      {"positive", {Fill::Kind::kUniform, 0, 1}},
      {"in [-4, -2]", {Fill::Kind::kUniform, -4, -2}},
      {"tiny", {Fill::Kind::kNormal, 0, 1e-3}},
      {"tiny variance", {Fill::Kind::kNormal, 1, 0.01}},
      {"large", {Fill::Kind::kNormal, 0, 30}},
      {"very large", {Fill::Kind::kNormal, 0, 1000}},
      {"near 100", {Fill::Kind::kNormal, 100, 1}},
      {"near -100", {Fill::Kind::kNormal, -100, 1}},
      {"near 10,000", {Fill::Kind::kNormal, 1e4, 8}},
      {"near -10,000", {Fill::Kind::kNormal, -1e4, 8}},
  };
  return fills;
}

// Whether the input reaches the maximum of a softmax through nothing but moves and additions.
bool may_hold_minus_infinity(const Program& program, int input) {
  const Graph& graph = program.graph();
  std::vector<bool> reached(graph.size());
  reached[input] = true;
  for (const int id : graph.needed_by(program.level(0).roots())) {
    const Node& node = graph[id];
    if (std::ranges::none_of(graph[id].arguments, [&](int argument) { return reached[argument]; }))
      continue;
    if (node.is("detached_max")) return true;
    reached[id] = node.is_move() || node.is_addition() || node.is("where");
  }
  return false;
}

bool is_elementwise(const Program& program) {
  const Graph& graph = program.graph();
  return std::ranges::none_of(graph.needed_by(program.level(0).roots()), [&](int id) {
    return graph[id].is(Family::kSum) || graph[id].is(Family::kExtremum);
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
Values shifts(const std::string& choice, const Shape& shape, const Values& chance) {
  constexpr double kReach = 200;  // past the range of exp in f32
  const int64_t width = shape.empty() ? 1 : shape.back();
  const auto length = static_cast<double>(width);
  if (choice == "rows far apart")
    return generate(shape,
                    [=](int64_t i) { return kReach * static_cast<double>((i / width % 3) - 1); });
  if (choice == "rising rows")
    return generate(shape,
                    [=](int64_t i) { return kReach * static_cast<double>(i % width) / length; });
  if (choice != "an outlier in each row") return {};
  return generate(shape, [=](int64_t i) {
    return i % width == static_cast<int64_t>(chance[i - (i % width)] * length) ? kReach : 0;
  });
}

}  // namespace

std::vector<std::string> value_choices(const Program& program, const std::string& input,
                                       DType dtype) {
  if (dtype == DType::kBool) return {"mostly masked", "masked rows"};
  if (!is_float(dtype))
    return program.op().find_attribute("ignore_index") != nullptr
               ? std::vector<std::string>{"some ignored"}
               : std::vector<std::string>{};
  std::vector<std::string> choices;
  for (const auto& [name, fill] : plain_fills()) {
    if (std::abs(fill.first) + (4 * fill.second) <= format_of(dtype).largest)
      choices.push_back(name);
  }
  choices.emplace_back("half zeros");
  if (!is_elementwise(program))
    choices.insert(choices.end(), {"an outlier in each row", "rising rows", "rows far apart"});
  const std::optional<Expr> x = program.arguments().optional(input);
  if (x && format_of(dtype).has_infinity && may_hold_minus_infinity(program, x->id))
    choices.emplace_back("runs of -inf");
  if (is_elementwise(program))
    choices.insert(choices.end(), {"sweep to 65,504", "sweep to 1e12", "sweep of every value"});
  return choices;
}

std::optional<Fill> plain_fill(const std::string& choice) {
  const auto found =
      std::ranges::find_if(plain_fills(), [&](const auto& each) { return each.first == choice; });
  return found == plain_fills().end() ? std::nullopt : std::optional(found->second);
}

Values special_values(const std::string& choice, const Program& program, const Slot& slot,
                      uint64_t seed, int64_t window) {
  if (choice == "sweep to 65,504") return sweep(slot, kF16.largest, window);
  if (choice.starts_with("sweep"))
    return sweep(slot, choice == "sweep to 1e12" ? 1e12 : kInfinity, window);
  const Values chance = draw({Fill::Kind::kUniform, 0, 1}, slot.shape, seed, slot.name + "#chance");
  if (slot.dtype == DType::kBool) return kept(slot.shape, chance, choice == "masked rows");
  const Values usual =
      stored_as(draw(default_fill(program, slot), slot.shape, seed, slot.name), slot.dtype);
  if (choice == "runs of -inf")
    return map([](double x, double keep) { return keep != 0 ? x : -kInfinity; }, usual,
               kept(slot.shape, chance, false));
  if (const Values shift = shifts(choice, slot.shape, chance))
    return stored_as(map(std::plus(), usual, shift), slot.dtype);
  const double blank = choice == "some ignored" ? program.arguments().number("ignore_index") : 0;
  return map([blank](double x, double p) { return p < 0.5 ? blank : x; }, usual, chance);
}

}  // namespace opcheck
