// Writes a case back as JSON.
#include "ops/support/text.h"
#include "specs/reading.h"
#include "specs/references.h"
#include "specs/spec.h"
#include "specs/writing.h"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

Json number_json(double value) {
  const bool whole = value == std::trunc(value) && std::abs(value) < 0x1p53;
  return whole && (value != 0 || !std::signbit(value)) ? Json(static_cast<int64_t>(value))
                                                       : Json(value);
}

// With a `folder`, each "file" becomes an absolute path.
Json to_json(const Item& item, const fs::path* folder = nullptr) {
  if (item.kind == Item::Kind::kLongValues) return Json::parse(item.text, nullptr, false);
  // A double would lose the low digits of a large seed.
  if (item.is_number()) return item.text.empty() ? number_json(item.value) : Json::parse(item.text);
  if (item.kind == Item::Kind::kBool) return item.flag();
  if (item.is_null()) return nullptr;
  if (item.is_string()) {
    return folder != nullptr && item.key == "file" ? path_text(*folder / path_from_text(item.text))
                                                   : item.text;
  }
  Json result = item.is_array() ? Json::array() : Json::object();
  for (const Item* child : item.children) {
    (item.is_array() ? result.emplace_back() : result[child->key]) = to_json(*child, folder);
  }
  return result;
}

// The compiler runs in the spec's folder; elsewhere, the paths in its flags must be absolute.
Json flags_json(const std::vector<std::string>& flags, const fs::path& folder) {
  Json result = Json::array();
  for (const std::string& flag : flags) {
    const size_t option = flag.starts_with("-I") || flag.starts_with("-L") ? 2 : 0;
    const std::string path = flag.substr(option);
    std::error_code ignored;
    const bool is_path = !path.empty() && fs::exists(folder / path, ignored);
    result.push_back(path_text(is_path ? flag.substr(0, option) + (folder / path).string() : flag));
  }
  return result;
}

// A large tensor of ordinary floats is written as a fill that is like it.
Json example_json(const InputSignature& input, bool is_needed) {
  const Values& values = input.example;
  const DType dtype = input.dtype;
  constexpr int64_t kMostWritten = 1024;
  Json entry{{"shape", owners_shape(values.shape(), input.is_complex)},
             {"dtype", dtype_name(dtype, input.is_complex)}};
  const auto is_special = [](double x) { return !(std::abs(x) < kF16.largest); };
  if (is_needed || !is_float(dtype) || values.size() <= kMostWritten ||
      count_if(is_special, values) > 0) {
    entry["values"] = values_json(stored_as(values, dtype));
    return entry;
  }
  const Axes all = all_axes(values.shape());
  const double most = max_over(values, all)[0];
  const double least = -max_over(map(std::negate(), values), all)[0];
  const double size = std::sqrt(sum_over(map(std::multiplies(), values, values), all)[0] /
                                static_cast<double>(values.size()));
  entry["fill"] =
      least < 0 && most > 0 ? Json{{"normal", {0, size}}} : Json{{"uniform", {least, most}}};
  return entry;
}

// Puts a reference's text in its place, with what the reference settled about the case.
void write_traced(const Signature& signature, Json& spec) {
  if (!signature.op->origin) return;
  spec["ops"] = {{signature.op->name, Json::parse(signature.op->text)}};
  Json& only = spec["cases"][0];
  for (const auto& [name, example] : reference_of(*signature.op)->examples()) {
    if (example.differentiable) continue;
    if (only.contains("no_grad") && only["no_grad"].is_string())
      only["no_grad"] = Json::array({only["no_grad"]});
    only["no_grad"].push_back(name);
  }
  for (const auto& [name, dtype] : signature.dtypes) only["out_dtype"][name] = dtype_name(dtype);
}

Json with_settings(const Case& c, const std::vector<ImplementationName>& implementations) {
  Json spec = Json::parse(c.json);
  Json& only = spec["cases"][0];
  Json names;
  for (const ImplementationName& each : implementations) {
    if (each.name != "caller") names.push_back(each.absolute_text());
  }
  if (!names.is_null()) only["impl"] = names.size() == 1 ? names[0] : names;
  only["seed"] = c.seed;
  if (c.device) only["device"] = device_names().at(static_cast<size_t>(*c.device));
  return spec;
}

}  // namespace

Json attribute_json(const Attribute& value) {
  if (const auto* word = std::get_if<std::string>(&value)) return *word;
  if (const auto* flag = std::get_if<bool>(&value)) return *flag;
  return Json::parse(attribute_text(value));
}

std::string dumped(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json values_json(const Values& values) {
  Json list = Json::array();
  for_each([&](double x) { list.push_back(is_finite(x) ? number_json(x) : Json(number_text(x))); },
           values);
  return values.shape().empty() ? list[0] : list;
}

std::string json_text(const Item& item) { return dumped(to_json(item)); }
std::string attribute_json_text(const Attribute& value) { return dumped(attribute_json(value)); }

std::string standalone_spec(const Case& c, const ImplementationName& implementation) {
  return dumped(with_settings(c, {implementation}));
}

std::string traced_spec(const Case& c, const std::vector<ImplementationName>& implementations) {
  Json spec = with_settings(c, implementations);
  if (!c.signature.op->origin) return dumped(spec);
  write_traced(c.signature, spec);
  const bool assumes_data = c.signature.op->assumes_data();
  Json& inputs = spec["cases"][0]["inputs"];
  std::map<std::string, size_t> counts;
  for (const InputSignature& input : c.signature.inputs) {
    const bool is_list =
        c.signature.op->find_input(input.input)->kind == InputDeclaration::Kind::kList;
    Json& entry = is_list ? inputs[input.input][counts[input.input]++] : inputs[input.input];
    if (!input.example || !(entry.is_null() || assumes_data)) continue;
    entry = example_json(input, assumes_data);
    const auto source = c.sources.find(input.input);
    if (source == c.sources.end()) continue;
    if (const std::optional<Strided>& own = source->second.strided;
        own && own->shape == input.shape)
      entry.update({{"strides", owners_strides(own->strides, input.is_complex)},
                    {"storage_offset", own->offset / (input.is_complex ? 2 : 1)}});
  }
  if (assumes_data) {
    for (const char* key : {"dims", "constraints"}) spec["cases"][0].erase(key);
  }
  return dumped(spec);
}

std::string signature_spec(const Case& c, const Signature& signature) {
  Json spec = Json::parse(c.json);
  const Json& written = spec["cases"][0];
  Json only{{"inputs", Json::object()}, {"attrs", Json::object()}};
  for (const char* key : {"op", "dtype", "out_dtype", "no_grad", "mode", "precision", "same_bits",
                          "forward_mode", "fixed"}) {
    if (written.contains(key)) only[key] = written[key];
  }
  for (const InputSignature& input : signature.inputs) {
    Json& place = only["inputs"][input.input];
    const bool is_list =
        signature.op->find_input(input.input)->kind == InputDeclaration::Kind::kList;
    Json& entry = is_list ? place.emplace_back() : place;
    entry["shape"] = owners_shape(input.shape, input.is_complex);
    entry["dtype"] = dtype_name(input.dtype, input.is_complex);
  }
  for (const auto& [name, value] : signature.attributes) {
    if (!signature.op->find_attribute(name)->is_unused_extension(value))
      only["attrs"][name] = attribute_json(value);
  }
  spec["cases"][0] = std::move(only);
  write_traced(signature, spec);
  return dumped(spec);
}

std::string resolved_json(const Draft& draft, const OpDefinitions& definitions, const Case& c) {
  const fs::path& folder = draft.files->folder;
  Json only;
  only["name"] = c.name;
  only["op"] = draft.op->name;
  only["dtype"] = dtype_name(c.signature.dtype, c.signature.is_complex);
  for (const auto& [name, size] : c.dimensions) {
    only["dims"][name] = size;
    if (draft.constraints.contains(name)) {
      only["constraints"][name] = to_json(*draft.constraints.at(name));
    }
  }
  for (const auto& [name, constraint] : c.contract.constraints)
    only["constraints"][name] = to_json(*draft.constraints.at(name));
  for (const auto& [name, value] : c.signature.attributes) {
    only["attrs"][name] = attribute_json(value);
  }
  for (const std::string& key : case_keys()) {
    if (draft[key] == nullptr || only.contains(key) || key == "impl" || key == "seed") continue;
    only[key] = key == "flags" ? flags_json(c.flags, folder) : to_json(*draft[key], &folder);
  }
  if (c.order) only["order"] = *c.order;
  Json spec;
  spec["version"] = 1;
  // An op in text may call earlier ones, unless it is typed.
  const bool calls_others = !draft.op->origin && !draft.op->has_step_dtypes;
  for (size_t i = 0; contains(definitions.ops, draft.op); ++i) {
    const OpPointer& op = definitions.ops[i];
    const Item& item = *definitions.item->children[i];
    if (op == draft.op || (calls_others && !op->origin && item.key == op->name))
      spec["ops"][op->name] = to_json(item);
    if (op != draft.op) continue;
    if (const Reference* reference = reference_of(*op);
        reference != nullptr && !reference->function().file.empty())
      spec["ops"][op->name]["reference"] = reference->function().absolute_text();
    break;
  }
  spec["cases"].push_back(std::move(only));
  return dumped(spec);
}

}  // namespace opcheck
