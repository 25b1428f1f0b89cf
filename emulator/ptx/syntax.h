// A PTX module as it is written. Its names are views of the text, which must outlive it.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

namespace opcheck::emulator {

enum class Space : uint8_t { kGeneric, kGlobal, kShared, kLocal, kConst, kParam, kRegister };

namespace ptx {

struct Operand {
  enum class Kind : uint8_t {
    kName,  // `bits` is an offset that is added to it
    kInteger,
    kSingle,   // the bits of a float
    kDouble,   // the bits of a double
    kAddress,  // [a]
    kVector,   // {a, b}
    kList,     // (a, b)
    kPair,     // a|b
  };
  Kind kind = Kind::kInteger;
  bool is_negated = false;  // !a
  std::string_view name;
  uint64_t bits = 0;
  std::vector<Operand> parts;
};

struct Variable {
  std::string_view name;
  Space space = Space::kRegister;
  std::string_view type;
  uint64_t element_bytes = 0;
  uint64_t bytes = 0;  // 0 for an array without a size
  uint64_t alignment = 1;
  uint64_t count = 0;  // of the registers that `name<count>` declares
  bool is_extern = false;
  bool is_managed = false;
  std::vector<Operand> initial;  // by element
};

struct Position {
  uint64_t file = 0;
  uint64_t line = 0;  // 0 if the compiler made the code up, or merged several lines
  uint64_t column = 0;
  auto operator<=>(const Position&) const = default;
};

struct Location {
  Position own;
  Position outermost;  // differs from `own` in code that was inlined
};

struct Statement {
  std::string_view text;
  std::string_view opcode;
  std::vector<std::string_view> modifiers;  // without their dots
  std::optional<Operand> guard;
  std::optional<std::vector<Operand>> operands;  // none if they could not be read
  size_t scope = 0;
  Location location;
};

struct Scope {
  size_t parent = 0;  // the first scope is its own
  std::map<std::string_view, Variable> variables;
  std::map<std::string_view, size_t> labels;  // each gives the number of a statement
  std::map<std::string_view, std::vector<std::string_view>> branch_tables;
};

struct Function {
  std::string_view name;
  bool is_kernel = false;
  Location location;  // the first that its body states
  std::vector<Variable> results;
  std::vector<Variable> parameters;
  std::optional<std::array<uint64_t, 3>> most_threads;
  std::optional<std::array<uint64_t, 3>> required_threads;
  std::string_view unknown_directive;
  std::vector<Scope> scopes;  // none if it is only declared
  std::vector<Statement> statements;
};

struct Module {
  int target = 0;  // 80 for sm_80
  std::map<uint64_t, std::string_view> files;
  std::map<std::string_view, Variable> variables;
  std::vector<Function> functions;
  std::map<std::string_view, size_t> function_numbers;
};

}  // namespace ptx
}  // namespace opcheck::emulator
