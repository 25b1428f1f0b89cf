#include "specs/document.h"

#include <iconv.h>

#include <cmath>
#include <map>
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

// JSON's way to write a word of Python's; empty for any other.
std::string_view in_json(std::string_view word) {
  if (word == "Infinity") return "\"inf\"";
  if (word == "-Infinity") return "\"-inf\"";
  return word == "NaN" ? "\"nan\"" : "";
}

// Finds where each key and value starts, and leaves plain JSON of the same length: comments and
// trailing commas become blanks, and what JSON cannot hold in its place becomes a 0.
// nlohmann/json 3.11 refuses trailing commas and gives a position only with an error, so this finds
// the tokens' edges; what they mean, and whether they are valid, is left to it.
class Scanner {
 public:
  Scanner(std::string& text, const Document& document) : text_(text), document_(document) {
    std::array<std::string_view, 2> before;
    for (std::string_view token; !(token = next()).empty(); before = {before[1], token}) {
      const size_t start = token.data() - text_.data();
      if (contains(std::string_view("]},:"), token[0])) continue;
      starts.push_back(start);
      if (const std::string_view word = in_json(token); !word.empty())
        set_apart(start, Kind::kString, std::string(word.substr(1, word.size() - 2)));
      if (token == "[" && before[0] == "\"values\"" && before[1] == ":") take_long_values(start);
    }
  }

  std::vector<size_t> starts;
  std::map<size_t, std::pair<Kind, std::string>> apart;  // by start

 private:
  // Empty at the end.
  std::string_view next() {
    while ((at_ = text_.find_first_not_of(" \t\r\n", at_)) < text_.size() && text_[at_] == '/' &&
           (text_[at_ + 1] == '/' || text_[at_ + 1] == '*')) {
      const bool block = text_[at_ + 1] == '*';
      const size_t end = text_.find(block ? "*/" : "\n", at_ + 2);
      if (block && end == std::string::npos) document_.fail(at_, "this comment is never closed.");
      const size_t length = std::min(end, text_.size()) + (block ? 2 : 0) - at_;
      std::fill_n(&text_[at_], length, ' ');
    }
    if (at_ >= text_.size()) return {};
    const size_t start = at_;
    const char first = text_[at_];
    if (first == '\0') document_.fail(at_, "this is not JSON: it holds a zero byte.");
    if ((first == ']' || first == '}') && comma_ != std::string::npos) text_[comma_] = ' ';
    comma_ = first == ',' ? at_ : std::string::npos;
    if (first == '"') {
      for (++at_; at_ < text_.size() && text_[at_] != '"';) at_ += text_[at_] == '\\' ? 2 : 1;
    }
    at_ = contains(std::string_view("[]{},:\""), first)
              ? at_ + 1
              : text_.find_first_of(" \t\r\n[]{},:\"/", at_ + 1);
    at_ = std::min(at_, text_.size());
    return std::string_view(text_).substr(start, at_ - start);
  }

  void set_apart(size_t start, Kind kind, std::string text) {
    std::fill(&text_[start], &text_[at_], ' ');
    text_[start] = '0';
    apart[start] = {kind, std::move(text)};
  }

  // An item for each number would take seventy times the text's size.
  void take_long_values(size_t start) {
    std::string list = "[";
    int64_t depth = 1;
    for (std::string_view token; depth > 0 && !(token = next()).empty() && token != "{";) {
      if (token == "]" && list.back() == ',') list.pop_back();
      depth += token == "[" ? 1 : (token == "]" ? -1 : 0);
      if (!contains(std::string_view("[],"), token[0]) && list.back() != '[' && list.back() != ',')
        list += ' ';
      list += in_json(token).empty() ? token : in_json(token);
    }
    if (depth == 0 && list.size() >= kLongValues)
      return set_apart(start, Kind::kLongValues, std::move(list));
    at_ = start + 1;
    comma_ = std::string::npos;
  }

  std::string& text_;
  const Document& document_;
  size_t at_ = 0;
  size_t comma_ = std::string::npos;
};

// Receives the parser's events, which come in the order of `starts`.
class Builder : public nlohmann::json_sax<nlohmann::json> {
 public:
  Builder(const Document& document, std::deque<Item>& items, Scanner& scanned)
      : document_(document), items_(items), starts_(scanned.starts), apart_(scanned.apart) {}

  bool null() override { return add(Kind::kNull); }
  bool boolean(bool value) override { return add(Kind::kBool, value ? 1 : 0); }
  bool number_integer(int64_t value) override { return add_whole(value); }
  bool number_unsigned(uint64_t value) override { return add_whole(value); }
  bool number_float(double value, const std::string& /*text*/) override {
    return add(Kind::kNumber, value);
  }
  bool string(std::string& text) override { return add(Kind::kString, 0, text); }
  bool binary(binary_t& /*bytes*/) override { return false; }
  bool start_object(size_t /*size*/) override { return open(Kind::kObject); }
  bool start_array(size_t /*size*/) override { return open(Kind::kArray); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& name) override {
    key_offset_ = next_start();
    if (!open_.back().keys.insert(name).second) {
      document_.fail(key_offset_, cat("duplicate key \"", name, "\". Keep one of the two."));
    }
    key_ = name;
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    std::string_view what = error.what();
    const size_t dash = what.find(" - ");
    what.remove_prefix(dash != std::string_view::npos ? dash + 3 : what.find("] ") + 2);
    what = what.substr(0, what.find("; last read"));
    const size_t end = std::max<size_t>(position, 1) - 1;
    const size_t at = next_ < starts_.size() ? std::min(starts_[next_], end) : end;
    document_.fail(at, cat("this is not JSON: ", what.substr(0, 200), "."));
  }

 private:
  size_t next_start() { return next_ < starts_.size() ? starts_[next_++] : 0; }

  template <class Whole>
  bool add_whole(Whole value) {
    return add(Kind::kNumber, static_cast<double>(value), std::to_string(value));
  }

  bool add(Kind kind, double value = 0, std::string text = "") {
    Item& item = items_.emplace_back(Item{kind, value, std::move(text)});
    item.document = &document_;
    item.offset = item.key_offset = next_start();
    if (const auto found = apart_.find(item.offset); found != apart_.end())
      std::tie(item.kind, item.text) = std::move(found->second);
    if (open_.empty()) return true;
    Item& parent = *open_.back().item;
    item.parent = &parent;
    item.key = parent.is_object() ? key_ : std::to_string(parent.children.size());
    if (parent.is_object()) item.key_offset = key_offset_;
    parent.children.push_back(&item);
    return true;
  }

  bool open(Kind kind) {
    add(kind);
    if (open_.size() == kMaxNesting) {
      document_.fail(items_.back().offset,
                     cat("this is past the nesting limit of ", kMaxNesting, "."));
    }
    open_.push_back({&items_.back(), {}});
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  struct Open {
    Item* item;
    std::unordered_set<std::string> keys;
  };
  const Document& document_;
  std::deque<Item>& items_;
  const std::vector<size_t>& starts_;
  std::map<size_t, std::pair<Kind, std::string>>& apart_;
  size_t next_ = 0;
  std::vector<Open> open_;
  std::string key_;
  size_t key_offset_ = 0;
};

// Such as "cases[2].inputs.y: ".
std::string place(const Item& item) {
  std::string path;
  for (const Item* at = &item; at->parent != nullptr; at = at->parent) {
    path.insert(0, at->parent->is_array() ? cat("[", at->key, "]") : "." + at->key);
  }
  return path.empty() ? "" : path.substr(path[0] == '.' ? 1 : 0) + ": ";
}

}  // namespace

Document::Document(std::string bytes, std::string name)
    : name_(std::move(name)), text_(std::move(bytes)) {
  const char* encoding = wide_encoding(text_);
  const bool decoded = encoding == nullptr || convert_to_utf8(text_, encoding);
  if (text_.starts_with("\xEF\xBB\xBF")) text_.erase(0, 3);
  if (!decoded) fail(text_.size(), "this is not JSON: it holds half of a UTF-16 surrogate pair.");
  std::string plain = text_;
  Scanner scanned(plain, *this);
  Builder builder(*this, items_, scanned);
  nlohmann::json::sax_parse(plain, &builder);
}

void Document::fail(size_t offset, const std::string& message) const {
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
