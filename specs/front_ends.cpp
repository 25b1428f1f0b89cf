#include "specs/front_ends.h"

#include "ops/support/text.h"
#include "specs/reading.h"
#include "specs/writing.h"

namespace opcheck {
namespace {

// A tensor that is a bare shape can be given more; new values take the place of its own.
void change_tensor(Json& tensor, const Json& change) {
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

void change_case(Json& c, const Json& defaults, const Json& keys) {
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

// Without blank lines, and without the indentation that a raw string gives them all.
std::vector<std::string> statements_of(const Json& texts) {
  std::vector<std::string> statements;
  for (const Json& text : texts) {  // One that is no list counts as its own item.
    if (!text.is_string()) throw Error(cat("define: expected a string, but found ", text, "."));
    std::istringstream lines(text.get<std::string>());
    const size_t first = statements.size();
    size_t indent = std::string::npos;
    for (std::string line; std::getline(lines, line);) {
      if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
      indent = std::min(indent, statements.emplace_back(line).find_first_not_of(" \t"));
    }
    if (text.get<std::string>().find('\n') == std::string::npos) continue;
    for (size_t i = first; i < statements.size(); ++i) statements[i].erase(0, indent);
  }
  if (statements.empty()) throw Error("define: there is no statement.");
  return statements;
}

std::vector<std::string> words_of(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return std::isalnum(c) == 0 && c != '_'; }, ' ');
  return split(text);
}

// What stands before the = of an assignment; nothing if it is a bare expression.
std::vector<std::string> assigned_by(const std::string& statement) {
  const size_t end = statement.find_first_of("=([<>!");
  const bool assigns =
      end != std::string::npos && statement[end] == '=' && statement[end + 1] != '=';
  return assigns ? words_of(statement.substr(0, end)) : std::vector<std::string>();
}

// Moves the keys of an op out of the case.
Json take_definition(Json& c) {
  const auto members = [&c](const char* key) {
    return c.contains(key) && c[key].is_object() ? c[key] : Json::object();
  };
  std::vector<std::string> statements = statements_of(c["define"]);
  if (statements.size() == 1 && assigned_by(statements[0]).empty())
    statements[0].insert(0, "out = ");
  c["define"] = statements;
  Json op{{"inputs", Json::array()}, {"outputs", assigned_by(statements.back())}};
  const Json inputs = members("inputs");
  for (const auto& [name, tensor] : inputs.items()) {
    const bool is_list = tensor.is_array() && !tensor.empty() && tensor[0].is_structured();
    op["inputs"].push_back(is_list ? name + "..." : name);
  }
  op["attrs"] = members("attrs");
  const Json sweeps = members("sweep");
  const std::vector<std::string> words = words_of(join(statements));
  for (const auto& [name, values] : sweeps.items()) {
    if (name != "dtype" && contains(words, name) && values.is_array() && !values.empty())
      op["attrs"].emplace(name, Json(values[0]));
  }
  for (const char* key : {"define", "outputs", "aux", "in_place"}) {
    if (c.contains(key)) op[key] = c[key];
    c.erase(key);
  }
  return op;
}

}  // namespace

std::string with_inferred_op(const std::string& text) {
  Json spec = Json::parse(text);
  Json& c = spec["cases"][0];
  if (!c.contains("define") || !c["op"].is_string()) return text;
  const std::string name = c["op"];
  Json op = take_definition(c);
  spec["ops"][name] = std::move(op);
  return spec.dump();
}

std::string changed_spec(std::string text, const std::string& name, const std::string& changes) {
  const Document document(std::move(text), name);
  const Item& root = document.root();
  for (const Item* each : root.at("cases").array()) each->members();
  if (const Item* defaults = root.find("defaults")) defaults->members();
  const Json wanted = Json::parse(changes);
  Json spec = Json::parse(json_text(root));
  Json defaults = wanted["defaults"];
  defaults.update(spec.value("defaults", Json::object()));
  change_case(defaults, {}, Json::object());
  for (Json& c : spec["cases"]) change_case(c, defaults, wanted["keys"]);
  spec["defaults"] = defaults;
  return spec.dump();
}

}  // namespace opcheck
