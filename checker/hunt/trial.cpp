// Makes a case of a variant, and writes it as a spec.
#include <nlohmann/json.hpp>

#include "checker/data/blocks.h"
#include "checker/data/examples.h"
#include "checker/hunt/space.h"
#include "ops/support/text.h"
#include "specs/spec.h"

namespace opcheck {
namespace {

using Json = nlohmann::ordered_json;
using Kind = Factor::Kind;

Json fill_json(const Fill& fill) {
  constexpr std::array kNames{"normal", "uniform", "integers", "constant", "xavier"};
  const bool has_one = fill.kind == Fill::Kind::kConstant || fill.kind == Fill::Kind::kXavier;
  Json json;
  json[kNames.at(static_cast<size_t>(fill.kind))] =
      has_one ? Json(fill.first) : Json::array({fill.first, fill.second});
  return json;
}

// Where a slot's entry stands among a case's inputs.
Json& entry_of(Json& c, const std::string& slot) {
  const size_t bracket = slot.find('[');
  Json& entry = c["inputs"][slot.substr(0, bracket)];
  return bracket == std::string::npos ? entry : entry[std::stoul(slot.substr(bracket + 1))];
}

// Drops the keys that hold only for the case as written. `results` are the trial's.
void loosen(Json& c, const Program& program, bool keeps_cotangents) {
  for (const char* key :
       {"expect", "inputs", "dims", "no_grad", "known_failure", "finite_difference"})
    c.erase(key);
  if (program.highest_order() == 0) c["order"] = 0;
  const auto is_result = [&](const std::string& name) {
    for (int order = 0; order <= kMaxOrder; ++order) {
      const auto is_it = [&](const Slot& slot) {
        return slot.present() && (slot.name == name || "v_" + slot.name == name);
      };
      if (std::ranges::any_of(program.level(order).outputs, is_it)) return true;
    }
    return false;
  };
  if (!c.contains("cotangents")) return;
  const Json given = std::exchange(c["cotangents"], Json::object());
  for (const auto& [name, entry] : given.items()) {
    for (const char* key : {"fill", "from", "layout"}) {
      if (entry.contains(key) && (keeps_cotangents || key == std::string("layout")) &&
          is_result(name))
        c["cotangents"][name][key] = entry[key];
    }
  }
}

bool has_text(const Json& json, const std::string& text) {
  return json.is_structured()
             ? std::ranges::any_of(json, [&](const Json& each) { return has_text(each, text); })
             : json == text;
}

}  // namespace

class TrialBuilder {
 public:
  TrialBuilder(const Space& space, const Variant& variant, const Program& program)
      : space_(space),
        case_(space.case_),
        variant_(variant),
        program_(program),
        tensors_(space.forms(variant, attributes_)),
        slots_(present_slots(program, tensors_)),
        spec_(Json::parse(case_.json)),
        json_(spec_["cases"][0]),
        written_(json_) {}

  // Throws Error if no values keep to the contract.
  Trial build() {
    space_.keeps_to_constraints(variant_, attributes_);
    loosen(json_, program_, chosen(Kind::kCotangents).empty());
    for (const auto& [name, value] : attributes_) {
      json_["attrs"][name] = std::holds_alternative<std::string>(value)
                                 ? Json(attribute_text(value))
                                 : Json::parse(attribute_text(value));
    }
    for (size_t t = 0; t < tensors_.size(); ++t) {
      if (slots_[t] != nullptr) choose_values(t);
    }
    keep_order_of_lengths();
    for (size_t t = 0; t < tensors_.size(); ++t) {
      if (slots_[t] != nullptr) write_input(t);
    }
    write_dimensions();
    note_unclaimed();
    trial_.spec =
        parse_spec(spec_.dump(), case_.file, {.references = case_.references, .sources = sources_})
            .front();
    trial_.spec.id = case_.id;
    trial_.spec.seed = variant_.seed;
    trial_.spec.device = case_.device;
    return std::move(trial_);
  }

 private:
  // Empty for "as written".
  std::string chosen(Kind kind, size_t subject = 0) const {
    for (size_t i = 0; i < variant_.choices.size(); ++i) {
      const Factor& factor = space_.factors_[i];
      if (factor.kind == kind && factor.subject == subject && variant_.choices[i] > 0)
        return factor.choices[variant_.choices[i]];
    }
    return "";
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

  Values integers(size_t t, const std::string& choice) const {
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
    if (!values) throw Error("no values keep to the role");
    return values;
  }

  void choose_integers(size_t t, const std::string& choice, Source& source) const {
    const Role& role = tensors_[t].role;
    const bool is_codes = role.kind == Role::Kind::kCodes;
    if (program_.op().settle) {
      if (!choice.empty() || (source.given && source.given.shape() != slots_[t]->shape))
        source.given = code_values(choice, program_, *slots_[t], variant_.seed);
      if (source.given) source.fill.reset();
      return;
    }
    const bool fits = !source.given || source.given.shape() == slots_[t]->shape;
    // The library knows its own default fills.
    const bool is_default = !role.example && space_.geometry_.is_of_library();
    if (choice.empty() && (has_written_signature() || (is_codes && fits) || is_default)) return;
    source.given = integers(t, choice);
    source.fill.reset();
    source.is_kept = role.kind != Role::Kind::kIndex || choice.ends_with("ignored");
  }

  void choose_floats(size_t t, const std::string& choice, Source& source) {
    const Slot& slot = *slots_[t];
    const Values example = program_.op().typed ? source.given : Values();
    const bool fits = !source.given || source.given.shape() == slot.shape;
    if (choice.empty() && fits) return;
    if (choice.empty() || choice == kLikeTheExample) {
      source.given =
          example ? drawn_like(source, program_, slot, variant_.seed, slot.name) : Values();
      return;
    }
    source.fill = plain_fill(choice);
    source.given = {};
    if (!source.fill)
      source.given = special_values(choice, program_, slot, variant_.seed, variant_.window);
    if (source.fill && example)
      source.given = draw(*std::exchange(source.fill, {}), slot.shape, variant_.seed, slot.name);
    const Values formed = source.given ? source.likeness.imposed(source.given) : Values();
    if (is_float(slot.dtype))
      trial_.distance = std::max(trial_.distance, distance_of(choice, formed, example));
  }

  void choose_values(size_t t) {
    const Slot& slot = *slots_[t];
    Source& source = sources_[slot.name] = tensors_[t].source;
    const std::string choice = chosen(Kind::kValues, t);
    if (is_integer(slot.dtype) && !source.is_kept) choose_integers(t, choice, source);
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

  void write_input(size_t t) {
    const Slot& slot = *slots_[t];
    const Source& source = sources_.at(slot.name);
    if (!tensors_[t].wants_gradient) json_["no_grad"].push_back(slot.name);
    Json entry{{"shape", Json::array()}};
    for (const Axis& axis : space_.geometry_.stored_axes(tensors_[t], attributes_)) {
      const Dimension* dimension =
          axis.dimension >= 0 ? &space_.geometry_.dimensions[axis.dimension] : nullptr;
      entry["shape"].push_back(dimension != nullptr && dimension->named
                                   ? Json(dimension->name)
                                   : Json(slot.shape[entry["shape"].size()]));
    }
    if (slot.dtype != case_.signature.dtype || slot.origin == "mask" || program_.op().settle)
      entry["dtype"] = dtype_name(slot.dtype);
    if (source.layout != Layout::kDense)
      entry["layout"] = layout_names().at(static_cast<size_t>(source.layout));
    if (const std::string layout = chosen(Kind::kLayout); layout.starts_with(slot.name + " "))
      entry["layout"] = layout.substr(slot.name.size() + 1);
    if (source.fill) entry["fill"] = fill_json(*source.fill);
    // The reference has its own examples.
    if (program_.op().origin && !written_.value("inputs", Json::object()).contains(slot.origin) &&
        source.given.is(tensors_[t].source.given) && !entry.contains("layout"))
      return;
    if (source.given) trial_.valued.push_back(slot.name);
    entry_of(json_, slot.name) = entry;
  }

  // A name that nothing uses any more would be an error.
  void write_dimensions() {
    const std::vector<Dimension>& all = space_.geometry_.dimensions;
    for (const auto& [name, stated] : space_.case_.dimensions) {
      const auto is_used_in = [&, &name = name](const char* key) {
        return json_.contains(key) && has_text(json_[key], name);
      };
      const auto found = std::ranges::find(all, name, &Dimension::name);
      if (is_used_in("inputs") || is_used_in("saved") || is_used_in("constraints")) {
        json_["dims"][name] = found != all.end() ? variant_.sizes[found - all.begin()] : stated;
      } else if (json_.contains("constraints")) {
        json_["constraints"].erase(name);
      }
    }
  }

  void note_unclaimed() {
    const std::vector<Dimension>& all = space_.geometry_.dimensions;
    trial_.may_raise = trial_.distance == Distance::kFar || !chosen(Kind::kLayout).empty();
    for (size_t i = 0; i < variant_.choices.size(); ++i) {
      const Factor& factor = space_.factors_[i];
      if (factor.kind == Kind::kFurtherCheck && variant_.choices[i] > 0) {
        json_[factor.name] = true;
        trial_.may_raise = trial_.may_raise || factor.name == "forward_mode";
      }
      // Only the op says that these axes may differ.
      if (i < all.size() && all[i].family >= 0 && !space_.geometry_.is_of_library() &&
          variant_.sizes[i] != variant_.sizes[all[i].family])
        trial_.may_raise = true;
    }
  }

  const Space& space_;
  const Case& case_;
  const Variant& variant_;
  const Program& program_;
  Attributes attributes_;
  std::vector<TensorForm> tensors_;
  std::vector<const Slot*> slots_;
  Json spec_;
  Json& json_;
  Json written_;
  std::map<std::string, Source> sources_;
  Trial trial_;
};

std::optional<Trial> Space::build(const Variant& variant) const try {
  const std::shared_ptr<const Program> found = program(variant);
  if (!found) return std::nullopt;
  return TrialBuilder(*this, variant, *found).build();
} catch (const Error&) {
  return std::nullopt;
}

std::string Space::spec_text(const Trial& trial, const ImplementationName& implementation) const {
  // Nothing else can reach the caller's own reference.
  Json spec =
      Json::parse(implementation.name == "caller" ? traced_spec(trial.spec, {implementation})
                                                  : standalone_spec(trial.spec, implementation));
  for (const std::string& name : trial.valued) {
    const Values& values = trial.spec.sources.at(name).given;
    Json& list = entry_of(spec["cases"][0], name)["values"] = Json::array();
    for_each(
        [&](double x) {
          list.push_back(std::isfinite(x) ? Json(x)
                                          : Json(std::isnan(x) ? "nan" : (x > 0 ? "inf" : "-inf")));
        },
        values);
    if (values.shape().empty()) list = Json(list[0]);
  }
  // One key of the case to a line.
  const auto line = [](const Json& value) {
    return value.dump(-1, ' ', false, Json::error_handler_t::replace);
  };
  std::vector<std::string> lines;
  for (const auto& [key, value] : spec["cases"][0].items())
    lines.push_back(cat("    \"", key, "\": ", line(value)));
  return cat("{\n  \"version\": 1,\n",
             spec.contains("ops") ? cat("  \"ops\": ", line(spec["ops"]), ",\n") : "",
             "  \"cases\": [{\n", join(lines, ",\n"), "\n  }]\n}\n");
}

}  // namespace opcheck
