#include "ops/tensor/dtype.h"

#include <array>

#include "ops/support/text.h"

namespace opcheck {
namespace {

struct Entry {
  const Format* format;
  int bits;
  std::array<std::string_view, 5> spellings;  // ours first, then NumPy's
};

// In the order of DType.
constexpr std::array<Entry, 18> kEntries{{
    {&kF64, 64, {"f64", "float64", "double", "fp64"}},
    {&kF32, 32, {"f32", "float32", "float", "fp32", "single"}},
    {&kF16, 16, {"f16", "float16", "half", "fp16"}},
    {&kBF16, 16, {"bf16", "bfloat16"}},
    {&kF8E4M3, 8, {"f8e4m3fn", "float8_e4m3fn", "f8e4m3", "e4m3"}},
    {&kF8E5M2, 8, {"f8e5m2", "float8_e5m2", "e5m2"}},
    {&kF8E8M0, 8, {"f8e8m0", "float8_e8m0fnu", "f8e8m0fnu", "e8m0"}},
    {&kF6E2M3, 6, {"f6e2m3", "float6_e2m3fn", "f6e2m3fn", "e2m3"}},
    {&kF6E3M2, 6, {"f6e3m2", "float6_e3m2fn", "f6e3m2fn", "e3m2"}},
    {&kF4E2M1, 4, {"f4e2m1", "float4_e2m1fn", "f4e2m1fn", "e2m1"}},
    {&kF64, 32, {"i32", "int32", "int"}},
    {&kF64, 64, {"i64", "int64", "long"}},
    {&kF64, 8, {"bool", "bool", "bool_"}},
    {&kF64, 8, {"i8", "int8"}},
    {&kF64, 8, {"u8", "uint8"}},
    {&kF64, 16, {"i16", "int16"}},
    {&kF64, 4, {"i4", "int4"}},
    {&kF64, 4, {"u4", "uint4"}},
}};

const Entry& entry(DType dtype) { return kEntries.at(static_cast<size_t>(dtype)); }

std::string bare_dtype_name(std::string_view text) {
  std::string name = lower_case(text);
  for (const std::string_view prefix : {"torch.", "numpy.", "np.", "jnp."}) {
    if (name.starts_with(prefix)) name.erase(0, prefix.size());
  }
  return name;
}

}  // namespace

const Format& format_of(DType dtype) { return *entry(dtype).format; }
int bit_size(DType dtype) { return entry(dtype).bits; }
std::string dtype_name(DType dtype) { return std::string(entry(dtype).spellings[0]); }

std::string long_dtype_name(DType dtype) { return std::string(entry(dtype).spellings[1]); }

std::pair<double, double> range_of(DType dtype) {
  if (dtype == DType::kBool) return {0, 1};
  if (is_unsigned(dtype)) return {0, std::ldexp(1.0, bit_size(dtype)) - 1};
  const double half = std::min(std::ldexp(0.5, bit_size(dtype)), 0x1p53);
  return {-half, half - 1};
}

std::vector<std::string> dtype_names() {
  auto names = collect(kEntries, [](const Entry& each) { return std::string(each.spellings[0]); });
  names.insert(names.end(), {"c64", "c128"});
  return names;
}

std::optional<DType> parse_dtype(std::string_view text) {
  const std::string name = bare_dtype_name(text);
  for (size_t i = 0; i < kEntries.size() && !name.empty(); ++i) {
    if (contains(kEntries[i].spellings, name)) return static_cast<DType>(i);
  }
  return std::nullopt;
}

std::string dtype_name(DType parts, bool is_complex) {
  return is_complex ? cat("c", 2 * bit_size(parts)) : dtype_name(parts);
}

std::optional<DType> parse_complex_dtype(std::string_view text) {
  const std::string name = bare_dtype_name(text);
  if (contains(std::array{"c64", "complex64", "cfloat"}, name)) return DType::kF32;
  if (contains(std::array{"c128", "complex128", "cdouble"}, name)) return DType::kF64;
  return std::nullopt;
}

std::optional<Format> parse_format(std::string_view text) {
  if (lower_case(text) == kTF32.name) return kTF32;
  const std::optional<DType> dtype = parse_dtype(text);
  if (!dtype || !is_float(*dtype)) return std::nullopt;
  return format_of(*dtype);
}

}  // namespace opcheck
