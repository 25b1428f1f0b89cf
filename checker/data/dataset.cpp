#include "checker/data/dataset.h"

#include "checker/data/blocks.h"
#include "checker/data/examples.h"
#include "checker/data/matrices.h"
#include "checker/worker/arena.h"
#include "ops/support/text.h"

namespace opcheck {

namespace {

// A default fill that a range would mostly cut off gives way to one that covers the range.
Fill within(const Range& range, Fill fill, DType dtype) {
  if (!is_finite(range.highest - range.lowest) || fill.kind == Fill::Kind::kConstant) return fill;
  if (!is_float(dtype))
    return {Fill::Kind::kIntegers, std::ceil(range.lowest), std::floor(range.highest)};
  const bool is_normal = fill.kind == Fill::Kind::kNormal;
  const double middle = is_normal ? fill.first : (fill.first + fill.second) / 2;
  const double deviation = is_normal ? fill.second : fill.second - middle;
  const bool is_roomy = range.highest - range.lowest > 6 * deviation && range.allows(middle);
  return is_roomy ? fill : Fill{Fill::Kind::kUniform, range.lowest, range.highest};
}

}  // namespace

Source source_of(const Case& c, const Slot& slot) {
  const auto found = c.sources.find(slot.name);
  return found != c.sources.end() ? found->second : Source{};
}

Dataset::Dataset(const Case& c, const Program& program, Device device, int draw,
                 std::set<std::string> broadcast)
    : case_(c), program_(program), device_(device), draw_(draw), broadcast_(std::move(broadcast)) {
  for (const auto& [name, source] : c.sources) {
    if (source.layout == Layout::kBroadcast) broadcast_.insert(name);
  }
}

Dataset Dataset::with_broadcast_cotangents() const {
  Dataset other = *this;
  const std::vector<Slot>& slots = program_.at_order(1).inputs;
  const size_t count = program_.at_order(0).inputs.size();
  for (size_t i = count; i < slots.size(); ++i) other.broadcast_.insert(slots[i].name);
  other.inputs_.resize(std::min(count, inputs_.size()));
  other.expected_.erase(other.expected_.upper_bound(0), other.expected_.end());
  other.standards_.erase(other.standards_.upper_bound(0), other.standards_.end());
  return other;
}

Values Dataset::fitted(const Slot& slot, const Values& values) const {
  const Axes repeated = broadcast_.contains(slot.name)
                            ? broadcast_axis(owners_shape(slot.shape, slot.is_complex))
                            : 0;
  const Source source = source_of(case_, slot);
  const Values formed = values.is(source.given) ? values : source.likeness.imposed(values);
  return source.range.folded(stored_as(formed.front(repeated).expanded(slot.shape), slot.dtype),
                             slot.dtype);
}

Values Dataset::drawn(const Slot& slot, const Fill& otherwise) const {
  const Source source = source_of(case_, slot);
  const Fill fill = source.fill.value_or(within(source.range, otherwise, slot.dtype));
  const bool is_new = draw_ > 0 && !source.is_kept;
  const std::string stream = is_new ? cat(slot.name, "#", draw_) : slot.name;
  Values values = source.given;
  if (!values && slot.dtype == DType::kF32 && element_count(slot.shape) >= kLeastCompact) {
    values = Values::compact(draw<float>(fill, slot.shape, case_.seed, stream));
  } else if (!values) {
    values = draw(fill, slot.shape, case_.seed, stream);
  }
  const auto is_example = [&] {
    if (program_.op().has_step_dtypes) return true;
    // A library op knows the valid values of its other inputs, and a definition does not.
    const bool may_vary = slot.differentiable || !program_.op().statements.empty();
    return may_vary &&
           (is_featureless(source.given) || (draw_ >= kFurtherDraws && is_float(slot.dtype)));
  };
  if (source.given && is_new && is_example()) {
    values = drawn_like(source, program_, slot, case_.seed, stream);
    if (!values.is(source.given)) values = fit_for_its_use(program_, slot, values, source.given);
    if (source.is_signed && draw_ == kSignedDraw && is_float(slot.dtype) &&
        !values.is(source.given))
      values = map(std::multiplies(), values,
                   draw({Fill::Kind::kSigns}, slot.shape, case_.seed, stream + "#signs"));
    return fitted(slot, values);
  }
  if (!source.given && program_.op().conform)
    values = program_.op().conform(slot.name, values, program_.arguments());
  if (!is_float(slot.dtype)) return fitted(slot, values);
  if (!source.given && !source.fill && source.range.is_open())
    values = fit_for_its_use(program_, slot,
                             BlockRole(program_, slot.node).varied(values, case_.seed, stream), {});
  const bool is_fixed = source.given || fill.kind == Fill::Kind::kConstant;
  if (!is_fixed) {
    // The tail of a fill must not leave the dtype's range.
    const double largest = format_of(slot.dtype).largest;
    if (!(largest_size(std::identity(), values) <= largest)) {
      values = map([largest](double x) { return std::clamp(x, -largest, largest); }, values);
    }
  } else if (is_new && draw_ < kFurtherDraws &&
             count_if([](double x) { return x != 0 && x != 1 && is_finite(x); }, values) > 0) {
    // Halving keeps signs, zeros and most domains. Masks of zeros and ones stay as they are.
    values = map([scale = std::ldexp(1.0, -draw_)](double x) { return scale * x; }, values);
  }
  return fitted(slot, values);
}

Values Dataset::cotangent(int order, size_t output, const Slot& slot) {
  const std::vector<Slot>& results = program_.at_order(order - 1).outputs;
  const Source source = source_of(case_, slot);
  if (!source.from.empty()) {
    const auto copied = std::ranges::find(results, source.from, &Slot::name);
    return fitted(slot,
                  stored_as(expected(order - 1)[copied - results.begin()].value, copied->dtype));
  }
  Values values = drawn(slot, {});
  if (standard(order - 1).expectation->is_tiled()) return values;
  // Next to a kink either side is right. Allowing both would widen the budget of every gradient, so
  // those outputs get no cotangent, unless the spec has its own in mind.
  const Values& near_kink = expected(order - 1)[output].near_kink;
  const bool is_random =
      !source.given && (!source.fill || source.fill->kind != Fill::Kind::kConstant);
  if (!near_kink || !is_random || !case_.expect.empty() || broadcast_.contains(slot.name))
    return values;
  const auto zeroed = static_cast<double>(count_if([](double x) { return x != 0; }, near_kink));
  if (zeroed > limits::kMostZeroed * static_cast<double>(values.size())) return values;
  zeroed_[slot.name] = zeroed / static_cast<double>(values.size());
  return map([](double v, double near) { return near != 0 ? 0 : v; }, values, near_kink);
}

const std::vector<Values>& Dataset::inputs(int order) {
  const std::vector<Slot>& slots = program_.at_order(order).inputs;
  if (inputs_.size() >= slots.size()) return inputs_;
  const size_t first = order == 0 ? 0 : inputs(order - 1).size();
  for (size_t i = inputs_.size(); i < slots.size(); ++i) {
    const Slot& slot = slots[i];
    Values values;
    if (slot.present() && order == 0) {
      values = drawn(slot, default_fill(program_, slot));
    } else if (slot.present()) {
      values =
          program_.signature().is_forward ? drawn(slot, {}) : cotangent(order, i - first, slot);
    }
    inputs_.push_back(values);
  }
  return inputs_;
}

Standard Dataset::standard_for(int order, const Arrays& inputs) const {
  // These checks do more with a budget than see whether a result keeps to it.
  const bool needs_samples = !case_.expect.empty() || case_.finite_difference.stated ||
                             !case_.contract.accumulated.empty();
  Standard standard{std::make_shared<Expectation>(
      program_, order, inputs, [&](const Slot& slot) { return precision(slot); }, !needs_samples)};
  const std::vector<Slot>& slots = program_.at_order(order).outputs;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (const std::optional<Tolerance> own = tolerance_of(case_, slots[i]))
      standard.tolerances[i] = *own;
  }
  return standard;
}

Standard Dataset::standard(int order) {
  if (!standards_.contains(order)) standards_.emplace(order, standard_for(order, inputs(order)));
  return standards_.at(order);
}

const std::vector<Expected>& Dataset::expected(int order) {
  Expectation& expectation = *standard(order).expectation;
  if (!expected_.contains(order))
    expected_.emplace(order, expectation.whole(expectation.first_efforts()));
  return expected_.at(order);
}

Criterion Dataset::criterion(int order, size_t output) {
  return standard(order).criterion(output, expected(order)[output]);
}

}  // namespace opcheck
