// What the parts of the spec writer share.
#pragma once

#include <nlohmann/json.hpp>

#include "specs/case.h"

namespace opcheck {

using Json = nlohmann::ordered_json;

std::string dumped(const Json& json);
Json attribute_json(const Attribute& value);
// In row-major order.
Json values_json(const Values& values);

}  // namespace opcheck
