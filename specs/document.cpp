#include "specs/document.h"

#include <iconv.h>

#include <cmath>
#include <memory>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "ops/support/text.h"

namespace opcheck {
namespace {

using Kind = Item::Kind;

constexpr size_t kMaxNesting = 100;
constexpr size_t kLongValues = 1 << 16;  // bytes

size_t character_count(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

// JSON starts with an ASCII character, so UTF-16 shows in its first two bytes. Null for UTF-8.
const char* wide_encoding(std::string_view bytes) {
  if (bytes.size() < 2) return nullptr;
  if (bytes.starts_with("\xFF\xFE") || (bytes[0] != 0 && bytes[1] == 0)) return "UTF-16LE";
  if (bytes.starts_with("\xFE\xFF") || (bytes[0] == 0 && bytes[1] != 0)) return "UTF-16BE";
  return nullptr;
}

// Turns UTF-16 into UTF-8. If that fails, `text` is left with what came before the fault.
bool convert_to_utf8(std::string& text, const char* encoding) {
  iconv_t opened = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(opened) == -1)
    throw Error(cat("this system cannot read ", encoding, ". Save the spec as UTF-8."));
  const std::unique_ptr<std::remove_pointer_t<iconv_t>, int (*)(iconv_t)> converter(opened,
                                                                                    iconv_close);
  std::string converted(text.size() / 2 * 3, '\0');
  char* from = text.data();
  char* to = converted.data();
  size_t unread = text.size() / 2 * 2;  // A shell may have appended a one-byte newline.
  size_t room = converted.size();
  iconv(converter.get(), &from, &unread, &to, &room);
  text.assign(converted.data(), to);
  return unread == 0;
}

// nlohmann/json 3.11 refuses trailing commas and gives a position only with an error. So its lexer
// reads each token, and this puts them together.
class Parser {
 public:
  Parser(const Document& document, std::deque<Item>& items)
      : document_(document), text_(document.text()), items_(items) {}

  void run() {
    advance();
    read_value(items_.emplace_back(), 0);
    if (start_ < text_.size()) refuse("the end of the file");
  }

 private:
  using Lexer = nlohmann::detail::lexer<nlohmann::json,
                                        nlohmann::detail::iterator_input_adapter<const char*>>;
  using Token = Lexer::token_type;

  void skip_blanks_and_comments() {
    while (true) {
      start_ = end_ = std::min(text_.find_first_not_of(" \t\r\n", end_), text_.size());
      const bool is_block = text_.substr(start_, 2) == "/*";
      if (!is_block && text_.substr(start_, 2) != "//") return;
      end_ = text_.find(is_block ? "*/" : "\n", start_ + 2);
      if (is_block && end_ == std::string::npos)
        document_.fail(start_, "this comment is never closed.");
      if (is_block) end_ += 2;
    }
  }

  void advance() {
    skip_blanks_and_comments();
    for (const auto& [word, meaning] : {std::pair<std::string_view, const char*>("Infinity", "inf"),
                                        {"-Infinity", "-inf"},
                                        {"NaN", "nan"}}) {
      if (!text_.substr(start_).starts_with(word)) continue;
      end_ += word.size();
      token_ = Token::value_string;
      scalar_ = {Kind::kString, 0, meaning};
      return;
    }
    Lexer lexer({text_.data() + start_, text_.data() + text_.size()});
    token_ = lexer.scan();
    end_ += lexer.get_position().chars_read_total;
    switch (token_) {
      case Token::parse_error:
        document_.fail(start_, cat("this is not JSON: ", lexer.get_error_message(), "."));
      case Token::literal_null: scalar_ = Item{}; break;
      case Token::literal_true: scalar_ = {Kind::kBool, 1}; break;
      case Token::literal_false: scalar_ = {Kind::kBool, 0}; break;
      case Token::value_string: scalar_ = {Kind::kString, 0, lexer.get_string()}; break;
      case Token::value_float: scalar_ = {Kind::kNumber, lexer.get_number_float()}; break;
      case Token::value_integer: scalar_ = whole(lexer.get_number_integer()); break;
      case Token::value_unsigned: scalar_ = whole(lexer.get_number_unsigned()); break;
      default: scalar_.reset();
    }
    if (scalar_ && std::isinf(scalar_->value))
      document_.fail(start_, "this is not JSON: number overflow.");
  }

  template <class Whole>
  static Item whole(Whole value) {
    return {Kind::kNumber, static_cast<double>(value), std::to_string(value)};
  }

  bool take(Token token) {
    if (token_ != token) return false;
    advance();
    return true;
  }

  [[noreturn]] void refuse(const char* expected) const {
    const bool is_zero = start_ < text_.size() && text_[start_] == '\0';
    document_.fail(start_, is_zero
                               ? "this is not JSON: it holds a zero byte."
                               : cat("this is not JSON: unexpected ",
                                     Lexer::token_type_name(token_), "; expected ", expected, "."));
  }

  void read_value(Item& item, size_t depth) {
    item.document = &document_;
    item.offset = start_;
    if (scalar_) {
      std::tie(item.kind, item.value, item.text) =
          std::tie(scalar_->kind, scalar_->value, scalar_->text);
      return advance();
    }
    const bool is_object = token_ == Token::begin_object;
    if (!is_object && token_ != Token::begin_array) refuse("a value");
    if (depth == kMaxNesting)
      document_.fail(start_, cat("this is past the nesting limit of ", kMaxNesting, "."));
    if (!is_object && item.key == "values" && take_long_values(item)) return;
    item.kind = is_object ? Kind::kObject : Kind::kArray;
    const Token last = is_object ? Token::end_object : Token::end_array;
    std::unordered_set<std::string> keys;
    for (advance(); !take(last);) {
      Item& child = items_.emplace_back(
          Item{.key = std::to_string(item.children.size()), .parent = &item, .key_offset = start_});
      item.children.push_back(&child);
      if (is_object) read_key(child, keys);
      read_value(child, depth + 1);
      if (token_ != last && !take(Token::value_separator))
        refuse(is_object ? "',' or '}'" : "',' or ']'");
    }
  }

  void read_key(Item& member, std::unordered_set<std::string>& keys) {
    if (token_ != Token::value_string) refuse("a key in double quotes");
    member.key = scalar_.value().text;
    if (!keys.insert(member.key).second)
      document_.fail(start_, cat("duplicate key \"", member.key, "\". Keep one of the two."));
    advance();
    if (!take(Token::name_separator)) refuse("':'");
  }

  // An item for each number would take seventy times the text's size. False for a short list.
  bool take_long_values(Item& item) {
    std::string list;
    int64_t depth = 0;
    for (; token_ != Token::begin_object && token_ != Token::end_of_input &&
           (depth > 0 || list.empty());
         advance()) {
      if (token_ == Token::end_array && list.back() == ',') list.pop_back();
      depth += token_ == Token::begin_array ? 1 : (token_ == Token::end_array ? -1 : 0);
      list += token_ == Token::value_string ? nlohmann::json(scalar_.value().text).dump()
                                            : std::string(text_.substr(start_, end_ - start_));
      if (scalar_) list += ' ';
    }
    if (depth > 0 || list.size() < kLongValues) {
      end_ = item.offset;
      advance();
      return false;
    }
    item.kind = Kind::kLongValues;
    item.text = std::move(list);
    return true;
  }

  const Document& document_;
  std::string_view text_;
  std::deque<Item>& items_;
  // The present token.
  Token token_ = Token::uninitialized;
  std::optional<Item> scalar_;
  size_t start_ = 0;
  size_t end_ = 0;
};

// Such as "cases[2].inputs.y: ".
std::string place(const Item& item) {
  std::vector<const Item*> steps;
  for (const Item* at = &item; at->parent != nullptr; at = at->parent)
    steps.insert(steps.begin(), at);
  const bool is_inside_only =
      item.document->places() == Document::Places::kKeywords && !steps.empty();
  const size_t owners = !is_inside_only ? 0 : (steps[0]->key == "defaults" ? 1 : 2);
  std::string path;
  for (size_t i = owners; i < steps.size(); ++i)
    path += steps[i]->parent->is_array() ? cat("[", steps[i]->key, "]")
                                         : cat(path.empty() ? "" : ".", steps[i]->key);
  return path.empty() ? "" : path + ": ";
}

}  // namespace

Document::Document(std::string bytes, std::string name, Places places)
    : name_(std::move(name)), places_(places), text_(std::move(bytes)) {
  const char* encoding = wide_encoding(text_);
  const bool decoded = encoding == nullptr || convert_to_utf8(text_, encoding);
  if (text_.starts_with("\xEF\xBB\xBF")) text_.erase(0, 3);
  if (!decoded) fail(text_.size(), "this is not JSON: it holds half of a UTF-16 surrogate pair.");
  Parser(*this, items_).run();
}

void Document::fail(size_t offset, const std::string& message) const {
  if (places_ != Places::kLines)
    throw SpecError(places_ == Places::kKeys ? cat(name_, ": ", message) : message);
  const std::string_view before = std::string_view(text_).substr(0, offset);
  throw SpecError(cat(name_, ":", std::ranges::count(before, '\n') + 1, ":",
                      character_count(before.substr(before.rfind('\n') + 1)) + 1, ": ", message));
}

void Item::fail(const std::string& message) const {
  document->fail(offset, place(*this) + message);
}

void Item::fail_at_key(const std::string& message) const {
  document->fail(key_offset, place(*this) + message);
}

void Item::fail_inside(size_t byte, const std::string& message) const {
  const std::string& source = document->text();
  const size_t column = character_count(std::string_view(text).substr(0, byte));
  size_t at = offset + 1;
  for (size_t passed = 0; passed < column && at < source.size(); ++passed) {
    if (source[at] == '\\') at += source[at + 1] == 'u' ? 5 : 1;
    for (++at; at < source.size() && (source[at] & 0xC0) == 0x80;) ++at;
  }
  const size_t from = byte > 70 ? byte - 50 : 0;
  const std::string shown = text.substr(from, 100);
  document->fail(at, cat(place(*this), message, "\n", shown, "\n",
                         std::string(character_count(shown.substr(0, byte - from)), ' '), "^"));
}

void Item::fail_expecting(const std::string& wanted) const {
  const std::array<std::string, 7> found{"null",
                                         value != 0 ? "true" : "false",
                                         number_text(value),
                                         cat('"', text.substr(0, 60), '"'),
                                         "a list",
                                         "an object",
                                         "a long list"};
  fail(cat("expected ", wanted, ", but found ", found.at(static_cast<size_t>(kind)), "."));
}

bool Item::flag() const {
  if (kind != Kind::kBool) fail_expecting("true or false");
  return value != 0;
}

double Item::number() const {
  if (!is_number()) fail_expecting("a number");
  return value;
}

int64_t Item::integer(int64_t lowest, int64_t highest) const {
  if (!is_number() || value != std::trunc(value) || value < static_cast<double>(lowest) ||
      value > static_cast<double>(highest)) {
    fail_expecting(cat("a whole number from ", lowest, " to ", highest));
  }
  return static_cast<int64_t>(value);
}

const std::string& Item::string() const {
  if (!is_string()) fail_expecting("a string");
  return text;
}

size_t Item::choice(const std::vector<std::string>& choices) const {
  if (!is_string()) fail_expecting("one of " + join(choices));
  const auto found = std::ranges::find(choices, lower_case(text));
  if (found == choices.end())
    fail(cat("unknown value \"", text, "\". ", suggestion(text, choices)));
  return found - choices.begin();
}

const std::vector<const Item*>& Item::array() const {
  if (!is_array()) fail_expecting("a list");
  return children;
}

std::vector<const Item*> Item::one_or_many() const {
  return is_array() ? children : std::vector{this};
}

const std::vector<const Item*>& Item::members() const {
  if (!is_object()) fail_expecting("an object");
  return children;
}

const std::vector<const Item*>& Item::members(const std::vector<std::string>& known) const {
  for (const Item* member : members()) {
    if (contains(known, member->key)) continue;
    member->fail_at_key(cat("unknown key \"", member->key, "\". ", suggestion(member->key, known)));
  }
  return children;
}

const Item* Item::find(const std::string& name) const {
  const auto found = std::ranges::find(members(), name, &Item::key);
  return found == children.end() ? nullptr : *found;
}

const Item& Item::at(const std::string& name) const {
  const Item* member = find(name);
  if (member == nullptr) fail(cat("\"", name, "\" is missing."));
  return *member;
}

}  // namespace opcheck
