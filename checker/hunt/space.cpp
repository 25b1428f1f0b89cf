#include "checker/hunt/space.h"

#include <nlohmann/json.hpp>

#include "ops/support/text.h"
#include "specs/spec.h"

namespace opcheck {
namespace {

using Json = nlohmann::ordered_json;
using Kind = Factor::Kind;

std::vector<Attribute> other_values(const AttributeDeclaration& declared, const Attribute& given) {
  if (declared.is_unused_extension(given)) return {};
  if (!declared.tried.empty()) return {declared.tried.begin(), declared.tried.end()};
  std::vector<Attribute> values(declared.choices.begin(), declared.choices.end());
  if (const bool* flag = std::get_if<bool>(&given)) values.emplace_back(!*flag);
  const double* number = std::get_if<double>(&given);
  if (number == nullptr) return values;
  if (declared.name.find("eps") != std::string::npos) return {1e-6, 1e-3, 0.25};
  if (declared.name.find("axis") != std::string::npos) return {-1.0, 0.0, 1.0};
  if (declared.whole) return {declared.initial, 0.0, 1.0, 2.0};
  return {declared.initial, 0.0, 1.0, -*number, 2.5 * *number};
}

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

std::vector<const Slot*> present_slots(const Program& program,
                                       const std::vector<TensorForm>& tensors) {
  std::vector<const Slot*> slots;
  std::map<std::string, int> seen;
  for (const TensorForm& tensor : tensors) {
    const auto first = std::ranges::find(program.level(0).inputs, tensor.input, &Slot::origin);
    slots.push_back(tensor.present ? &first[seen[tensor.input]++] : nullptr);
  }
  return slots;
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

}  // namespace

const std::vector<std::string>& size_choices() {
  static const std::vector<std::string> choices{"0",
                                                "1",
                                                "2",
                                                "small",
                                                "a tile",
                                                "a tile less one",
                                                "a tile and one",
                                                "a tile and a half",
                                                "equal to another",
                                                "very long"};
  return choices;
}

Space::Space(const Case& c) : case_(c), geometry_(c) {
  const auto add = [&](Kind kind, const std::string& name, const std::vector<std::string>& choices,
                       size_t subject = 0) {
    Factor factor{.kind = kind, .name = name, .subject = subject};
    factor.choices.insert(factor.choices.end(), choices.begin(), choices.end());
    if (!choices.empty()) factors_.push_back(factor);
  };
  for (size_t i = 0; i < geometry_.dimensions.size(); ++i)
    add(Kind::kSize, geometry_.dimensions[i].name, size_choices(), i);
  add(Kind::kRank, "rank", names_of(geometry_.ranks));
  add(Kind::kBroadcast, "broadcast", names_of(geometry_.broadcasts));
  add_attribute_factors();
  add_tensor_factors();
  if (c.json.find("\"cotangents\"") != std::string::npos)
    add(Kind::kCotangents, "cotangents", {"random"});
}

void Space::add_attribute_factors() {
  const Program program(case_.signature);
  for (const AttributeDeclaration& declared : program.op().attributes) {
    const Attribute& given = case_.signature.attributes.at(declared.name);
    Factor factor{.kind = Kind::kAttribute, .name = declared.name, .values = {given}};
    for (const Attribute& value :
         other_values(declared, program.signature().attributes.at(declared.name))) {
      if (contains(factor.values, value)) continue;
      factor.values.push_back(value);
      factor.choices.push_back(attribute_text(value));
    }
    if (factor.values.size() > 1) factors_.push_back(factor);
  }
}

void Space::add_tensor_factors() {
  const Program program(case_.signature);
  const std::vector<const Slot*> slots = present_slots(program, geometry_.tensors);
  Factor gradients{.kind = Kind::kGradients, .name = "no_grad"};
  for (size_t i = 0; i < geometry_.tensors.size(); ++i) {
    const TensorForm& tensor = geometry_.tensors[i];
    if (program.op().find_input(tensor.input)->kind == InputDeclaration::Kind::kOptional) {
      factors_.push_back({Kind::kPresence,
                          tensor.input,
                          {"as written", tensor.written ? "absent" : "present"},
                          i});
    }
    if (is_float(tensor.dtype) && !contains(gradients.choices, tensor.input))
      gradients.choices.push_back(tensor.input);
    Factor values{.kind = Kind::kValues,
                  .name = cat("values of ", slots[i] != nullptr ? slots[i]->name : tensor.input),
                  .subject = i};
    for (const std::string& choice : value_choices(program, tensor.input, tensor.dtype))
      values.choices.push_back(choice);
    if (values.choices.size() > 1) factors_.push_back(values);
  }
  if (gradients.choices.size() > 2 && case_.order != 0) factors_.push_back(gradients);
}

Variant Space::as_written() const {
  return {std::vector<size_t>(factors_.size()), geometry_.written_sizes(), case_.seed};
}

std::vector<TensorForm> Space::forms(const Variant& variant, Attributes& attributes) const {
  std::vector<TensorForm> tensors = geometry_.tensors;
  attributes = case_.signature.attributes;
  for (size_t i = 0; i < factors_.size(); ++i) {
    const Factor& factor = factors_[i];
    const size_t choice = variant.choices[i];
    if (choice == 0) continue;
    if (factor.kind == Kind::kRank) geometry_.ranks[choice - 1].apply(tensors);
    if (factor.kind == Kind::kBroadcast) geometry_.broadcasts[choice - 1].apply(tensors);
    if (factor.kind == Kind::kAttribute) attributes[factor.name] = factor.values[choice];
    if (factor.kind == Kind::kPresence)
      tensors[factor.subject].present = !tensors[factor.subject].written;
    for (TensorForm& tensor : tensors) {
      if (factor.kind == Kind::kGradients && tensor.input == factor.choices[choice])
        tensor.wants_gradient = false;
    }
  }
  // A norm's weight covers all the normalised axes.
  const Op& op = *case_.signature.op;
  if (op.statements.empty() && op.find_attribute("axis") != nullptr &&
      op.find_attribute("eps") != nullptr) {
    const std::vector<Axis> axes = tensors[0].axes;
    const auto first = static_cast<int64_t>(attribute_number(attributes.at("axis")));
    for (size_t t = 1; t < tensors.size() && first >= -std::ssize(axes) && first < std::ssize(axes);
         ++t) {
      tensors[t].axes.assign((first < 0 ? axes.end() : axes.begin()) + first, axes.end());
    }
  }
  return tensors;
}

std::optional<Program> Space::program(const Variant& variant) const {
  Attributes attributes;
  const std::vector<TensorForm> tensors = forms(variant, attributes);
  return geometry_.program(tensors, variant.sizes, attributes);
}

std::optional<Trial> Space::build(const Variant& variant) const {
  Attributes attributes;
  const std::vector<TensorForm> tensors = forms(variant, attributes);
  const std::optional<Program> program = geometry_.program(tensors, variant.sizes, attributes);
  if (!program) return std::nullopt;
  const auto chosen = [&](Kind kind, size_t subject) -> std::string {
    for (size_t i = 0; i < factors_.size(); ++i) {
      if (factors_[i].kind == kind && factors_[i].subject == subject && variant.choices[i] > 0)
        return factors_[i].choices[variant.choices[i]];
    }
    return "";
  };
  Json spec = Json::parse(case_.json);
  Json& c = spec["cases"][0];
  const Json constraints = c.value("constraints", Json::object());
  c.erase("constraints");
  loosen(c, *program, chosen(Kind::kCotangents, 0).empty());
  for (const auto& [name, value] : attributes) {
    c["attrs"][name] = std::holds_alternative<std::string>(value)
                           ? Json(attribute_text(value))
                           : Json::parse(attribute_text(value));
  }
  std::map<std::string, Values> values;
  const std::vector<const Slot*> slots = present_slots(*program, tensors);
  for (size_t t = 0; t < tensors.size(); ++t) {
    if (slots[t] == nullptr) continue;
    const Slot& slot = *slots[t];
    Json entry{{"shape", Json::array()}};
    for (const Axis& axis : geometry_.stored_axes(tensors[t], attributes)) {
      const int64_t size = slot.shape[entry["shape"].size()];
      const std::string name = axis.dimension >= 0 && geometry_.dimensions[axis.dimension].named
                                   ? geometry_.dimensions[axis.dimension].name
                                   : "";
      entry["shape"].push_back(name.empty() ? Json(size) : Json(name));
      if (!name.empty()) c["dims"][name] = size;
      if (constraints.contains(name)) c["constraints"][name] = constraints[name];
    }
    if (slot.dtype != case_.signature.dtype || slot.origin == "mask")
      entry["dtype"] = dtype_name(slot.dtype);
    const Source source =
        case_.sources.contains(slot.name) ? case_.sources.at(slot.name) : Source{};
    if (source.layout != Layout::kDense)
      entry["layout"] = layout_names().at(static_cast<size_t>(source.layout));
    const std::string choice = chosen(Kind::kValues, t);
    const std::optional<Fill> fill = choice.empty() ? source.fill : plain_fill(choice);
    if (fill && fill->kind == Fill::Kind::kConstant && !std::isfinite(fill->first)) {
      values[slot.name] = draw(*fill, slot.shape, 0, "");
    } else if (fill) {
      entry["fill"] = fill_json(*fill);
    } else if (!choice.empty()) {
      values[slot.name] = special_values(choice, *program, slot, variant.seed, variant.window);
    } else if (source.given && source.given.shape() == slot.shape) {
      values[slot.name] = source.given;
    }
    if (!tensors[t].wants_gradient) c["no_grad"].push_back(slot.name);
    entry_of(c, slot.name) = entry;
  }
  try {
    // Values that suited the written sizes, such as lengths, may not suit these.
    for (const auto& [name, given] : values) {
      if (program->op().validate) program->op().validate(name, given, program->arguments());
    }
    Trial trial{parse_spec(spec.dump(), case_.file, {.references = case_.references}).front(),
                values};
    trial.spec.id = case_.id;
    trial.spec.seed = variant.seed;
    trial.spec.device = case_.device;
    for (const auto& [name, given] : values) trial.spec.sources[name].given = given;
    return trial;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::string Space::spec_text(const Trial& trial, const ImplementationName& implementation) const {
  Json spec = Json::parse(standalone_spec(trial.spec, implementation));
  for (const auto& [name, values] : trial.values) {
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

std::string Space::describe(const Variant& variant) const {
  std::vector<std::string> parts;
  if (const std::optional<Program> found = program(variant)) {
    for (const Slot& slot : found->level(0).inputs) {
      if (slot.present()) parts.push_back(cat(slot.name, " ", shape_text(slot.shape)));
    }
  }
  for (size_t i = 0; i < factors_.size(); ++i) {
    const Kind kind = factors_[i].kind;
    if (variant.choices[i] > 0 && kind >= Kind::kAttribute)
      parts.push_back(cat(factors_[i].name, kind == Kind::kAttribute ? " = " : ": ",
                          factors_[i].choices[variant.choices[i]]));
  }
  return join(parts, "; ");
}

}  // namespace opcheck
