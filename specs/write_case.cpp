// Writes a case back as JSON.
#include <nlohmann/json.hpp>

#include "ops/support/text.h"
#include "specs/reading.h"
#include "specs/spec.h"

namespace opcheck {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

Json number_json(double value) {
  const bool whole = value == std::trunc(value) && std::abs(value) < 0x1p53;
  return whole && (value != 0 || !std::signbit(value)) ? Json(static_cast<int64_t>(value))
                                                       : Json(value);
}

// With a `folder`, each "file" becomes an absolute path.
Json to_json(const Item& item, const fs::path* folder = nullptr) {
  if (item.is_number()) return number_json(item.value);
  if (item.kind == Item::Kind::kBool) return item.flag();
  if (item.is_null()) return nullptr;
  if (item.is_string()) {
    return folder != nullptr && item.key == "file" ? (*folder / item.text).string() : item.text;
  }
  Json result = item.is_array() ? Json::array() : Json::object();
  for (const Item* child : item.children) {
    (item.is_array() ? result.emplace_back() : result[child->key]) = to_json(*child, folder);
  }
  return result;
}

Json attribute_json(const Attribute& value) {
  if (const auto* word = std::get_if<std::string>(&value)) return *word;
  return Json::parse(attribute_text(value));
}

// The compiler runs in the spec's folder; elsewhere, the paths in its flags must be absolute.
Json flags_json(const std::vector<std::string>& flags, const fs::path& folder) {
  Json result = Json::array();
  for (const std::string& flag : flags) {
    const size_t option = flag.starts_with("-I") || flag.starts_with("-L") ? 2 : 0;
    const std::string path = flag.substr(option);
    std::error_code ignored;
    const bool is_path = !path.empty() && fs::exists(folder / path, ignored);
    result.push_back(is_path ? flag.substr(0, option) + (folder / path).string() : flag);
  }
  return result;
}

std::string dumped(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

std::string json_text(const Item& item) { return dumped(to_json(item)); }

std::string signature_spec(const Case& c, const Signature& signature) {
  Json spec = Json::parse(c.json);
  const Json& written = spec["cases"][0];
  Json only{{"inputs", Json::object()}, {"attrs", Json::object()}};
  for (const char* key :
       {"op", "dtype", "out_dtype", "no_grad", "mode", "precision", "same_bits"}) {
    if (written.contains(key)) only[key] = written[key];
  }
  for (const InputSignature& input : signature.inputs) {
    Json& place = only["inputs"][input.input];
    const bool is_list =
        signature.op->find_input(input.input)->kind == InputDeclaration::Kind::kList;
    Json& entry = is_list ? place.emplace_back() : place;
    entry["shape"] = input.shape;
    entry["dtype"] = dtype_name(input.dtype);
  }
  for (const auto& [name, value] : signature.attributes) {
    if (!signature.op->find_attribute(name)->is_unused_extension(value))
      only["attrs"][name] = attribute_json(value);
  }
  spec["cases"][0] = std::move(only);
  return dumped(spec);
}

std::string resolved_json(const Draft& draft, const OpDefinitions& definitions, const Case& c,
                          const std::set<std::string>& dimensions) {
  const fs::path folder = fs::absolute(draft.file).parent_path().lexically_normal();
  Json only{{"name", c.name}, {"op", draft.op->name}, {"dtype", dtype_name(c.signature.dtype)}};
  for (const std::string& name : dimensions) {
    only["dims"][name] = to_json(*draft.dimensions.at(name));
    if (draft.constraints.contains(name)) {
      only["constraints"][name] = to_json(*draft.constraints.at(name));
    }
  }
  for (const auto& [name, value] : c.signature.attributes) {
    only["attrs"][name] = attribute_json(value);
  }
  for (const std::string& key : case_keys()) {
    if (draft[key] == nullptr || only.contains(key) || key == "impl" || key == "seed") continue;
    only[key] = key == "flags" ? flags_json(c.flags, folder) : to_json(*draft[key], &folder);
  }
  Json spec{{"version", 1}};
  if (contains(definitions.ops, draft.op)) {
    for (const Item* op : definitions.item->members()) {
      spec["ops"][op->key] = to_json(*op);
      if (op->key == draft.op->name) break;
    }
  }
  spec["cases"].push_back(std::move(only));
  return dumped(spec);
}

}  // namespace opcheck
