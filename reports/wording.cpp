#include "reports/wording.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <sstream>

namespace opcheck {
namespace {

// The length of the printable character at the front of `text`; 0 if there is none.
size_t character_length(std::string_view text) {
  const auto byte = [&](size_t i) -> uint32_t {
    return i < text.size() ? static_cast<uint8_t>(text[i]) : 0;
  };
  if (byte(0) < 0x80) return byte(0) >= 0x20 && byte(0) != 0x7F ? 1 : 0;
  if (byte(0) < 0xC2 || byte(0) > 0xF4) return 0;
  const size_t length =
      2 + static_cast<size_t>(byte(0) >= 0xE0) + static_cast<size_t>(byte(0) >= 0xF0);
  uint32_t code = byte(0) & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xC0) != 0x80) return 0;
    code = (code << 6) | (byte(i) & 0x3F);
  }
  constexpr std::array<uint32_t, 5> kLowest{0, 0, 0xA0, 0x800, 0x10000};
  const bool reorders = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  const bool is_character =
      code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF) && code != 0xFFFE && code != 0xFFFF;
  return code >= kLowest.at(length) && is_character && !reorders ? length : 0;
}

std::string index_text(const std::vector<int64_t>& index) {
  std::string text;
  for (const int64_t i : index) text += (text.empty() ? "" : ", ") + std::to_string(i);
  return "[" + text + "]";
}

// As Python writes a list of lists.
std::string nested_text(const ShownInput& input) {
  const int digits = input.dtype == "f64" || input.dtype.starts_with('i') ? 17
                     : input.dtype == "f32"                               ? 8
                                                                          : 5;
  std::vector<std::string> parts;
  parts.reserve(input.values.size());
  for (const Exact& each : input.values) parts.push_back(figure(each.value, digits));
  for (auto size = input.shape.rbegin(); size != input.shape.rend() && *size > 0; ++size) {
    std::vector<std::string> groups;
    for (size_t i = 0; i < parts.size(); ++i) {
      (i % *size == 0 ? groups.emplace_back("[") : groups.back() += ", ") += parts[i];
    }
    for (std::string& group : groups) group += "]";
    parts = groups;
  }
  return parts[0];
}

void add_lines(std::vector<std::string>& lines, const std::string& text, const std::string& first,
               const std::string& rest) {
  std::istringstream in(text);
  bool is_first = true;
  for (std::string line; std::getline(in, line); is_first = false)
    lines.push_back((is_first ? first : rest) + line);
}

void add_check(std::vector<std::string>& lines, const Check& check, bool in_detail) {
  std::string head = check.kind == "memory" ? "order " + std::to_string(check.order) : check.tensor;
  if (check.kind == "expect") head += ", against the given result";
  if (!check.run.empty() && check.status == Status::kFailed) head += ", " + check.run;
  lines.push_back(head + ": " + check.message);
  if (!in_detail) return;
  if (!check.source.empty()) lines.push_back("in the reference: " + check.source);
  if (!check.pattern.empty()) lines.push_back("where: " + check.pattern);
  if (check.worst.empty()) return;
  const Element& worst = check.worst.front();
  const auto [got, expected] = distinct_figures(worst.got, worst.expected);
  lines.push_back("worst at " + index_text(worst.index) + ": got " + got + ", expected " +
                  expected + ", allowed ±" + figure(worst.allowed, 2));
}

void add_checks(std::vector<std::string>& lines, const CaseResult& result) {
  constexpr int kMostShown = 4;
  const Status wanted =
      result.status == Status::kInconclusive ? Status::kInconclusive : Status::kFailed;
  std::vector<std::string> told;
  int shown = 0;
  // A wrong layer says more than the results that follow from it.
  std::vector<Check> checks = result.checks;
  std::ranges::stable_partition(checks, [](const Check& check) { return check.kind == "layer"; });
  for (const Check& check : checks) {
    // Finite differences that only agree with the reference check add nothing.
    const bool is_echo =
        check.kind == "finite_difference" && std::ranges::count(told, check.tensor) > 0;
    const bool is_the_reason = check.kind == "memory" && result.reason.ends_with(check.message);
    if (check.status != wanted || is_echo || is_the_reason) continue;
    told.push_back(check.tensor);
    if (shown++ < kMostShown) add_check(lines, check, shown <= 2);
  }
  if (shown > kMostShown) lines.push_back("and " + counted(shown - kMostShown, "more check"));
}

// Among the many results of a module, the pattern of wrong and right ones shows where the fault is.
void add_roll_call(std::vector<std::string>& lines, const CaseResult& result) {
  constexpr int64_t kMany = 5;
  const auto is_gradient = [](const Check& check) {
    return check.kind == "reference" && check.order == 1;
  };
  if (result.status != Status::kFailed || std::ranges::count_if(result.checks, is_gradient) < kMany)
    return;
  for (const Status status : {Status::kFailed, Status::kPassed}) {
    std::vector<std::string> names;
    for (const Check& check : result.checks) {
      if (check.kind == "reference" && check.status == status) names.push_back(check.tensor);
    }
    if (names.empty()) return;
    lines.push_back((status == Status::kFailed ? "wrong: " : "right: ") + some_of(names));
  }
}

// Only a few numbers can be taken in at a glance. The JSON report and the page have more.
void add_inputs(std::vector<std::string>& lines, const CaseResult& result) {
  constexpr size_t kMostValues = 12;
  constexpr size_t kMostInputs = 8;
  size_t shown = 0;
  for (const ShownInput& input : result.inputs) {
    if (input.values.empty() || input.values.size() > kMostValues || ++shown > kMostInputs)
      continue;
    lines.push_back((shown == 1 ? "given " : "      ") + input.name + " = " + nested_text(input));
  }
}

}  // namespace

std::string grouped(int64_t count) {
  std::string digits = std::to_string(count);
  for (int64_t at = std::ssize(digits) - 3; at > (count < 0 ? 1 : 0); at -= 3)
    digits.insert(at, ",");
  return digits;
}

std::string counted(int64_t count, const std::string& noun) {
  return grouped(count) + " " + noun + (count == 1 ? "" : "s");
}

std::string layer_title(const std::string& path) { return path.empty() ? "(the model)" : path; }

std::string some_of(const std::vector<std::string>& names, size_t most) {
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), most); ++i) text += (i == 0 ? "" : ", ") + names[i];
  if (names.size() <= most) return text;
  return text + " and " + grouped(static_cast<int64_t>(names.size() - most)) + " more";
}

std::string figure(double value, int digits) {
  if (std::isnan(value)) return "NaN";
  std::array<char, 40> text{};
  return {text.data(),
          std::to_chars(text.begin(), text.end(), value, std::chars_format::general, digits).ptr};
}

std::pair<std::string, std::string> distinct_figures(double a, double b) {
  int digits = 4;
  while (digits < 16 && a != b && figure(a, digits) == figure(b, digits)) ++digits;
  return {figure(a, digits + 1), figure(b, digits + 1)};
}

std::string printable(std::string_view text, bool lines) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string result;
  while (!text.empty()) {
    const size_t length =
        lines && (text[0] == '\n' || text[0] == '\t') ? 1 : character_length(text);
    const auto byte = static_cast<uint8_t>(text[0]);
    if (length == 0) result += {'\\', 'x', kDigits[byte >> 4], kDigits[byte & 15]};
    result += text.substr(0, length);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string markup(std::string_view text, bool lines) {
  std::string result;
  for (const char c : printable(text, lines)) {
    switch (c) {
      case '&': result += "&amp;"; break;
      case '<': result += "&lt;"; break;
      case '>': result += "&gt;"; break;
      case '"': result += "&quot;"; break;
      default: result += c;
    }
  }
  return result;
}

std::vector<std::string> explanation(const CaseResult& result) {
  constexpr size_t kOutputLines = 12;
  std::vector<std::string> lines;
  if (result.hunt && !result.hunt->found.empty())
    lines.push_back("found at: " + result.hunt->found);
  if (result.first_wrong_layer)
    lines.push_back("first wrong layer: " + layer_title(*result.first_wrong_layer));
  add_lines(lines, result.reason, "", "  ");
  add_checks(lines, result);
  add_roll_call(lines, result);
  if (!result.substituted.empty())
    lines.push_back("in this call, opcheck used new random values for: " +
                    some_of(result.substituted));
  add_inputs(lines, result);
  bool is_first = true;
  for (const Cause& cause : result.causes) {
    const auto says_it = [&](const std::string& line) {
      return line.ends_with(cause.text) || (line + ".").ends_with(cause.text);
    };
    const bool is_said = std::ranges::any_of(lines, says_it);
    if (!is_said) add_lines(lines, cause.text, is_first ? "likely cause: " : "also fits: ", "  ");
    is_first = false;
    if (!cause.allow.empty()) lines.push_back("  If it is intended, add  " + cause.allow);
  }
  std::vector<std::string> printed;
  add_lines(printed, result.output, "  | ", "  | ");
  if (!printed.empty()) lines.emplace_back("the kernel printed:");
  lines.insert(lines.end(),
               printed.end() - static_cast<int64_t>(std::min(printed.size(), kOutputLines)),
               printed.end());
  for (size_t i = 0; result.hunt && i < result.hunt->further.size(); ++i) {
    const Finding& finding = result.hunt->further[i];
    lines.push_back("another fault, at: " + finding.found);
    for (const std::string& line : finding.lines) lines.push_back("  " + line);
    if (!finding.repro.empty()) lines.push_back("  rerun it: " + finding.repro);
  }
  return lines;
}

std::string tally(const Report& report) {
  std::string text = grouped(report.count(Status::kPassed)) + " passed, " +
                     grouped(report.count(Status::kFailed)) + " failed";
  for (const Status status : {Status::kInconclusive, Status::kSkipped}) {
    if (report.count(status) > 0)
      text += ", " + grouped(report.count(status)) + " " + status_name(status);
  }
  const int64_t known = report.count(Status::kKnownFailure);
  if (known > 0) text += ", " + counted(known, "known failure");
  const int64_t emulated = std::ranges::count_if(report.cases, [](const CaseResult& each) {
    return each.device == "emulated" && each.status == Status::kPassed;
  });
  return emulated > 0 ? text + "; " + grouped(emulated) + " passed in emulation, not on a GPU"
                      : text;
}

double budget_used(const CaseResult& result) {
  double most = 0;
  for (const Check& check : result.checks)
    most = std::isnan(check.worst_ratio) ? HUGE_VAL : std::max(most, check.worst_ratio);
  return most;
}

}  // namespace opcheck
