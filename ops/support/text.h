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

template <class... Parts>
std::string cat(const Parts&... parts) {
  return (std::ostringstream() << ... << parts).str();
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::ostringstream text;
  std::string_view before;
  for (const auto& item : items) text << std::exchange(before, separator) << item;
  return text.str();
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
