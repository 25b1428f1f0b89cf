#include "ops/tensor/dtype.h"

#include <array>

#include "ops/support/text.h"

namespace opcheck {
namespace {

struct Entry {
  const Format* format;
  int64_t bytes;
  std::array<std::string_view, 5> spellings;  // ours first, then NumPy's
};

// In the order of DType.
constexpr std::array<Entry, 12> kEntries{{
    {&kF64, 8, {"f64", "float64", "double", "fp64"}},
    {&kF32, 4, {"f32", "float32", "float", "fp32", "single"}},
    {&kF16, 2, {"f16", "float16", "half", "fp16"}},
    {&kBF16, 2, {"bf16", "bfloat16"}},
    {&kF8E4M3, 1, {"f8e4m3fn", "float8_e4m3fn", "f8e4m3", "e4m3"}},
    {&kF8E5M2, 1, {"f8e5m2", "float8_e5m2", "e5m2"}},
    {&kF64, 4, {"i32", "int32", "int"}},
    {&kF64, 8, {"i64", "int64", "long"}},
    {&kF64, 1, {"bool", "bool", "bool_"}},
    {&kF64, 1, {"i8", "int8"}},
    {&kF64, 1, {"u8", "uint8"}},
    {&kF64, 2, {"i16", "int16"}},
}};

const Entry& entry(DType dtype) { return kEntries.at(static_cast<size_t>(dtype)); }

}  // namespace

const Format& format_of(DType dtype) { return *entry(dtype).format; }
int64_t byte_size(DType dtype) { return entry(dtype).bytes; }
std::string dtype_name(DType dtype) { return std::string(entry(dtype).spellings[0]); }

std::string long_dtype_name(DType dtype) { return std::string(entry(dtype).spellings[1]); }

std::pair<double, double> range_of(DType dtype) {
  if (dtype == DType::kBool) return {0, 1};
  if (dtype == DType::kU8) return {0, 255};
  const double half = std::min(std::ldexp(0.5, 8 * static_cast<int>(byte_size(dtype))), 0x1p53);
  return {-half, half - 1};
}

std::vector<std::string> dtype_names() {
  std::vector<std::string> names;
  names.reserve(kEntries.size());
  for (const Entry& each : kEntries) names.emplace_back(each.spellings[0]);
  return names;
}

std::optional<DType> parse_dtype(std::string_view text) {
  std::string name = lower_case(text);
  for (const std::string_view prefix : {"torch.", "numpy.", "np.", "jnp."}) {
    if (name.starts_with(prefix)) name.erase(0, prefix.size());
  }
  for (size_t i = 0; i < kEntries.size() && !name.empty(); ++i) {
    if (contains(kEntries[i].spellings, name)) return static_cast<DType>(i);
  }
  return std::nullopt;
}

std::optional<Format> parse_format(std::string_view text) {
  if (lower_case(text) == kTF32.name) return kTF32;
  const std::optional<DType> dtype = parse_dtype(text);
  if (!dtype || !is_float(*dtype)) return std::nullopt;
  return format_of(*dtype);
}

}  // namespace opcheck
