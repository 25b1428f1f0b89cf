// What the Python and C++ front ends leave to the spec reader.
#pragma once

#include <string>

namespace opcheck {

// A case of theirs may have "define", and with it "outputs", "aux" and "in_place". This moves those
// into an op of the case's op name, and infers the op's inputs, attributes and outputs. Throws
// Error.
std::string with_inferred_op(const std::string& text);

// A C++ test may start from a spec file, and change some keys of its cases. `changes` is {"keys":
// {...}, "defaults": {...}}. The keys replace those of each case, or are merged with them name by
// name; the defaults come below the spec's own. No "impl" is left. `name` opens a message about the
// spec's syntax.
std::string changed_spec(std::string text, const std::string& name, const std::string& changes);

}  // namespace opcheck
