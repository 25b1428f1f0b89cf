#include "emulator/ptx/reader.h"

#include <bit>
#include <charconv>

#include "emulator/ptx/tokens.h"
#include "emulator/report.h"
#include "ops/support/text.h"

namespace opcheck::emulator::ptx {
namespace {

constexpr int kDeepestNesting = 64;
constexpr uint64_t kLargestVariable = uint64_t{1} << 36;

// The number that follows the first letters, as in b32 and sm_90a.
int number_in(std::string_view word) {
  word.remove_prefix(std::min(word.find_first_of("0123456789"), word.size()));
  int number = 0;
  std::from_chars(word.data(), word.data() + word.size(), number);
  return number;
}

std::optional<Space> space_named(std::string_view directive) {
  static const std::map<std::string_view, Space> spaces{
      {".global", Space::kGlobal}, {".shared", Space::kShared}, {".local", Space::kLocal},
      {".const", Space::kConst},   {".param", Space::kParam},   {".reg", Space::kRegister}};
  const auto found = spaces.find(directive);
  return found == spaces.end() ? std::nullopt : std::optional(found->second);
}

class Reader {
 public:
  explicit Reader(std::string_view text) : tokens_(text) {}

  Module read() {
    while (!tokens_.is_at(Token::Kind::kEnd)) read_directive();
    return std::move(module_);
  }

 private:
  void read_directive() {
    if (tokens_.take(".version")) {
      tokens_.number();
    } else if (tokens_.take(".target")) {
      module_.target = number_in(tokens_.name());
      while (tokens_.take(",")) tokens_.name();
    } else if (tokens_.take(".address_size")) {
      tokens_.expect("64");
    } else if (tokens_.take(".file")) {
      const uint64_t number = tokens_.integer();
      const std::string_view quoted = tokens_.next().text;
      module_.files[number] = quoted.substr(quoted.empty() ? 0 : 1, quoted.size() - 2);
      while (tokens_.take(",")) tokens_.integer();
    } else if (tokens_.take(".section")) {
      tokens_.skip_past("}");
    } else if (tokens_.take(".pragma")) {
      tokens_.skip_past(";");
    } else {
      read_definition();
    }
  }

  void read_definition() {
    const bool is_extern = tokens_.take(".extern");
    while (tokens_.take(".visible") || tokens_.take(".weak") || tokens_.take(".common")) continue;
    if (const bool is_kernel = tokens_.take(".entry"); is_kernel || tokens_.take(".func")) {
      Function function = read_function(is_kernel);
      const auto [place, is_new] =
          module_.function_numbers.try_emplace(function.name, module_.functions.size());
      if (is_new) module_.functions.emplace_back();
      if (is_new || !function.scopes.empty())
        module_.functions[place->second] = std::move(function);
    } else {
      read_variables(module_.variables, is_extern);
    }
  }

  // All that stands before the name.
  Variable read_qualifiers() {
    Variable variable;
    const std::optional<Space> space = space_named(tokens_.peek().text);
    if (!space) tokens_.refuse("a declaration");
    tokens_.next();
    variable.space = *space;
    bool is_pointer = false;  // then the rest describes what it points to
    while (tokens_.is_at(Token::Kind::kDirective)) {
      const std::string_view word = tokens_.next().text.substr(1);
      if (word == "align") {
        const uint64_t alignment = tokens_.integer();
        if (!std::has_single_bit(alignment) || alignment > 4096) tokens_.refuse("an alignment");
        if (!is_pointer) variable.alignment = alignment;
      } else if (word == "attribute") {
        tokens_.expect("(");
        tokens_.expect(".managed");
        tokens_.expect(")");
        variable.is_managed = true;
      } else if (word == "ptr" || is_pointer) {
        is_pointer = true;
      } else {
        const int bits = word == "pred" ? 8 : number_in(word) * (word.ends_with("16x2") ? 2LL : 1);
        if (!variable.type.empty() || !contains(std::array{8, 16, 32, 64, 128}, bits))
          tokens_.refuse("a scalar type");
        variable.type = word;
        variable.element_bytes = bits / 8;
      }
    }
    if (variable.type.empty()) tokens_.refuse("a type");
    variable.alignment = std::max(variable.alignment, variable.element_bytes);
    return variable;
  }

  Variable read_declarator(Variable variable) {
    variable.name = tokens_.name();
    variable.bytes = variable.element_bytes;
    if (tokens_.take("<")) {
      variable.count = tokens_.integer();
      tokens_.expect(">");
    }
    while (tokens_.take("[")) {
      const uint64_t size = tokens_.peek().text == "]" ? 0 : tokens_.integer();
      if (size > 0 && variable.bytes > kLargestVariable / size) tokens_.refuse("a smaller array");
      variable.bytes *= size;
      tokens_.expect("]");
    }
    if (tokens_.take("=")) {
      add_elements(read_operand(0), variable.initial);
      variable.bytes = std::max(variable.bytes, variable.initial.size() * variable.element_bytes);
    }
    return variable;
  }

  static void add_elements(Operand value, std::vector<Operand>& elements) {
    if (value.kind != Operand::Kind::kVector) return elements.push_back(std::move(value));
    for (Operand& part : value.parts) add_elements(std::move(part), elements);
  }

  void read_variables(std::map<std::string_view, Variable>& variables, bool is_extern) {
    Variable qualifiers = read_qualifiers();
    qualifiers.is_extern = is_extern;
    do {
      Variable variable = read_declarator(qualifiers);
      const std::string_view name = variable.name;
      variables[name] = std::move(variable);
    } while (tokens_.take(","));
    tokens_.expect(";");
  }

  std::vector<Variable> read_parameters() {
    std::vector<Variable> parameters;
    if (!tokens_.take("(") || tokens_.take(")")) return parameters;
    do {
      parameters.push_back(read_declarator(read_qualifiers()));
    } while (tokens_.take(","));
    tokens_.expect(")");
    return parameters;
  }

  Function read_function(bool is_kernel) {
    Function function{.is_kernel = is_kernel};
    if (!is_kernel) function.results = read_parameters();
    function.name = tokens_.name();
    function.parameters = read_parameters();
    while (tokens_.is_at(Token::Kind::kDirective)) read_attribute(function);
    if (!tokens_.take(";")) read_body(function);
    return function;
  }

  void read_attribute(Function& function) {
    const std::string_view word = tokens_.next().text;
    if (word == ".pragma") return tokens_.skip_past(";");
    std::array<uint64_t, 3> sizes{1, 1, 1};
    for (size_t i = 0; i < sizes.size() && tokens_.is_at(Token::Kind::kNumber); ++i) {
      sizes.at(i) = tokens_.integer();
      tokens_.take(",");
    }
    constexpr std::array kHints{".minnctapersm", ".maxnctapersm", ".maxnreg", ".noreturn"};
    if (word == ".maxntid") {
      function.most_threads = sizes;
    } else if (word == ".reqntid") {
      function.required_threads = sizes;
    } else if (!contains(kHints, word)) {
      function.unknown_directive = word;
    }
  }

  void read_body(Function& function) {
    tokens_.expect("{");
    function.scopes.emplace_back();
    location_ = {};
    std::vector<size_t> open{0};
    while (!open.empty()) {
      if (tokens_.take("{")) {
        if (open.size() > kDeepestNesting) tokens_.refuse("less nesting");
        function.scopes.push_back({.parent = open.back()});
        open.push_back(function.scopes.size() - 1);
      } else if (tokens_.take("}")) {
        open.pop_back();
      } else if (tokens_.take(".loc")) {
        read_location();
        if (function.location.own.file == 0) function.location = location_;
      } else if (tokens_.take(".pragma")) {
        tokens_.skip_past(";");
      } else if (tokens_.is_at(Token::Kind::kDirective)) {
        read_variables(function.scopes[open.back()].variables, tokens_.take(".extern"));
      } else if (!tokens_.take(";")) {
        read_statement(function, open.back());
      }
    }
  }

  Position read_position() {
    Position position;
    for (uint64_t* each : {&position.file, &position.line, &position.column})
      *each = tokens_.integer();
    return position;
  }

  // An `inlined_at` names an earlier .loc, which may itself have been inlined.
  void read_location() {
    location_.own = location_.outermost = read_position();
    while (tokens_.take(",")) {
      if (tokens_.take("inlined_at")) {
        const Position caller = read_position();
        location_.outermost = outermost_.try_emplace(caller, caller).first->second;
      } else {
        tokens_.expect("function_name");
        read_term(0);
      }
    }
    outermost_[location_.own] = location_.outermost;
  }

  void read_label(Function& function, Scope& scope, std::string_view name) {
    if (tokens_.take(".callprototype") || tokens_.take(".calltargets")) {
      tokens_.skip_past(";");
    } else if (tokens_.take(".branchtargets")) {
      do {
        scope.branch_tables[name].push_back(tokens_.name());
      } while (tokens_.take(","));
    } else {
      scope.labels[name] = function.statements.size();
    }
  }

  void read_statement(Function& function, size_t scope) {
    Statement statement{.scope = scope, .location = location_};
    if (tokens_.take("@")) statement.guard = read_term(0);
    std::string_view word = tokens_.name();
    if (tokens_.take(":")) return read_label(function, function.scopes[scope], word);
    statement.text = word;
    statement.opcode = word.substr(0, word.find('.'));
    for (word.remove_prefix(statement.opcode.size()); !word.empty();) {
      statement.modifiers.push_back(word.substr(1, word.find('.', 1) - 1));
      word.remove_prefix(statement.modifiers.back().size() + 1);
    }
    while (tokens_.is_at(Token::Kind::kDirective))
      statement.modifiers.push_back(tokens_.next().text.substr(1));
    // One odd statement must not rule out the kernels that never reach it.
    try {
      statement.operands = read_operands(";", 0);
    } catch (const SyntaxError&) {
      tokens_.skip_past(";");
    }
    function.statements.push_back(std::move(statement));
  }

  std::vector<Operand> read_operands(std::string_view end, int depth) {
    std::vector<Operand> operands;
    if (tokens_.take(end)) return operands;
    do {
      operands.push_back(read_operand(depth));
    } while (tokens_.take(","));
    tokens_.expect(end);
    return operands;
  }

  Operand read_operand(int depth) {
    using enum Operand::Kind;
    if (depth > kDeepestNesting) tokens_.refuse("less nesting");
    if (tokens_.take("[")) return {.kind = kAddress, .parts = read_operands("]", depth + 1)};
    if (tokens_.take("{")) return {.kind = kVector, .parts = read_operands("}", depth + 1)};
    if (tokens_.take("(")) return {.kind = kList, .parts = read_operands(")", depth + 1)};
    Operand first = read_term(depth);
    if (!tokens_.take("|")) return first;
    return {.kind = kPair, .parts = {std::move(first), read_term(depth)}};
  }

  // A name or a number, with the integers that are added to it.
  Operand read_term(int depth) {
    Operand term{.kind = Operand::Kind::kName, .is_negated = tokens_.take("!")};
    if (!tokens_.is_at(Token::Kind::kName)) {
      if (term.is_negated) tokens_.refuse("a predicate");
      term = read_signed();
    } else if (term.name = tokens_.name(); term.name == "generic" && tokens_.take("(")) {
      if (depth > kDeepestNesting) tokens_.refuse("less nesting");
      term = read_term(depth + 1);
      tokens_.expect(")");
    }
    while (tokens_.take("+") || tokens_.peek().text == "-") {
      const Operand more = read_signed();
      if (more.kind != Operand::Kind::kInteger) tokens_.refuse("an integer");
      term.bits += more.bits;
    }
    return term;
  }

  Operand read_signed() {
    const bool is_negative = tokens_.take("-");
    Operand value = tokens_.number();
    if (!is_negative) return value;
    if (value.kind == Operand::Kind::kInteger) {
      value.bits = -value.bits;
    } else {
      value.bits ^= uint64_t{1} << (value.kind == Operand::Kind::kSingle ? 31 : 63);
    }
    return value;
  }

  Tokens tokens_;
  Module module_;
  Location location_;
  std::map<Position, Position> outermost_;
};

}  // namespace

Module read_module(std::string_view text) try {
  return Reader(text).read();
} catch (const SyntaxError& error) {
  const auto at = static_cast<size_t>(error.place - text.data());
  const std::string_view found = text.substr(at, 40);
  throw Stopped(Fault::Kind::kUnsupported,
                cat("the emulator cannot read line ",
                    1 + std::ranges::count(text.substr(0, at), '\n'), " of the PTX: it expects ",
                    error.expected, " before \"", found.substr(0, found.find('\n')), "\""));
}

}  // namespace opcheck::emulator::ptx
