#include "cpp/job_spec.h"

#include <bit>
#include <nlohmann/json.hpp>
#include <span>

#include "ops/support/error.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array kKeysOfOps{"define", "outputs", "aux", "in_place"};

void apply_setting(const opcheck_setting& setting, Json& keys) {
  Json* place = &keys;
  std::vector<std::string> path;
  for (const char* step : {setting.key, setting.name, setting.part}) {
    if (step == nullptr) break;
    if (place->is_array() && step == setting.part) *place = {{"shape", *place}};
    if (!place->is_object()) *place = Json::object();
    place = &(*place)[path.emplace_back(step)];
  }
  Json value;
  try {
    value = Json::parse(setting.json, nullptr, true, true);
  } catch (const Json::exception& error) {
    const std::string said = error.what();
    throw Error(
        cat(join(path, "."), ": this is not JSON in UTF-8:", said.substr(said.find(']') + 1)));
  }
  if (setting.appends == 0) {
    *place = value;
    return;
  }
  if (!place->is_array()) *place = place->is_null() ? Json::array() : Json::array({*place});
  for (const Json& each : value.is_array() ? value : Json::array({value})) place->push_back(each);
}

// Files are named from the test's folder. A list of shapes makes a list of tensors.
void settle_tensor(Json& tensor) {
  if (tensor.is_array()) std::ranges::for_each(tensor, settle_tensor);
  if (!tensor.is_object()) return;
  if (const Json file = tensor.value("file", Json());
      file.is_string() && !file.get<std::string>().empty())
    tensor["file"] = std::filesystem::absolute(file.get<std::string>());
  const Json shapes = tensor.value("shape", Json());
  if (!shapes.is_array() || shapes.empty() || !shapes[0].is_array()) return;
  Json list = Json::array();
  for (const Json& shape : shapes) list.emplace_back(tensor)["shape"] = shape;
  tensor = list;
}

Json keys_of(const opcheck_job& job) {
  Json keys = Json::object();
  for (const opcheck_setting& each : std::span(job.settings, job.n_settings))
    apply_setting(each, keys);
  for (const char* key : {"impl", "flags"}) {
    if (keys.contains(key))
      throw Error(cat(key, ": a Check's kernel is its own functions, so it takes no such key."));
  }
  for (const char* key : {"inputs", "cotangents", "expect"}) {
    if (keys.contains(key) && keys[key].is_object())
      std::ranges::for_each(keys[key], settle_tensor);
  }
  return keys;
}

// A function that could never be reached must not go unchecked in silence.
Json defaults_of(const opcheck_job& job) {
  if (job.orders % 2 == 0) throw Error("this check has no kernel. Give it one with forward().");
  for (const bool is_jvp : {false, true}) {
    const uint32_t orders = is_jvp ? job.jvps | 1 : job.orders;
    if (const int lacking = std::countr_one(orders); lacking < highest_order(orders)) {
      throw Error(cat("this check has ", function_name(highest_order(orders), is_jvp), " but not ",
                      function_name(lacking, is_jvp),
                      ". Each order is checked on top of the one before it."));
    }
  }
  Json defaults = Json::object();
  if (job.jvps != 0) defaults["forward_mode"] = true;
  // A stated order is demanded of both modes.
  if (job.jvps == 0 || (job.jvps | 1) == job.orders) defaults["order"] = highest_order(job.orders);
  return defaults;
}

std::string text_of(const Json& json) try { return json.dump(); } catch (const Json::type_error&) {
  throw Error("a name or a path in this check is not UTF-8.");
}

}  // namespace

int highest_order(uint32_t orders) { return static_cast<int>(std::bit_width(orders)) - 1; }

std::string function_name(int order, bool is_jvp) {
  if (order == 0) return "forward";
  return cat(is_jvp ? "jvp" : "backward", order > 1 ? cat("(", order, ")") : "");
}

std::string spec_of(const opcheck_job& job) {
  const Json c = keys_of(job);
  for (const char* key : kKeysOfOps) {
    if (c.contains(key) && !c.contains("define"))
      throw Error(cat(key, ": this goes with define()."));
  }
  return text_of({{"version", 1}, {"defaults", defaults_of(job)}, {"cases", Json::array({c})}});
}

std::string changes_of(const opcheck_job& job) {
  const Json keys = keys_of(job);
  for (const char* key : kKeysOfOps) {
    if (keys.contains(key)) throw Error(cat(key, ": a spec's ops are defined in the spec."));
  }
  return text_of({{"keys", keys}, {"defaults", defaults_of(job)}});
}

}  // namespace opcheck
