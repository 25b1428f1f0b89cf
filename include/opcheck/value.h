// What a key of a case is set to in C++: a number, a flag, a word, null, a list or an object.
//
//   64    "f16"    {"B", "T", 768}    opcheck::object({{"atol", 1e-6}})    opcheck::json(text)
#ifndef OPCHECK_VALUE_H
#define OPCHECK_VALUE_H

#include <array>
#include <charconv>
#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace opcheck {

// NOLINTBEGIN(google-explicit-constructor)
class Value {
 public:
  Value() = default;  // the empty list, which is the shape of a scalar
  Value(std::nullptr_t) : json_("null") {}
  Value(const char* word) : json_(word != nullptr ? quoted(word) : "null") {}
  Value(const std::string& word) : json_(quoted(word)) {}
  Value(std::string_view word) : json_(quoted(word)) {}
  Value(std::initializer_list<Value> items) : json_(listed(items)) {}

  template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  Value(Number number) {
    if constexpr (std::is_same_v<Number, bool>) {
      json_ = number ? "true" : "false";
    } else {
      std::array<char, 64> text{};
      json_.assign(text.data(), std::to_chars(text.data(), text.data() + text.size(), number).ptr);
      if (json_.back() > '9') json_ = quoted(json_.back() == 'n' ? "nan" : json_);  // or inf
    }
  }

  // A vector, an array or any other container.
  template <class Items, class = decltype(std::begin(std::declval<const Items&>())),
            std::enable_if_t<!std::is_convertible_v<const Items&, std::string_view>, int> = 0>
  Value(const Items& items) : json_(listed(items)) {}

  const std::string& text() const { return json_; }

 private:
  friend Value json(std::string text);

  static std::string quoted(std::string_view word) {
    std::string text = "\"";
    for (const char letter : word) {
      const auto byte = static_cast<unsigned char>(letter);
      if (byte >= 0x20 && letter != '"' && letter != '\\') {
        text += letter;
      } else {
        text += {'\\', 'u', '0', '0', "012345"[byte / 16], "0123456789abcdef"[byte % 16]};
      }
    }
    return text + '"';
  }

  template <class Items>
  static std::string listed(const Items& items) {
    std::string text = "[";
    for (const auto& item : items) text += (text.size() > 1 ? "," : "") + Value(item).json_;
    return text + ']';
  }

  std::string json_ = "[]";
};
// NOLINTEND(google-explicit-constructor)

// A value as a spec writes it.
inline Value json(std::string text) {
  Value value;
  value.json_ = std::move(text);
  return value;
}

inline Value object(std::initializer_list<std::pair<std::string, Value>> members) {
  std::string text = "{";
  for (const auto& [name, value] : members)
    text += (text.size() > 1 ? "," : "") + Value(name).text() + ':' + value.text();
  return json(text + '}');
}

}  // namespace opcheck

#endif
