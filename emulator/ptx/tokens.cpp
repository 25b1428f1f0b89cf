#include "emulator/ptx/tokens.h"

#include <bit>
#include <charconv>
#include <utility>

namespace opcheck::emulator::ptx {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_in_word(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$';
}

template <class Number, class... Base>
std::optional<Number> parsed(std::string_view text, Base... base) {
  Number value{};
  const char* end = text.end();
  const auto [stop, error] = std::from_chars(text.begin(), end, value, base...);
  return stop == end && error == std::errc() ? std::optional(value) : std::nullopt;
}

// The letter after a leading 0, in lower case.
char prefix_of(std::string_view number) {
  return number.size() > 2 && number[0] == '0' ? static_cast<char>(number[1] | 0x20) : '\0';
}

}  // namespace

void Tokens::skip_blanks() {
  while (!rest_.empty()) {
    size_t length = 1;
    if (rest_.starts_with("//")) {
      length = rest_.find('\n');
    } else if (rest_.starts_with("/*")) {
      length = std::min(rest_.find("*/", 2), rest_.size()) + 2;
    } else if (static_cast<unsigned char>(rest_[0]) > ' ') {
      return;
    }
    rest_.remove_prefix(std::min(length, rest_.size()));
  }
}

size_t Tokens::word_length(bool has_dots) const {
  size_t length = 1;
  while (length < rest_.size()) {
    if (rest_.substr(length).starts_with("::")) {
      length += 2;
    } else if (is_in_word(rest_[length]) || (has_dots && rest_[length] == '.')) {
      ++length;
    } else {
      break;
    }
  }
  return length;
}

Token Tokens::next() {
  using enum Token::Kind;
  skip_blanks();
  Token::Kind kind = kSign;
  size_t length = 1;
  if (rest_.empty()) {
    kind = kEnd;
  } else if (is_digit(rest_[0])) {
    kind = kNumber;
    length = word_length(true);
    const bool has_exponent = (rest_[length - 1] | 0x20) == 'e' && prefix_of(rest_) < 'a';
    if (has_exponent) length = rest_.find_first_not_of("0123456789", length + 1);
  } else if (is_in_word(rest_[0]) || rest_[0] == '%' || rest_[0] == '.') {
    kind = rest_[0] == '.' ? kDirective : kName;
    length = word_length(kind == kName);
  } else if (rest_[0] == '"') {
    kind = kString;
    while (length < rest_.size() && rest_[length] != '"') length += rest_[length] == '\\' ? 2 : 1;
    ++length;
  }
  const Token token{kind, rest_.substr(0, length)};
  rest_.remove_prefix(token.text.size());
  return std::exchange(ahead_, token);
}

bool Tokens::take(std::string_view text) {
  if (ahead_.text != text) return false;
  next();
  return true;
}

void Tokens::refuse(std::string expected) const {
  throw SyntaxError(ahead_.text.begin(), std::move(expected));
}

void Tokens::expect(std::string_view text) {
  if (!take(text)) refuse(std::string(text));
}

void Tokens::skip_past(std::string_view text) {
  while (!is_at(Token::Kind::kEnd) && ahead_.text != text) next();
  expect(text);
}

std::string_view Tokens::name() {
  if (!is_at(Token::Kind::kName)) refuse("a name");
  return next().text;
}

Operand Tokens::number() {
  if (!is_at(Token::Kind::kNumber)) refuse("a number");
  std::string_view text = ahead_.text;
  if (text.ends_with('U')) text.remove_suffix(1);
  const char prefix = prefix_of(text);
  Operand::Kind kind = Operand::Kind::kInteger;
  std::optional<uint64_t> bits;
  if (prefix == 'f' || prefix == 'd') {
    kind = prefix == 'f' ? Operand::Kind::kSingle : Operand::Kind::kDouble;
    bits = parsed<uint64_t>(text.substr(2), 16);
  } else if (prefix == 'x' || prefix == 'b') {
    bits = parsed<uint64_t>(text.substr(2), prefix == 'x' ? 16 : 2);
  } else if (text.find_first_of(".eE") == std::string_view::npos) {
    bits = parsed<uint64_t>(text, text[0] == '0' ? 8 : 10);
  } else if (const std::optional<double> value = parsed<double>(text)) {
    kind = Operand::Kind::kDouble;
    bits = std::bit_cast<uint64_t>(*value);
  }
  if (!bits) refuse("a number");
  next();
  return {.kind = kind, .bits = *bits};
}

uint64_t Tokens::integer() {
  const Operand value = number();
  if (value.kind != Operand::Kind::kInteger) refuse("an integer");
  return value.bits;
}

}  // namespace opcheck::emulator::ptx
