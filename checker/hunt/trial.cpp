// Makes a case of a variant.
#include "checker/checks/random_results.h"
#include "checker/data/blocks.h"
#include "checker/data/examples.h"
#include "checker/hunt/space.h"

namespace opcheck {

class TrialBuilder {
 public:
  TrialBuilder(const Space& space, const Variant& variant, const Program& program)
      : space_(space),
        case_(space.case_),
        variant_(variant),
        program_(program),
        tensors_(space.forms(variant, attributes_)),
        slots_(present_slots(program, tensors_)) {}

  // Throws Error if no values keep to the contract.
  Trial build() {
    space_.keeps_to_constraints(variant_, attributes_);
    for (size_t t = 0; t < tensors_.size(); ++t) {
      if (slots_[t] != nullptr) choose_values(t);
    }
    keep_order_of_lengths();
    keep_cotangents();
    Case c = case_;
    c.signature.inputs = program_.signature().inputs;
    c.signature.attributes = attributes_;
    c.sources = sources_;
    c.seed = variant_.seed;
    const std::vector<Dimension>& all = space_.geometry_.dimensions;
    for (size_t i = 0; i < all.size(); ++i) {
      if (all[i].named) c.dimensions[all[i].name] = variant_.sizes[i];
    }
    // These hold only for the case as written.
    c.expect.clear();
    c.known_failure.reset();
    c.finite_difference = {};
    if (program_.highest_order() == 0) c.order = 0;
    if (chosen(Kind::kForwardMode)) c.forward_mode = true;
    c.exhaustive = false;
    for (size_t i = 0; i < kFurtherChecks.size() && !is_random(program_); ++i) {
      if (chosen(Kind::kFurtherCheck, i)) c.*kFurtherChecks[i].flag = true;
    }
    if (const auto layout = chosen(Kind::kLayout)) {
      const auto& [slot, other] = layout->first->layouts[layout->second];
      c.sources.at(slot).layout = other;
    }
    return {restated(c), distance_, is_unclaimed()};
  }

 private:
  using Kind = Factor::Kind;

  // The factor and its choice, unless that is "as written".
  std::optional<std::pair<const Factor*, size_t>> chosen(Kind kind, size_t subject = 0) const {
    for (size_t i = 0; i < variant_.choices.size(); ++i) {
      const Factor& factor = space_.factors_[i];
      if (factor.kind == kind && factor.subject == subject && variant_.choices[i] > 0)
        return std::pair(&factor, variant_.choices[i]);
    }
    return std::nullopt;
  }

  bool has_written_signature() const {
    return attributes_ == case_.signature.attributes &&
           std::ranges::equal(program_.signature().inputs, case_.signature.inputs, {},
                              &InputSignature::shape, &InputSignature::shape);
  }

  // The longest length that the reference takes without running past the end of something.
  int64_t room_for(size_t t) const {
    const auto stated =
        std::max<int64_t>(1, std::llround(largest_size(std::identity(), tensors_[t].role.example)));
    if (!program_.op().origin) return stated;
    Signature signature = program_.signature();
    InputSignature& input = signature.inputs[std::ranges::count_if(
        std::span(slots_).first(t), [](const Slot* slot) { return slot != nullptr; })];
    const auto overruns_at = [&](int64_t length) {
      input.example = Values::constant(input.shape, static_cast<double>(length));
      return space_.geometry_.probe(signature).value_or(Probe{.overruns = INT64_MAX}).overruns;
    };
    const int64_t usual = overruns_at(1);
    int64_t fits = 1;
    int64_t fails = std::max<int64_t>(2 * stated, std::min<int64_t>(32 * stated, 8192));
    if (overruns_at(fails) <= usual) return stated;
    while (fails - fits > 1) {
      const int64_t middle = (fits + fails) / 2;
      (overruns_at(middle) <= usual ? fits : fails) = middle;
    }
    return fits;
  }

  Values integers(size_t t, Pattern choice) const {
    const Role& role = tensors_[t].role;
    const IntegerUse use = integer_use(program_, *slots_[t]);
    int64_t reach = use.places.value_or(0);
    if (role.kind == Role::Kind::kLengths)
      reach = role.meets_positions || !role.example ? use.room.value_or(-1) : room_for(t);
    if (role.whole_from_end > 0 && slots_[role.whole] != nullptr) {
      const Shape& whole = slots_[role.whole]->shape;
      reach = role.whole_from_end <= whole.size() ? whole[whole.size() - role.whole_from_end] : 0;
    }
    const Values values =
        integers_for(role, choice, slots_[t]->shape, reach, use.blanks, (variant_.seed * 64) + t);
    if (!values) throw Error("no valid values exist for an integer input");
    return values;
  }

  void choose_integers(size_t t, Pattern choice, Source& source) const {
    const Role& role = tensors_[t].role;
    const bool is_codes = role.kind == Role::Kind::kCodes;
    if (program_.op().settle) {
      if (choice != Pattern::kAsWritten ||
          (source.given && source.given.shape() != slots_[t]->shape))
        source.given = code_values(choice, program_, *slots_[t], variant_.seed);
      if (source.given) source.fill.reset();
      return;
    }
    const bool fits = !source.given || source.given.shape() == slots_[t]->shape;
    // The library knows its own default fills.
    const bool is_default = !role.example && space_.geometry_.is_of_library();
    if (choice == Pattern::kAsWritten &&
        (has_written_signature() || (is_codes && fits) || is_default))
      return;
    source.given = integers(t, choice);
    source.fill.reset();
    source.is_kept = role.kind != Role::Kind::kIndex || choice == Pattern::kSomeIgnored ||
                     choice == Pattern::kAllButOneIgnored;
  }

  void choose_floats(size_t t, const ValueChoice& wanted, Source& source) {
    const Pattern choice = wanted.pattern;
    const Slot& slot = *slots_[t];
    const Values example = program_.op().has_step_dtypes ? source.given : Values();
    const bool fits = !source.given || source.given.shape() == slot.shape;
    if (choice == Pattern::kAsWritten && fits) return;
    if (choice == Pattern::kAsWritten || choice == Pattern::kLikeTheExample) {
      source.given =
          example ? drawn_like(source, program_, slot, variant_.seed, slot.name) : Values();
      return;
    }
    source.fill = choice == Pattern::kFill || choice == Pattern::kFarFill
                      ? std::optional(wanted.fill)
                      : std::nullopt;
    source.given = {};
    if (!source.fill)
      source.given = special_values(wanted, program_, slot, variant_.seed, variant_.window);
    if (source.fill && example)
      source.given = draw(*std::exchange(source.fill, {}), slot.shape, variant_.seed, slot.name);
    const Values formed = source.given ? source.likeness.imposed(source.given) : Values();
    if (is_float(slot.dtype)) distance_ = std::max(distance_, distance_of(choice, formed, example));
  }

  void choose_values(size_t t) {
    const Slot& slot = *slots_[t];
    Source& source = sources_[slot.name] = tensors_[t].source;
    source.dimensions.clear();
    for (const Axis& axis : space_.geometry_.stored_axes(tensors_[t], attributes_)) {
      const Dimension* dimension =
          axis.dimension >= 0 ? &space_.geometry_.dimensions[axis.dimension] : nullptr;
      source.dimensions.push_back(dimension != nullptr && dimension->named ? dimension->name : "");
    }
    const auto factor = chosen(Kind::kValues, t);
    const ValueChoice choice = factor ? factor->first->patterns[factor->second] : ValueChoice{};
    if (is_integer(slot.dtype) && !source.is_kept) choose_integers(t, choice.pattern, source);
    if (!is_integer(slot.dtype)) choose_floats(t, choice, source);
    if (source.fill && !is_finite(source.fill->first))
      source.given = draw(*std::exchange(source.fill, {}), slot.shape, 0, "");
    if (!source.given || source.given.is(tensors_[t].source.given)) return;
    source.given =
        space_.range_of(slot.origin, variant_)
            .folded(stored_as(source.likeness.imposed(source.given), slot.dtype), slot.dtype);
  }

  // Where the example's lengths never pass those of another input, as a start never passes an end.
  void keep_order_of_lengths() {
    const auto is_length = [&](size_t t) {
      return slots_[t] != nullptr && tensors_[t].role.kind == Role::Kind::kLengths &&
             tensors_[t].role.example && sources_[slots_[t]->name].given;
    };
    for (size_t a = 0; a < tensors_.size(); ++a) {
      for (size_t b = 0; b < tensors_.size() && is_length(a); ++b) {
        const Values& low = tensors_[a].role.example;
        const Values& high = tensors_[b].role.example;
        if (a == b || !is_length(b) || low.shape() != high.shape() ||
            slots_[a]->shape != slots_[b]->shape || count_if(std::greater(), low, high) > 0)
          continue;
        Values& lower = sources_[slots_[a]->name].given;
        lower = map([](double x, double y) { return std::min(x, y); }, lower,
                    sources_[slots_[b]->name].given);
      }
    }
  }

  // Those that the trial has a result for, without their given values.
  void keep_cotangents() {
    for (int order = 0; order <= kMaxOrder && case_.sources.size() > case_.signature.inputs.size();
         ++order) {
      for (const Slot& result : program_.at_order(order).outputs) {
        const auto found = case_.sources.find("v_" + result.name);
        if (!result.present() || found == case_.sources.end() || sources_.contains(found->first))
          continue;
        const Source& stated = found->second;
        Source& source = sources_[found->first] = {.layout = stated.layout};
        if (!chosen(Kind::kCotangents))
          std::tie(source.fill, source.from) = std::tie(stated.fill, stated.from);
      }
    }
  }

  bool is_unclaimed() const {
    const std::vector<Dimension>& all = space_.geometry_.dimensions;
    for (size_t i = 0; i < all.size() && !space_.geometry_.is_of_library(); ++i) {
      // Only the op says that these axes may differ.
      if (all[i].family >= 0 && variant_.sizes[i] != variant_.sizes[all[i].family]) return true;
    }
    const bool has_other_scalars = program_.op().origin &&
                                   !case_.contract.varies(Aspect::kAttributes) &&
                                   attributes_ != case_.signature.attributes;
    return has_other_scalars || distance_ == Distance::kFar || chosen(Kind::kLayout) ||
           chosen(Kind::kForwardMode);
  }

  const Space& space_;
  const Case& case_;
  const Variant& variant_;
  const Program& program_;
  Attributes attributes_;
  std::vector<TensorForm> tensors_;
  std::vector<const Slot*> slots_;
  std::map<std::string, Source> sources_;
  Distance distance_ = Distance::kNear;
};

std::optional<Trial> Space::build(const Variant& variant) const try {
  const std::shared_ptr<const Program> found = program(variant);
  if (!found) return std::nullopt;
  return TrialBuilder(*this, variant, *found).build();
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace opcheck
