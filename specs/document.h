// JSON as people save it, with a position for every value.
//
// Comments, trailing commas, a byte-order mark and UTF-16 are accepted, and the Infinity and NaN of
// Python's json module, as strings. A duplicate key is refused, since either reading could be the
// one that was meant.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "ops/support/error.h"

namespace opcheck {

class Document;

// A value in a document. The accessors throw an Error that says where the value stands.
struct Item {
  // A long list under the key "values" has no children: it stays JSON, in `text`.
  enum class Kind : uint8_t { kNull, kBool, kNumber, kString, kArray, kObject, kLongValues };

  Kind kind = Kind::kNull;
  double value = 0;  // of a number or a flag
  std::string text;  // of a string; a whole number's digits
  std::vector<const Item*> children;
  std::string key;  // in its object; its index in an array
  const Item* parent = nullptr;
  const Document* document = nullptr;
  size_t offset = 0;
  size_t key_offset = 0;

  bool is_null() const { return kind == Kind::kNull; }
  bool is_number() const { return kind == Kind::kNumber; }
  bool is_string() const { return kind == Kind::kString; }
  bool is_array() const { return kind == Kind::kArray; }
  bool is_object() const { return kind == Kind::kObject; }

  bool flag() const;
  double number() const;
  // 3.0 will do for 3.
  int64_t integer(int64_t lowest, int64_t highest) const;
  const std::string& string() const;
  // The index of this string in `choices`, whatever its letter case.
  size_t choice(const std::vector<std::string>& choices) const;
  const std::vector<const Item*>& array() const;
  // An array's elements, or this value alone.
  std::vector<const Item*> one_or_many() const;
  const std::vector<const Item*>& members() const;
  // The same, refusing any key that is not `known`.
  const std::vector<const Item*>& members(const std::vector<std::string>& known) const;
  const Item* find(const std::string& name) const;
  const Item& at(const std::string& name) const;

  [[noreturn]] void fail(const std::string& message) const;
  [[noreturn]] void fail_at_key(const std::string& message) const;
  // Points at one byte of this string's value, and shows it.
  [[noreturn]] void fail_inside(size_t byte, const std::string& message) const;
  [[noreturn]] void fail_expecting(const std::string& wanted) const;
};

// An Error that already says where it arose.
class SpecError : public Error {
 public:
  using Error::Error;
};

class Document {
 public:
  // How a message says where a value stands.
  enum class Places : uint8_t {
    kLines,     // the name, the line, the column and the path of keys
    kKeys,      // the name and the path, since the text is not what the user wrote
    kKeywords,  // the path inside its case or op, since the user gave these as arguments of a call
  };

  Document(std::string bytes, std::string name, Places places = Places::kLines);
  Document(const Document&) = delete;
  Document& operator=(const Document&) = delete;
  ~Document() = default;

  const Item& root() const { return items_.front(); }
  Places places() const { return places_; }
  const std::string& text() const { return text_; }
  [[noreturn]] void fail(size_t offset, const std::string& message) const;

 private:
  std::string name_;
  Places places_;
  std::string text_;
  std::deque<Item> items_;
};

}  // namespace opcheck
