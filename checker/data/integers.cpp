#include "checker/data/integers.h"

#include "checker/worker/arena.h"
#include "ops/graph/evaluate.h"

namespace opcheck {
namespace {

// At a tie a maximum has one value but two gradients, and integers tie often.
bool keeps_integers(const Node& node, int order) {
  const Primitive& primitive = *node.primitive;
  if (node.is(Family::kDecision))
    return node.dtype == DType::kBool && (order == 0 || !primitive.decision.free_ties);
  if (node.is(Family::kLeaf)) return node.discrete || node.is("input");
  // The sizes of indices bound nothing.
  if (node.is(Family::kAlias) || node.is(Family::kExtremum) || node.is("gather") ||
      node.is("scatter_add"))
    return false;
  return primitive.degree == Degree::kLinear || primitive.degree == Degree::kProduct ||
         node.dtype == DType::kBool;
}

Values thinned(const Array<float>& x, int64_t period, int64_t phase) {
  if (period == 1 || x.shape().empty() || x.size() == 0) return converted<double>(x);
  Values result = Values::constant(x.shape(), 0).copy();
  const Array<float> dense = x.dense();
  const int64_t width = x.shape().back();
  for (int64_t row = 0; row < x.size(); row += width) {
    int64_t start = phase;
    for (const int64_t coordinate : coordinates(row, x.shape()))
      start += period - (coordinate % period);
    for (int64_t i = start % period; i < width; i += period)
      result.data()[row + i] = dense.data()[row + i];
  }
  return result;
}

// Every integer up to this is exact, whatever a kernel may round to.
double exact_limit(const Program& program, int order, const Dataset& dataset) {
  int bits = kF32.fraction_bits;
  for (const Slot& slot : program.level(order).outputs) {
    const Precision precision = dataset.precision(slot);
    if (!slot.present()) continue;
    for (const auto& [number, own] : precision.steps) {
      for (const std::optional<Format>& format : {own.accumulate, own.intermediate, own.operand})
        bits = std::min(bits, format.value_or(kF32).fraction_bits);
    }
    bits = std::min({bits, format_of(slot.dtype).fraction_bits, precision.accumulate.fraction_bits,
                     precision.intermediate.fraction_bits, precision.operand.fraction_bits,
                     precision.has_short_sums() ? limits::kShortSumBits : bits});
  }
  return std::ldexp(1.0, bits + 1);
}

}  // namespace

double work_of(const Graph& graph, const std::vector<int>& roots) {
  double work = 0;
  for (const int id : graph.needed_by(roots)) {
    const Node& node = graph[id];
    int64_t terms = node.is("convolve") ? node.terms : 0;
    if (node.is("contract"))
      terms = extent(graph[node.arguments[0]].shape, node.contraction.summed());
    if (!node.is_move())
      work += static_cast<double>(element_count(node.shape)) *
              (limits::kWorkPerElement + static_cast<double>(terms));
  }
  return work;
}

std::optional<IntegerData> IntegerData::plan(const Case& c, const Program& program, int order,
                                             Dataset& dataset) {
  const Graph& graph = program.graph();
  const Level& level = program.level(order);
  const std::vector<int> nodes = graph.needed_by(level.roots());
  if (!graph.assumptions.empty()) return std::nullopt;
  const auto sums = [&](int id) { return graph[id].is(Family::kSum); };
  if (!std::ranges::all_of(nodes, [&](int id) { return keeps_integers(graph[id], order); }) ||
      std::ranges::none_of(nodes, sums)) {
    return std::nullopt;
  }
  IntegerData data(program, order);
  data.limit_ = exact_limit(program, order, dataset);
  data.work_ = work_of(graph, level.roots());
  // Each result is linear in the newest cotangents, so thinning those thins every sum.
  const size_t newest = order == 0 ? 0 : program.level(order - 1).inputs.size();
  for (size_t i = 0; i < level.inputs.size(); ++i) {
    const Slot& slot = level.inputs[i];
    const Source source = source_of(c, slot);
    const bool takes_signs =
        source.range.allows(-1) && source.range.allows(0) && source.range.allows(1);
    const bool is_normalised = source.likeness.form == Likeness::Form::kUnitSum ||
                               source.likeness.form == Likeness::Form::kUnitLength;
    if ((source.is_kept || !takes_signs || is_normalised) && is_float(slot.dtype))
      return std::nullopt;
    const bool is_ours = slot.present() && is_float(slot.dtype) &&
                         (i >= program.level(0).inputs.size() || is_read(program, 0, slot));
    if (!is_ours) {
      data.inputs_.push_back(slot.present() ? dataset.inputs(0)[i] : Values());
      continue;
    }
    data.inputs_.push_back(
        dataset.fitted(slot, draw({Fill::Kind::kSigns}, slot.shape, c.seed, slot.name + "#signs")));
    if (i >= newest && source.layout != Layout::kBroadcast &&
        source.likeness.form == Likeness::Form::kFree && (order > 0 || data.thinned_.empty())) {
      data.thinned_[i] = converted<float>(std::exchange(data.inputs_.back(), {}));
    }
  }
  double bound = data.bound(data.inputs(0));
  data.always_exact_ = bound <= data.limit_;
  for (int attempt = 0; attempt < 8 && bound > data.limit_ && bound < kInfinity; ++attempt) {
    data.period_ = static_cast<int64_t>(std::ceil(1.05 * static_cast<double>(data.period_) *
                                                  std::min(bound / data.limit_, 0x1p5 * 0x1p10)));
    if (data.period_ > kMaxElements) break;
    bound = data.bound(data.inputs(0));
  }
  return bound <= data.limit_ ? std::optional(data) : std::nullopt;
}

std::vector<Values> IntegerData::inputs(int64_t phase) const {
  std::vector<Values> result = inputs_;
  for (const auto& [slot, signs] : thinned_) result[slot] = thinned(signs, period_, phase);
  return result;
}

// The same graph on sizes bounds every partial sum of every step.
double IntegerData::bound(const std::vector<Values>& inputs) const {
  const Graph& graph = program_->graph();
  const auto sizes = [](const Values& x) { return map([](double v) { return std::abs(v); }, x); };
  double largest = 0;
  const auto step = [&](int id, const Arrays& x) {
    const Node& node = graph[id];
    Values size;
    if (node.dtype == DType::kBool) {
      size = Values::constant(node.shape, 1);
    } else if (node.is(Family::kLeaf)) {
      const Values given = value_of(node, x, inputs);
      const bool is_full = count_if([](double v) { return std::abs(v) != 1; }, given) == 0;
      size = is_full ? Values::constant(node.shape, 1) : sizes(given);
    } else if (node.is(Family::kSelection)) {
      size = x[0];
      for (const Values& each : std::span(x).subspan(1))
        size = map([](double a, double b) { return std::max(a, b); }, size, each);
    } else if (node.is("contract")) {
      // Along the axes where an operand is constant, one row of it will do.
      const Contraction& how = node.contraction;
      const auto thin = [](const Values& a, const Contraction& c) {
        Axes own = 0;
        for (size_t i = 0; i < c.left.size(); ++i)
          own |= c.opposite(axis_bit(i)) == 0 ? axis_bit(i) : 0;
        return a.front(own & a.repeated_axes());
      };
      size = single_value_of(node, {thin(x[0], how), thin(x[1], how.swapped())}, {})
                 .expanded(node.shape);
    } else {
      size = value_of(node, x);
    }
    const double top = largest_size(std::identity(), size.front(size.repeated_axes()));
    largest = std::isnan(top) ? kInfinity : std::max(largest, top);
    return size;
  };
  traverse<Values>(graph, program_->level(order_).roots(), step);
  return largest;
}

std::optional<std::vector<Expected>> IntegerData::expected(
    const std::vector<Values>& inputs) const {
  if (!always_exact_ && bound(inputs) > limit_) return std::nullopt;
  const Level& level = program_->level(order_);
  std::vector<Expected> results;
  const Graph& graph = program_->graph();
  const auto step = [&](int id, const Arrays& x) { return single_value_of(graph[id], x, inputs); };
  for (const Values& value : traverse<Values>(graph, level.roots(), step)) {
    const Slot& slot = level.outputs[results.size()];
    results.push_back({.value = value,
                       .spread = Values::constant(slot.shape, limits::kIntegerSpread),
                       .dtype = slot.dtype});
  }
  return results;
}

}  // namespace opcheck
