#include "checker/data/integers.h"

#include "checker/budget/cost.h"
#include "ops/graph/evaluate.h"
#include "ops/graph/quantisation.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

// At a tie a maximum has one value but two gradients, and integers tie often.
bool keeps_integers(const Node& node, int order) {
  const Primitive& primitive = *node.primitive;
  if (node.is(Family::kDecision))
    return node.dtype == DType::kBool && (order == 0 || !primitive.decision.free_ties);
  if (node.is(Family::kLeaf)) return node.discrete || node.is("input");
  // The sizes of indices bound nothing.
  if (node.is(Family::kAlias) || node.is(Family::kExtremum) || node.is(Family::kTransform) ||
      node.is_any({"gather", "scatter_add"}))
    return false;
  return primitive.degree == Degree::kLinear || primitive.degree == Degree::kProduct ||
         node.dtype == DType::kBool;
}

Values thinned(const Array<float>& x, int64_t period, int64_t phase) {
  if (period == 1 || x.shape().empty() || x.size() == 0) return to_keep(x);
  Array<float> result = Array<float>::constant(x.shape(), 0).copy();
  const Array<float> dense = x.dense();
  const int64_t width = x.shape().back();
  for (int64_t row = 0; row < x.size(); row += width) {
    int64_t start = phase;
    for (const int64_t coordinate : coordinates(row, x.shape()))
      start += period - (coordinate % period);
    for (int64_t i = start % period; i < width; i += period)
      result.data()[row + i] = dense.data()[row + i];
  }
  return to_keep(result);
}

// Every integer up to this is exact, whatever a kernel may round to.
double exact_limit(const Program& program, int order, const Dataset& dataset) {
  int bits = kF32.fraction_bits;
  for (const Slot& slot : program.at_order(order).outputs) {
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

std::optional<IntegerData> IntegerData::plan(const Case& c, const Program& program, int order,
                                             Dataset& dataset) {
  const Graph& graph = program.graph();
  const DerivativeOrder& tensors = program.at_order(order);
  const std::vector<int> nodes = graph.needed_by(tensors.roots());
  const auto sums = [&](int id) { return graph[id].is(Family::kSum); };
  const Quantisation quantisation(graph, program.at_order(0).roots());
  const bool is_quantised = !quantisation.scaled().empty();
  IntegerData data(program, order);
  data.limit_ = exact_limit(program, order, dataset);
  data.is_code_.resize(graph.size());
  const auto is_drawn = [&](int id) {
    return graph[id].is("input") &&
           (is_float(graph[id].dtype) || (is_quantised && graph[id].dtype == DType::kI8));
  };
  data.is_quantiser_.assign(graph.size(), true);
  std::vector<int> requantised;
  for (const int root : tensors.roots()) {
    if (root >= 0) data.is_quantiser_[root] = false;
  }
  for (auto id = nodes.rbegin(); id != nodes.rend(); ++id) {
    const Node& node = graph[*id];
    if (data.is_quantiser_[*id]) continue;
    const bool requantises = is_quantised && node.is("straight_through") && !node.on_grid;
    if (requantises) requantised.push_back(*id);
    for (const int x : std::span(node.arguments).first(requantises ? 1 : node.arguments.size()))
      data.is_quantiser_[x] = false;
  }
  for (const int id : nodes) {
    const Node& node = graph[id];
    if (data.is_quantiser_[id] || contains(requantised, id)) continue;
    data.is_code_[id] =
        is_quantised && node.discrete && !is_drawn(id) &&
        std::ranges::all_of(node.arguments, [&](int x) { return data.is_code_[x]; });
    const bool converts = is_quantised && node.is("cast") && !is_minifloat(node.dtype);
    if (converts) data.limit_ = std::min(data.limit_, 1 / format_of(node.dtype).unit());
    if (!data.is_code_[id] && !converts && !keeps_integers(node, order)) return std::nullopt;
  }
  if (std::ranges::none_of(nodes, sums)) return std::nullopt;
  // Each result is linear in the newest cotangents, so thinning those thins every sum.
  const size_t newest = order == 0 ? 0 : program.at_order(order - 1).inputs.size();
  for (size_t i = 0; i < tensors.inputs.size(); ++i) {
    const Slot& slot = tensors.inputs[i];
    const Source source = source_of(c, slot);
    if (slot.present() && quantisation.is_scale(slot.node)) {
      if (source.is_kept || !source.range.allows(1) || !source.range.allows(2)) return std::nullopt;
      const double most = element_count(slot.shape) > 1 ? 2 : 1;
      data.inputs_.push_back(dataset.fitted(
          slot, draw({Fill::Kind::kIntegers, 1, most}, slot.shape, c.seed, slot.name + "#signs")));
      continue;
    }
    const bool takes_signs =
        source.range.allows(-1) && source.range.allows(0) && source.range.allows(1);
    const bool is_normalised = source.likeness.form == Likeness::Form::kUnitSum ||
                               source.likeness.form == Likeness::Form::kUnitLength;
    if ((source.is_kept || !takes_signs || is_normalised) &&
        (is_float(slot.dtype) || (slot.present() && is_drawn(slot.node))))
      return std::nullopt;
    const bool is_ours = slot.present() && is_drawn(slot.node) &&
                         (i >= program.at_order(0).inputs.size() || is_read(program, 0, slot));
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
  for (const int id : nodes) {
    if (sums(id) || graph[id].is("input"))
      data.work_ += work_of(graph, graph[id]) / (is_quantised ? limits::kQuantisedWork : 1);
  }
  for (const int id : requantised) {
    if (!graph[graph[id].arguments[0]].is("input")) return std::nullopt;
    data.fit_to_quantiser(c, id);
    if (!(data.limit_ >= limits::kLeastIntegerLimit)) return std::nullopt;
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

// A scale of 1 / 127 in 16 bits is not exact, and leaves room for too few terms. One of 1 is.
void IntegerData::fit_to_quantiser(const Case& c, int id) {
  constexpr double kLargestCode = 127;
  const Graph& graph = program_->graph();
  const int input = graph[id].arguments[0];
  const auto limit_with = [&](double unit, const Arrays& inputs) {
    const Arrays both = evaluate(graph, std::array{id, input}, inputs);
    const double change = largest_size(std::minus(), both[0], both[1]) / unit;
    // A kernel may also round a sum of codes before it scales that.
    return std::min(limit_, 2 * limits::kIntegerRmsError * unit / std::max(change, 8 / limit_));
  };
  const auto slot = static_cast<size_t>(graph[input].number);
  const double plain = limit_with(1, inputs(0));
  const Range range = source_of(c, program_->at_order(order_).inputs[slot]).range;
  if (unit_ == 1 && thinned_.contains(slot) && range.is_open() &&
      !is_minifloat(graph[input].dtype)) {
    const Array<float> signs = thinned_.at(slot);
    thinned_[slot] = map([](float x) { return kLargestCode * x; }, signs);
    if (const double larger = limit_with(kLargestCode, inputs(0)); larger > kLargestCode * plain) {
      unit_ = kLargestCode;
      limit_ = larger;
      return;
    }
    thinned_[slot] = signs;
  }
  limit_ = plain;
}

std::vector<Values> IntegerData::inputs(int64_t phase, int64_t splits) const {
  std::vector<Values> result = inputs_;
  for (const auto& [slot, signs] : thinned_) result[slot] = thinned(signs, period_ * splits, phase);
  return result;
}

// The same graph on sizes bounds every partial sum of every step.
double IntegerData::bound(const std::vector<Values>& inputs) const {
  const Graph& graph = program_->graph();

  double largest = 0;
  const auto step = [&](int id, Arrays x) {
    const Node& node = graph[id];
    if (is_quantiser_[id]) return Values();
    if (node.is("straight_through") && is_quantiser_[node.arguments[2]]) return x[0];
    // Codes are exact, and count by their sizes where they meet the rest.
    if (is_code_[id]) return value_of(node, x, inputs);
    for (size_t i = 0; i < x.size(); ++i) {
      if (is_code_[node.arguments[i]]) x[i] = absolute(x[i]);
    }
    Values size;
    if (node.dtype == DType::kBool) {
      size = Values::constant(node.shape, 1);
    } else if (node.is(Family::kLeaf)) {
      const Values given = value_of(node, x, inputs);
      const bool is_full = count_if([](double v) { return std::abs(v) != 1; }, given) == 0;
      size = is_full ? Values::constant(node.shape, 1) : absolute(given);
    } else if (node.is(Family::kSelection)) {
      size = x[0];
      for (const Values& each : std::span(x).subspan(1))
        size = map([](double a, double b) { return std::max(a, b); }, size, each);
    } else if (node.is("contract")) {
      // Along the axes where an operand is constant, one row of it will do.
      const Contraction& how = node.contraction();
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
  traverse<Values>(graph, program_->at_order(order_).roots(), step);
  return largest;
}

std::optional<std::vector<Expected>> IntegerData::expected(
    const std::vector<Values>& inputs) const {
  if (!always_exact_ && bound(inputs) > limit_) return std::nullopt;
  const DerivativeOrder& tensors = program_->at_order(order_);
  std::vector<Expected> all;
  const Graph& graph = program_->graph();
  const auto step = [&](int id, const Arrays& x) { return single_value_of(graph[id], x, inputs); };
  for (const Values& value : traverse<Values>(graph, tensors.roots(), step)) {
    const Slot& slot = tensors.outputs[all.size()];
    all.push_back({.value = value,
                   .rms_error = Values::constant(slot.shape, unit_ * limits::kIntegerRmsError),
                   .dtype = slot.dtype});
  }
  return all;
}

}  // namespace opcheck
