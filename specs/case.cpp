#include "specs/case.h"

#include <nlohmann/json.hpp>

#include "ops/support/text.h"

namespace opcheck {
namespace {

constexpr std::string_view kEscape = "\xF4\x8F";  // how U+10FF80 to U+10FFFF begin in UTF-8
constexpr std::array kCompiled{".so", ".c", ".cpp", ".cc", ".cxx", ".cu"};

std::filesystem::path existing(const std::string& file, const std::filesystem::path& folder) {
  std::filesystem::path path =
      std::filesystem::absolute(folder / path_from_text(file)).lexically_normal();
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) {
    throw Error(cat("there is no file ", (folder / file).string(), "."));
  }
  return path;
}

// FRAMEWORK, or FRAMEWORK:FILE.py[:FUNCTION]
ImplementationName framework(const std::string& text, const std::string& name,
                             const std::filesystem::path& folder) {
  if (text.size() == name.size()) {
    if (name == "numpy") throw Error("NumPy has no ops of its own here. Write numpy:FILE.py.");
    return {ImplementationName::Kind::kFramework, name, name};
  }
  const std::string rest = text.substr(name.size() + 1);
  const size_t end = rest.ends_with(".py") ? std::string::npos : rest.rfind(':');
  return {ImplementationName::Kind::kFramework, text, name, existing(rest.substr(0, end), folder),
          end == std::string::npos ? "" : rest.substr(end + 1)};
}

}  // namespace

const std::vector<std::string>& layout_names() {
  static const std::vector<std::string> names{"dense",     "padded",    "column_major",
                                              "unaligned", "broadcast", "huge_stride"};
  return names;
}

const std::vector<std::string>& device_names() {
  static const std::vector<std::string> names{"cpu", "cuda", "emulated"};
  return names;
}

std::optional<Device> device_named(std::string_view name) {
  const auto found = std::ranges::find(device_names(), name);
  if (found == device_names().end()) return std::nullopt;
  return static_cast<Device>(found - device_names().begin());
}

std::string path_text(const std::string& path) try {
  static_cast<void>(nlohmann::json(path).dump());
  return path;
} catch (const nlohmann::json::type_error&) {
  std::string text;
  for (const char letter : path) {
    const auto byte = static_cast<uint8_t>(letter);
    text += byte < 0x80 ? std::string(1, letter)
                        : cat(kEscape, static_cast<char>(0xBC | (byte >> 6)),
                              static_cast<char>(0x80 | (byte & 0x3F)));
  }
  return text;
}

std::string path_from_text(std::string text) {
  for (size_t at = 0; (at = text.find(kEscape, at)) < text.size() && at + 3 < text.size(); ++at) {
    if ((text[at + 2] & 0xFE) == 0xBE)
      text.replace(at, 4, 1, static_cast<char>(((text[at + 2] & 3) << 6) | (text[at + 3] & 0x3F)));
  }
  return text;
}

std::string ImplementationName::absolute_text() const {
  if (file.empty()) return name;
  if (kind == ImplementationName::Kind::kPlugin) return path_text(file);
  return cat(name, ":", path_text(file), function.empty() ? "" : ":", function);
}

ImplementationName parse_implementation(const std::string& text,
                                        const std::filesystem::path& folder) {
  const std::vector<std::string> built_in{"cpu", "cuda", "onednn"};
  const std::vector<std::string> frameworks{"torch", "jax", "paddle", "mindspore", "numpy"};
  const std::string head = lower_case(text.substr(0, text.find(':')));
  const bool has_file = head.size() < text.size();
  if (!has_file && contains(built_in, head))
    return {ImplementationName::Kind::kBuiltIn, head, head};
  if (head == "aot" && has_file) {
    const size_t last = text.rfind(':');
    if (last == head.size() || last + 1 == text.size()) {
      throw Error(cat("\"", text, "\" names no function. Write aot:FILE:FUNCTION."));
    }
    return {ImplementationName::Kind::kAot, text, head, existing(text.substr(4, last - 4), folder),
            text.substr(last + 1)};
  }
  if (contains(frameworks, head)) return framework(text, head, folder);
  // The Python process that called opcheck.check, and its function's name.
  if (head == "caller" && has_file)
    return {ImplementationName::Kind::kFramework, text.substr(head.size() + 1), head};
  // The same for opcheck::Check, whose functions are those of a plug-in.
  if (head == "cpp_caller" && has_file)
    return {ImplementationName::Kind::kPlugin, text.substr(head.size() + 1), "caller"};
  if (contains(kCompiled, std::filesystem::path(text).extension().string()) ||
      text.find(".so.") != std::string::npos) {
    return {ImplementationName::Kind::kPlugin, text, "", existing(text, folder)};
  }
  std::vector<std::string> known = built_in;
  known.insert(known.end(), frameworks.begin(), frameworks.end() - 1);
  throw Error(cat("unknown implementation \"", text, "\". ", suggestion(head, known),
                  "\nA kernel of your own is FILE.so, FILE.c, FILE.cpp, FILE.cu, aot:FILE:FUNCTION "
                  "or torch:FILE.py."));
}

// Our `cpu` and `onednn` run nowhere else, and CUDA code needs a GPU unless it is emulated.
Device device_of(const Case& c, const ImplementationName& name) {
  if (name.name == "cuda" || name.file.extension() == ".cu")
    return c.device == Device::kEmulated ? Device::kEmulated : Device::kCuda;
  return name.kind == ImplementationName::Kind::kBuiltIn ? Device::kCpu
                                                         : c.device.value_or(Device::kCpu);
}

std::string result_id(const Case& c, const ImplementationName& name) {
  return cat(c.id, "@", name.text, device_of(c, name) == Device::kEmulated ? " (emulated)" : "");
}

Settings settings_of(const Case& c) {
  const Allowances allowed = c.precision.contains("") ? c.precision.at("") : Allowances{};
  return {c.mode, allowed.multiply == kTF32, allowed.fast_functions.value_or(false),
          contains(c.same_bits, SameBits::kTranspose) || contains(c.same_bits, SameBits::kLayout)};
}

}  // namespace opcheck
