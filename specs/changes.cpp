#include "specs/changes.h"

#include <nlohmann/json.hpp>

#include "ops/support/text.h"
#include "specs/reading.h"

namespace opcheck {
namespace {

using Tree = nlohmann::ordered_json;

// A tensor that is a bare shape can be given more; new values take the place of its own.
void change_tensor(Tree& tensor, const Tree& change) {
  if (!change.is_object() || tensor.is_null()) {
    tensor = change;
    return;
  }
  if (!tensor.is_object()) tensor = {{"shape", tensor}};
  const std::array origins{"fill", "values", "file", "from"};
  if (std::ranges::any_of(origins, [&](const char* key) { return change.contains(key); })) {
    for (const char* key : origins) tensor.erase(key);
  }
  tensor.update(change);
}

void change_case(Tree& c, const Tree& defaults, const Tree& keys) {
  const auto settle = [&c](const std::string& name) {
    if (c.contains("sweep") && c["sweep"].is_object()) c["sweep"].erase(name);
  };
  c.erase("impl");
  settle("impl");
  for (const auto& [key, value] : keys.items()) {
    settle(key);
    if (key != "dims" && key != "attrs") continue;
    for (const auto& member : value.items()) settle(member.key());
  }
  for (const auto& [key, value] : keys.items()) {
    const bool holds_tensors = contains(std::array{"inputs", "cotangents", "expect", "saved"}, key);
    // The spec reader merges these with the defaults itself.
    const bool is_merged = contains(std::array{"dims", "attrs", "constraints", "sweep"}, key);
    if (!c.contains(key) && defaults.contains(key) && !is_merged) c[key] = defaults[key];
    if (!value.is_object() || !c[key].is_object()) {
      c[key] = value;
    } else if (!holds_tensors) {
      c[key].update(value);
    } else {
      for (const auto& [name, change] : value.items()) change_tensor(c[key][name], change);
    }
  }
}

}  // namespace

std::string changed_spec(std::string text, const std::string& name, const std::string& changes) {
  const Document document(std::move(text), name);
  const Item& root = document.root();
  for (const Item* each : root.at("cases").array()) each->members();
  if (const Item* defaults = root.find("defaults")) defaults->members();
  const Tree wanted = Tree::parse(changes);
  Tree spec = Tree::parse(json_text(root));
  Tree defaults = wanted["defaults"];
  defaults.update(spec.value("defaults", Tree::object()));
  change_case(defaults, {}, Tree::object());
  for (Tree& c : spec["cases"]) change_case(c, defaults, wanted["keys"]);
  spec["defaults"] = defaults;
  return spec.dump();
}

}  // namespace opcheck
