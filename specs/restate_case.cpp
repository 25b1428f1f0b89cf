// Writes the parts of a case that a hunt has changed.
#include "ops/support/text.h"
#include "specs/references.h"
#include "specs/spec.h"
#include "specs/writing.h"

namespace opcheck {
namespace {

Json source_json(const Source& source) {
  constexpr std::array kFills{"normal", "uniform", "integers", "constant", "xavier"};
  Json entry = Json::object();
  if (source.layout != Layout::kDense)
    entry["layout"] = layout_names().at(static_cast<size_t>(source.layout));
  if (!source.from.empty()) entry["from"] = source.from;
  if (!source.fill) return entry;
  const auto [kind, first, second] = *source.fill;
  const bool has_one = kind == Fill::Kind::kConstant || kind == Fill::Kind::kXavier;
  entry["fill"][kFills.at(static_cast<size_t>(kind))] =
      has_one ? values_json(Values::constant({}, first)) : Json::array({first, second});
  return entry;
}

// Whether the reference brings this input as it is, so that a spec need not state it.
bool is_unchanged_example(const Op& op, const Source& source) {
  const auto is_it = [&](const auto& each) { return each.second.source.given.is(source.given); };
  return op.origin && source.layout == Layout::kDense &&
         std::ranges::any_of(reference_of(op)->examples(), is_it);
}

// Where a slot's entry stands among a case's inputs.
Json& entry_of(Json& only, const std::string& slot) {
  const size_t bracket = slot.find('[');
  Json& entry = only["inputs"][slot.substr(0, bracket)];
  return bracket == std::string::npos ? entry : entry[std::stoul(slot.substr(bracket + 1))];
}

void write_tensors(const Case& c, Json& only) {
  const Op& op = *c.signature.op;
  std::map<std::string, Source> cotangents = c.sources;
  std::map<std::string, int> counts;
  for (const InputSignature& input : c.signature.inputs) {
    const bool is_list = op.find_input(input.input)->kind == InputDeclaration::Kind::kList;
    const std::string slot =
        is_list ? cat(input.input, "[", counts[input.input]++, "]") : input.input;
    const Source source = cotangents.extract(slot).mapped();
    if (!input.wants_gradient) only["no_grad"].push_back(slot);
    if (is_unchanged_example(op, source)) continue;
    Json& entry = entry_of(only, slot) = {{"shape", owners_shape(input.shape, input.is_complex)}};
    for (size_t i = 0; i < source.dimensions.size(); ++i) {
      if (!source.dimensions[i].empty()) entry["shape"][i] = source.dimensions[i];
    }
    if (input.dtype != c.signature.dtype || input.is_complex != c.signature.is_complex ||
        input.input == "mask" || op.settle)
      entry["dtype"] = dtype_name(input.dtype, input.is_complex);
    entry.update(source_json(source));
  }
  for (const auto& [name, source] : cotangents) only["cotangents"][name] = source_json(source);
}

bool has_text(const Json& json, const std::string& text) {
  return json.is_structured()
             ? std::ranges::any_of(json, [&](const Json& each) { return has_text(each, text); })
             : json == text;
}

// A name that nothing uses any more would be an error.
void write_dimensions(const Case& c, Json& only) {
  for (const auto& [name, size] : c.dimensions) {
    const auto is_used_in = [&, &name = name](const char* key) {
      return only.contains(key) && has_text(only[key], name);
    };
    if (is_used_in("inputs") || is_used_in("saved") || is_used_in("constraints")) {
      only["dims"][name] = size;
    } else if (only.contains("constraints")) {
      only["constraints"].erase(name);
    }
  }
}

}  // namespace

Case restated(const Case& edited) {
  Json spec = Json::parse(edited.json);
  Json& only = spec["cases"][0];
  for (const char* key : {"inputs", "dims", "no_grad", "cotangents"}) only.erase(key);
  if (edited.expect.empty()) only.erase("expect");
  if (!edited.known_failure) only.erase("known_failure");
  if (!edited.finite_difference.stated) only.erase("finite_difference");
  if (edited.order) only["order"] = *edited.order;
  if (edited.forward_mode) only["forward_mode"] = true;
  for (const auto& [key, flag] : kFurtherChecks) {
    if (const std::optional<bool>& is_on = edited.*flag) only[key] = *is_on;
  }
  if (!edited.exhaustive) only.erase("exhaustive");
  for (const auto& [name, value] : edited.signature.attributes)
    only["attrs"][name] = attribute_json(value);
  write_tensors(edited, only);
  write_dimensions(edited, only);
  Case c = parse_spec(dumped(spec), edited.file,
                      {.references = edited.references, .sources = edited.sources})
               .front();
  std::tie(c.id, c.seed, c.device) = std::tie(edited.id, edited.seed, edited.device);
  return c;
}

std::string spec_with_values(const Case& c, const ImplementationName& implementation) {
  Json spec = Json::parse(implementation.name == "caller" ? traced_spec(c, {implementation})
                                                          : standalone_spec(c, implementation));
  for (const auto& [slot, source] : c.sources) {
    if (source.given && !is_unchanged_example(*c.signature.op, source))
      entry_of(spec["cases"][0], slot)["values"] = values_json(source.given);
  }
  std::vector<std::string> lines;
  for (const auto& [key, value] : spec["cases"][0].items())
    lines.push_back(cat("    \"", key, "\": ", dumped(value)));
  return cat("{\n  \"version\": 1,\n",
             spec.contains("ops") ? cat("  \"ops\": ", dumped(spec["ops"]), ",\n") : "",
             "  \"cases\": [{\n", join(lines, ",\n"), "\n  }]\n}\n");
}

std::string only_case_in(const std::string& spec) { return dumped(Json::parse(spec)["cases"][0]); }

}  // namespace opcheck
