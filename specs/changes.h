// A spec file as the starting point of a C++ test, which changes some keys of its cases.
#pragma once

#include <string>

namespace opcheck {

// `changes` is {"keys": {...}, "defaults": {...}}. The keys replace those of each case, or are
// merged with them name by name; the defaults come below the spec's own. No "impl" is left.
// `name` opens a message about the spec's syntax.
std::string changed_spec(std::string text, const std::string& name, const std::string& changes);

}  // namespace opcheck
