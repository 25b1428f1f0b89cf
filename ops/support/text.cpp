#include "ops/support/text.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <fstream>
#include <iterator>
#include <numeric>
#include <system_error>

#include "ops/support/error.h"

namespace opcheck {
namespace {

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

// Returns 0 or an errno value.
int write_all(const std::filesystem::path& path, std::string_view bytes, int flags) {
  const int file = ::open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, 0666);
  if (file < 0) return errno;
  int failure = 0;
  while (!bytes.empty() && failure == 0) {
    const ssize_t written = ::write(file, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno != EINTR) {
      failure = errno;
    }
  }
  if (::close(file) != 0 && failure == 0) failure = errno;
  return failure;
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

std::vector<std::string> split(const std::string& text) {
  std::istringstream words(text);
  return {std::istream_iterator<std::string>(words), {}};
}

std::string number_text(double value) {
  if (value == std::trunc(value) && std::abs(value) < 1e15) {
    return std::to_string(static_cast<long long>(value));
  }
  std::array<char, 32> buffer{};
  return {buffer.data(), std::to_chars(buffer.begin(), buffer.end(), value).ptr};
}

std::string suggestion(std::string_view given, const std::vector<std::string>& known) {
  if (known.empty()) return "There are none.";
  const std::string wanted = lower_case(given.substr(0, 64));
  const auto distance = [&](const std::string& name) {
    return edit_distance(wanted, lower_case(name));
  };
  const std::string& nearest = *std::ranges::min_element(known, {}, distance);
  const size_t edits = distance(nearest);
  if (edits <= std::max<size_t>(2, wanted.size() / 3) && edits < nearest.size()) {
    return cat("Did you mean \"", nearest, "\"?");
  }
  return cat("Choose from: ", join(known), ".");
}

bool glob_matches(std::string_view pattern, std::string_view text) {
  size_t at = 0;
  size_t star = std::string_view::npos;
  size_t resume = 0;
  for (size_t i = 0; i < text.size();) {
    const bool more = at < pattern.size();
    if (more && pattern[at] == '*') {
      star = ++at;
      resume = i;
    } else if (more && (pattern[at] == '?' || pattern[at] == text[i])) {
      ++i;
      while (pattern[at] == '?' && i < text.size() && (text[i] & 0xC0) == 0x80) ++i;
      ++at;
    } else if (star != std::string_view::npos) {
      at = star;
      i = ++resume;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*', at) == std::string_view::npos;
}

std::string shell_word(std::string_view text) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:@=,";
  if (!text.empty() && text.find_first_not_of(kPlain) == std::string_view::npos) {
    return std::string(text);
  }
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? "'\\''" : std::string(1, letter);
  return word + "'";
}

std::string read_file(const std::filesystem::path& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) {
    throw Error(cat("cannot read ", path.string(), ": it is a folder"));
  }
  const std::ifstream file(path, std::ios::binary);
  if (!file) {
    throw Error(cat("cannot read ", path.string(), ": ", std::generic_category().message(errno)));
  }
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return std::move(bytes).str();
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  int failure = 0;
  if (fs::exists(path, ignored) && !fs::is_regular_file(path, ignored)) {
    failure = write_all(path, bytes, 0);  // A pipe or a device cannot be replaced.
  } else {
    const fs::path target =
        fs::is_symlink(path, ignored) ? fs::weakly_canonical(path, ignored) : path;
    const fs::path draft = cat(target.string(), ".", ::gettid(), ".part");
    failure = write_all(draft, bytes, O_CREAT | O_TRUNC);
    if (failure == 0 && ::rename(draft.c_str(), target.c_str()) != 0) failure = errno;
    if (failure != 0) fs::remove(draft, ignored);
  }
  if (failure != 0) {
    throw Error(
        cat("cannot write ", path.string(), ": ", std::generic_category().message(failure)));
  }
}

}  // namespace opcheck
