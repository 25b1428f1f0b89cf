// Splits PTX into tokens, one at a time.
#pragma once

#include <string>

#include "emulator/ptx/syntax.h"

namespace opcheck::emulator::ptx {

struct Token {
  enum class Kind : uint8_t { kEnd, kName, kDirective, kNumber, kString, kSign };
  Kind kind = Kind::kEnd;
  std::string_view text;
};

// Text that the reader does not understand.
class SyntaxError : public std::exception {
 public:
  SyntaxError(const char* place, std::string expected)
      : place(place), expected(std::move(expected)) {}
  const char* place;
  std::string expected;
};

class Tokens {
 public:
  explicit Tokens(std::string_view text) : rest_(text) { next(); }

  const Token& peek() const { return ahead_; }
  bool is_at(Token::Kind kind) const { return ahead_.kind == kind; }
  Token next();
  // Passes over the next token if it is this one.
  bool take(std::string_view text);

  // These throw SyntaxError if something else comes.
  void expect(std::string_view text);
  std::string_view name();
  Operand number();
  uint64_t integer();
  void skip_past(std::string_view text);
  [[noreturn]] void refuse(std::string expected) const;

 private:
  void skip_blanks();
  size_t word_length(bool has_dots) const;

  std::string_view rest_;
  Token ahead_;
};

}  // namespace opcheck::emulator::ptx
