// The text form of definitions: assignments in NumPy's notation, with Python's precedence.
#pragma once

#include <string>
#include <vector>

#include "ops/support/error.h"

namespace opcheck {

// A mistake at one byte of one statement of an op's definition.
class DefinitionError : public Error {
 public:
  DefinitionError(size_t offset, const std::string& message) : Error(message), offset(offset) {}
  std::string op;  // empty until the error leaves the statement
  size_t statement = 0;
  size_t offset;
};

struct Syntax {
  enum class Kind : uint8_t {
    kNumber,
    kString,
    kName,
    kList,         // (a, b) or [a, b]
    kOperator,     // `text` applied to one or two children
    kConditional,  // children[0] if children[1] else children[2]
    kCall,         // the function `text`
    kKeyword,      // text=child, in a call
    kMember,       // child.text
    kIndex,        // children[0][the rest]
    kRange,        // start:stop:step, each possibly the name None
  };
  Kind kind = Kind::kName;
  size_t offset = 0;
  std::string text;
  double number = 0;
  std::vector<Syntax> children;
  int depth = 1;
};

struct Statement {
  std::vector<std::string> targets;
  Syntax value;
  bool is_loop = false;  // for target in value: over the statements after it that are indented more
  bool adds = false;     // target += value
  size_t indent = 0;
};

// `x.f(a)` is read as `f(x, a)`, and `np.f(a)` as `f(a)`. Throws DefinitionError.
Statement parse_statement(const std::string& text);

bool is_identifier(const std::string& text);

}  // namespace opcheck
