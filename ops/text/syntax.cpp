#include "ops/text/syntax.h"

#include <array>
#include <charconv>

#include "ops/support/text.h"

namespace opcheck {
namespace {

using Kind = Syntax::Kind;

constexpr int kMaxDepth = 500;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool starts_name(char c) {
  return c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c & 0x80) != 0;
}
bool continues_name(char c) { return starts_name(c) || is_digit(c); }

// Binary operators, loosest first; longer spellings come before their prefixes.
const std::vector<std::vector<std::string_view>>& operator_levels() {
  static const std::vector<std::vector<std::string_view>> levels{
      {"or"},       {"and"},    {"==", "!=", "<=", ">=", "<", ">", "is not", "is"},
      {"|"},        {"^"},      {"&"},
      {"<<", ">>"}, {"+", "-"}, {"*", "//", "/", "%", "@"}};
  return levels;
}
constexpr size_t kComparisons = 2;

class Parser {
 public:
  explicit Parser(const std::string& text) : text_(text) {}

  Statement statement() {
    Statement result{.indent = next()};
    // "for" may also be a name that is assigned to.
    result.is_loop = accept("for") && starts_name(text_[next()]);
    if (!result.is_loop) at_ = 0;
    do {
      result.targets.push_back(name("the name to assign to, as in \"c = a + b\""));
    } while (accept(","));
    result.adds = !result.is_loop && result.targets.size() == 1 && accept("+=");
    if (result.is_loop) expect("in");
    if (!result.is_loop && !result.adds && (peek("==") || !accept("="))) fail("\"=\"");
    const size_t start = next();
    result.value = expression();
    if (peek(",")) result.value = make(Kind::kList, start, "", rest_of_list(result.value, ""));
    if (result.is_loop) expect(":");
    if (next() < text_.size() && text_[at_] != '#') fail("an operator or the end of the statement");
    return result;
  }

 private:
  size_t next() { return at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size()); }

  bool peek(std::string_view token) {
    if (text_.compare(next(), token.size(), token) != 0) return false;
    return token.empty() || !starts_name(token[0]) || !continues_name(text_[at_ + token.size()]);
  }

  bool accept(std::string_view token) {
    if (!peek(token)) return false;
    at_ += token.size();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail(cat("\"", token, "\""));
  }

  [[noreturn]] void fail(const std::string& expected) {
    if (next() == text_.size()) {
      throw DefinitionError(at_, cat("the statement ends where ", expected, " should follow."));
    }
    throw DefinitionError(at_, cat("expected ", expected, " here."));
  }

  std::string name(const char* expected) {
    const size_t start = next();
    if (!starts_name(text_[at_])) fail(expected);
    while (continues_name(text_[at_])) ++at_;
    return text_.substr(start, at_ - start);
  }

  static DefinitionError too_deep(size_t offset) {
    return {offset, cat("the expression is past the depth limit of ", kMaxDepth,
                        "; split it into several statements.")};
  }

  static Syntax make(Kind kind, size_t offset, std::string_view text,
                     std::vector<Syntax> children) {
    int depth = 1;
    for (const Syntax& child : children) depth = std::max(depth, child.depth + 1);
    if (depth > kMaxDepth) throw too_deep(offset);
    return {kind, offset, std::string(text), 0, std::move(children), depth};
  }

  // Moves the children in; a braced list would copy whole trees.
  template <class... Children>
  static std::vector<Syntax> of(Children... children) {
    std::vector<Syntax> all;
    (all.push_back(std::move(children)), ...);
    return all;
  }

  // Parses one level further in.
  template <class Parse>
  Syntax nested(const Parse& parse) {
    if (++nesting_ > kMaxDepth) throw too_deep(at_);
    Syntax result = parse();
    --nesting_;
    return result;
  }

  Syntax expression() {
    return nested([&] {
      Syntax value = binary(0);
      const size_t start = next();
      if (!accept("if")) return value;
      Syntax condition = binary(0);
      expect("else");
      return make(Kind::kConditional, start, "",
                  of(std::move(value), std::move(condition), expression()));
    });
  }

  // Takes the operators from level `loosest` on, in one stack frame: brackets nest deeply.
  Syntax binary(size_t loosest) {
    const size_t first = next();
    Syntax left =
        loosest <= kComparisons && accept("not")
            ? make(Kind::kOperator, first, "not", of(nested([&] { return binary(kComparisons); })))
            : unary();
    for (size_t tensors = operator_levels().size(); tensors-- > loosest;) {
      const auto& spellings = operator_levels()[tensors];
      for (int count = 0;; ++count) {
        const size_t start = next();
        const auto found =
            std::ranges::find_if(spellings, [&](auto token) { return accept(token); });
        if (found == spellings.end()) break;
        if (tensors == kComparisons && count > 0) {
          throw DefinitionError(start, "comparisons do not chain; write (a < b) & (b < c).");
        }
        left = make(Kind::kOperator, start, *found, of(std::move(left), binary(tensors + 1)));
      }
    }
    return left;
  }

  Syntax unary() {
    const auto operand = [&] { return nested([&] { return unary(); }); };
    size_t start = next();
    for (const std::string_view sign : {"-", "+", "~"}) {
      if (accept(sign)) return make(Kind::kOperator, start, sign, of(operand()));
    }
    Syntax base = postfix();
    start = next();
    return accept("**") ? make(Kind::kOperator, start, "**", of(std::move(base), operand())) : base;
  }

  Syntax postfix() {
    Syntax value = atom();
    for (;;) {
      const size_t start = next();
      if (accept("[")) {
        std::vector<Syntax> parts = of(std::move(value));
        do {
          parts.push_back(subscript());
        } while (accept(",") && !peek("]"));
        expect("]");
        value = make(Kind::kIndex, start, "", std::move(parts));
      } else if (accept(".")) {
        const std::string member = name("a name such as shape or T");
        value = peek("(") ? call(start + 1, member, of(std::move(value)))
                          : make(Kind::kMember, start + 1, member, of(std::move(value)));
      } else {
        return value;
      }
    }
  }

  Syntax subscript() {
    const size_t start = next();
    if (accept("...")) return make(Kind::kName, start, "...", {});
    const auto bound = [&] {
      return peek(":") || peek(",") || peek("]") ? make(Kind::kName, at_, "None", {})
                                                 : expression();
    };
    if (peek("]") || peek(",")) fail("an index");
    Syntax first = bound();
    if (!accept(":")) return first;
    Syntax second = bound();
    accept(":");
    return make(Kind::kRange, start, "", of(std::move(first), std::move(second), bound()));
  }

  Syntax call(size_t start, const std::string& function, std::vector<Syntax> arguments) {
    expect("(");
    while (!accept(")")) {
      Syntax argument = expression();
      if (argument.kind == Kind::kName && accept("=")) {
        argument = make(Kind::kKeyword, argument.offset, argument.text, of(expression()));
      }
      arguments.push_back(std::move(argument));
      if (!peek(")") && !accept(",")) fail("\",\" or \")\"");
    }
    return make(Kind::kCall, start, function, std::move(arguments));
  }

  // An empty `close` stands for the end of the statement.
  std::vector<Syntax> rest_of_list(Syntax first, std::string_view close) {
    std::vector<Syntax> items = of(std::move(first));
    while (accept(",") && (close.empty() || !peek(close))) items.push_back(expression());
    expect(close);
    return items;
  }

  Syntax atom() {
    const size_t start = next();
    const char first = text_[start];
    if (is_digit(first) || (first == '.' && is_digit(text_[start + 1]))) {
      Syntax number{.kind = Kind::kNumber, .offset = start};
      const bool is_hex = lower_case(text_.substr(start, 2)) == "0x";
      const char* last = text_.data() + text_.size();
      uint64_t bits = 0;
      const auto [end, error] = is_hex ? std::from_chars(&text_[start + 2], last, bits, 16)
                                       : std::from_chars(&text_[start], last, number.number);
      if (is_hex) number.number = static_cast<double>(bits);
      if (error != std::errc()) throw DefinitionError(start, "this number is out of range.");
      at_ = end - text_.data();
      if (!is_hex && text_.find_first_of(".eE", start) < at_) number.text = "float";
      if (!is_hex && text_[at_] == 'j') {
        number.text = "imaginary";
        ++at_;
      }
      return number;
    }
    if (first == '\'' || first == '"') {
      const size_t end = text_.find(first, start + 1);
      if (end == std::string::npos) throw DefinitionError(start, "this string is never closed.");
      at_ = end + 1;
      return make(Kind::kString, start, text_.substr(start + 1, end - start - 1), {});
    }
    if (accept("(") || accept("[")) {
      const std::string_view close = first == '(' ? ")" : "]";
      if (accept(close)) return make(Kind::kList, start, "", {});
      Syntax inner = expression();
      if (first == '(' && accept(")")) return inner;
      return make(Kind::kList, start, "", rest_of_list(std::move(inner), close));
    }
    accept_module();
    const std::string word = name("a value");
    return peek("(") ? call(start, word, {}) : make(Kind::kName, start, word, {});
  }

  void accept_module() {
    for (const std::string_view module : {"np.fft.", "np.linalg.", "np."}) {
      if (text_.compare(at_, module.size(), module) == 0) at_ += module.size();
    }
  }

  const std::string& text_;
  size_t at_ = 0;
  int nesting_ = 0;
};

}  // namespace

Statement parse_statement(const std::string& text) { return Parser(text).statement(); }

bool is_identifier(const std::string& text) {
  return starts_name(text[0]) && std::ranges::all_of(text, continues_name);
}

}  // namespace opcheck
