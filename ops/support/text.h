#pragma once

#include <algorithm>
#include <filesystem>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ops/support/ranges.h"

namespace opcheck {

namespace detail {

// As a stream would write it. Making one takes longer than most texts do.
template <class Part>
void append(std::string& text, const Part& part) {
  if constexpr (std::is_convertible_v<const Part&, std::string_view> ||
                std::is_same_v<Part, char>) {
    text += part;
  } else if constexpr (std::is_integral_v<Part> && sizeof(Part) > 1) {
    text += std::to_string(part);
  } else {
    text += (std::ostringstream() << part).str();
  }
}

}  // namespace detail

template <class... Parts>
std::string cat(const Parts&... parts) {
  std::string text;
  (detail::append(text, parts), ...);
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text += std::exchange(before, separator);
    detail::append(text, item);
  }
  return text;
}

std::string lower_case(std::string_view text);
// The words between white space.
std::vector<std::string> split(const std::string& text);

// The shortest text that reads back as the same number.
std::string number_text(double value);

// What follows "unknown ...": the nearest of `known` if one is near, else all of them.
std::string suggestion(std::string_view given, const std::vector<std::string>& known);

// Only `*` and `?` are special; `?` stands for one UTF-8 character.
bool glob_matches(std::string_view pattern, std::string_view text);

// One word for a POSIX shell, whatever bytes it holds.
std::string shell_word(std::string_view text);

std::string read_file(const std::filesystem::path& path);

// Replaces the file in one step, so that a failure leaves what was there.
void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace opcheck
