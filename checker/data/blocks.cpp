#include "checker/data/blocks.h"

#include "checker/data/dataset.h"
#include "ops/graph/evaluate.h"
#include "ops/graph/quantisation.h"

namespace opcheck {
namespace {

// No array unless the maximum is one of that input's elements, or of their sizes.
Values blocks_under(const Graph& graph, int maximum, int input) {
  std::vector<int> moves;
  int id = graph[maximum].arguments[0];
  while (id != input) {
    const Node& node = graph[id];
    if (node.is(Family::kView) || node.is("pad")) moves.push_back(id);
    if (!node.is(Family::kView) && !node.is_any({"pad", "cast", "negate", "maximum", "where"}))
      return {};
    id = node.arguments[node.is("where") ? 1 : 0];
  }
  Values places = generate(graph[input].shape, [](int64_t i) { return i + 1; });
  for (auto move = moves.rbegin(); move != moves.rend(); ++move)
    places = value_of(graph[*move], {places});
  Values blocks = Values::constant(graph[input].shape, 0).copy();
  for_each(
      [&](double place, double block) {
        if (place > 0) blocks.data()[static_cast<int64_t>(place) - 1] = block;
      },
      places, generate(graph[maximum].shape, std::identity()).expanded(places.shape()));
  return blocks;
}

// Few bits, so that a power of two as the scale leaves many ties.
double coarse(double x) { return round_to({"", 4, kF32.min_exponent, kInfinity}, x); }

}  // namespace

BlockRole::BlockRole(const Program& program, int input)
    : shape_(program.graph()[input].shape),
      dtype_(program.graph()[input].dtype),
      takes_zeros_(static_cast<bool>(program.op().settle)) {
  const Quantisation found(program.graph(), program.at_order(0).roots());
  for (const ScaledCodes& each : found.scaled()) {
    const DType codes = found.in(each.codes).value_or(DType::kF32);
    if (each.scale == input) scale_ = is_fp8(codes) ? 1 : std::ldexp(4.0, -bit_size(codes));
  }
  // Such a scale divides, and its op knows its size.
  for (const Slot& slot : program.at_order(0).inputs) {
    if (takes_zeros_ && slot.node == input && slot.name.ends_with("scale"))
      scale_ = scale_.value_or(1);
  }
  if (scale_) blocks_ = generate(shape_, std::identity());
  for (const int maximum : found.maxima()) {
    if (!blocks_) blocks_ = blocks_under(program.graph(), maximum, input);
  }
}

Fill BlockRole::fill() const {
  return {Fill::Kind::kUniform, scale_.value_or(1) / 2, scale_.value_or(1) * 1.5};
}

std::vector<ValueChoice> BlockRole::choices() const {
  if (!blocks_) return {};
  if (is_scale())
    return {{"blocks far apart", Pattern::kBlocksFarApart},
            {"powers of two", Pattern::kPowersOfTwo},
            {"blocks of zeros", Pattern::kBlocksOfZeros}};
  return {{"blocks far apart", Pattern::kBlocksFarApart},
          {"blocks of zeros", Pattern::kBlocksOfZeros},
          {"ties in blocks", Pattern::kTiesInBlocks},
          {"an outlier in each block", Pattern::kOutlierInEachBlock}};
}

Values BlockRole::powers(double reach, uint64_t seed, const std::string& stream) const {
  const auto count = static_cast<int64_t>(largest_size(std::identity(), blocks_)) + 1;
  const Values each =
      draw({Fill::Kind::kIntegers, -reach, reach}, {count}, seed, stream + "#blocks");
  return map(
      [&](double block) {
        return std::ldexp(1.0, static_cast<int>(each[static_cast<int64_t>(block)]));
      },
      blocks_);
}

Values BlockRole::drawn(Pattern choice, uint64_t seed, const std::string& stream) const {
  const Values plain = draw(is_scale() ? fill() : Fill{}, shape_, seed, stream);
  if (choice == Pattern::kPowersOfTwo) return powers(3, seed, stream);
  if (choice == Pattern::kBlocksFarApart) {
    const double reach = format_of(dtype_).largest < 1e5 ? 6 : 12;
    return map(std::multiplies(), plain, powers(is_scale() ? reach / 2 + 2 : reach, seed, stream));
  }
  if (choice == Pattern::kTiesInBlocks) return map([](double x) { return coarse(x); }, plain);
  if (choice == Pattern::kBlocksOfZeros)
    return map([](double x, double p) { return p < 1 ? 0 : x; }, plain, powers(1, seed, stream));
  return map([](double x) { return std::abs(x) > 2 ? 100 * x : x; }, plain);
}

Values BlockRole::varied(const Values& plain, uint64_t seed, const std::string& stream) const {
  if (!blocks_ || largest_size(std::identity(), blocks_) == 0) return plain;
  if (is_scale()) return map(std::multiplies(), plain, powers(2, seed, stream));
  const double rare =
      2 * std::sqrt(sum_over(map([](double x) { return x * x; }, plain), all_axes(shape_))[0] /
                    static_cast<double>(plain.size()));
  // A definition may divide by a scale of zero, so only the library's ops get such a block unasked.
  return map(
      [rare, zeros = takes_zeros_](double x, double power, double number) {
        const auto block = static_cast<int64_t>(number);
        if (zeros && block % 11 == 3) return 0.0;
        if (block % 7 == 1 && std::abs(x) > rare) return 16 * power * x;
        return power * (block % 3 == 2 ? coarse(x) : x);
      },
      plain, powers(3, seed, stream), blocks_);
}

std::vector<ValueChoice> code_choices() {
  return {{"the least and the largest", Pattern::kExtremes}, {"half zeros", Pattern::kHalfZeros}};
}

Values code_values(Pattern choice, const Program& program, const Slot& slot, uint64_t seed) {
  const Fill fill = default_fill(program, slot);
  Values values = draw(fill, slot.shape, seed, slot.name);
  const Values signs = draw({Fill::Kind::kSigns}, slot.shape, seed, slot.name + "#signs");
  // In packed words, all bits are set or none.
  const bool is_word = slot.dtype == DType::kI32;
  if (choice == Pattern::kHalfZeros)
    values = map([](double v, double sign) { return sign > 0 ? v : 0; }, values, signs);
  if (choice == Pattern::kExtremes) {
    values = map([low = is_word ? 0 : fill.first,
                  high = is_word ? -1 : fill.second](double sign) { return sign > 0 ? high : low; },
                 signs);
  }
  return program.op().conform ? program.op().conform(slot.name, values, program.arguments())
                              : values;
}

}  // namespace opcheck
