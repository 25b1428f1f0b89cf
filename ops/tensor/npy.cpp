#include "ops/tensor/npy.h"

#include <charconv>
#include <cstring>
#include <map>

#include "ops/support/text.h"
#include "ops/tensor/storage.h"

namespace opcheck {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

const std::map<std::string, DType, std::less<>>& type_codes() {
  static const std::map<std::string, DType, std::less<>> codes{
      {"f8", DType::kF64}, {"f4", DType::kF32},  {"f2", DType::kF16},  {"i4", DType::kI32},
      {"i8", DType::kI64}, {"b1", DType::kBool}, {"V2", DType::kBF16}, {"i1", DType::kI8},
      {"u1", DType::kU8},  {"i2", DType::kI16}};
  return codes;
}

uint64_t little_endian(std::string_view bytes) {
  uint64_t value = 0;
  std::memcpy(&value, bytes.data(), bytes.size());
  return value;
}

// The header's text from the value of `key` on.
std::string_view field(std::string_view header, const std::string& key) {
  const size_t name = std::min(header.find("'" + key + "'"), header.find('"' + key + '"'));
  const size_t value = header.find_first_not_of(": ", header.find(':', name));
  if (value == std::string_view::npos) throw Error(cat("its header has no '", key, "'"));
  return header.substr(value);
}

Shape parse_shape(std::string_view text) {
  const size_t close = text.find(')');
  Shape shape;
  bool valid = text.starts_with('(') && close != std::string_view::npos;
  for (size_t at = 1; valid && (at = text.find_first_not_of(", L", at)) < close;) {
    const auto [end, error] = std::from_chars(&text[at], &text[close], shape.emplace_back());
    valid = error == std::errc() && shape.back() >= 0;
    at = end - text.data();
  }
  if (!valid) throw Error("its header's shape is not a tuple of sizes");
  return shape;
}

Values decode_integers(std::string_view data, const Shape& shape, size_t width, bool is_signed) {
  const size_t unused = 64 - (8 * width);
  return generate(shape, [=](int64_t i) {
    const uint64_t bits = little_endian(data.substr(i * width, width));
    return is_signed ? static_cast<double>(static_cast<int64_t>(bits << unused) >> unused)
                     : static_cast<double>(bits);
  });
}

std::optional<DType> element_type(std::string_view code, DType raw) {
  // These are read as numbers, in whatever dtype the tensor has.
  if (contains(std::array{"i1", "i2", "u1", "u2", "u4", "u8"}, code)) return std::nullopt;
  if (const auto known = type_codes().find(code); known != type_codes().end()) return known->second;
  if (code == "V1" || code == "f1") {
    if (is_minifloat(raw) || is_packed(raw)) return raw;
    throw Error(R"(it holds raw bytes: say which fp8 type they are, as in "dtype": "f8e4m3fn")");
  }
  if (code.starts_with('O')) throw Error("it holds pickled Python objects, which are never loaded");
  throw Error(cat("its element type '", code, "' is not a number or a boolean"));
}

// That of its parts, if the code is a complex one.
std::string_view parts_code(std::string_view code) {
  return code == "c8" ? "f4" : (code == "c16" ? "f8" : code);
}

}  // namespace

NpyArray decode_array(std::string_view code, std::string data, const Shape& shape, DType raw,
                      bool as_bits) {
  if (parts_code(code) != code) {
    NpyArray parts =
        decode_array(parts_code(code), std::move(data), held_shape(shape, true), raw, as_bits);
    parts.is_complex = true;
    return parts;
  }
  std::optional<DType> dtype = element_type(code, raw);
  const size_t width = code[1] - '0';
  if (const size_t needed = element_count(shape) * width; needed > data.size()) {
    throw Error(cat("it is truncated: the shape ", shape_text(shape), " needs ", needed,
                    " bytes, and ", data.size(), " follow the header"));
  }
  const bool has_integers = code[0] == 'i' || code[0] == 'u';
  if (as_bits &&
      (width != static_cast<size_t>(byte_size(raw)) || !(has_integers || code[0] == 'V')))
    throw Error(cat("its elements are '", code, "', and cannot be the bits of ", dtype_name(raw)));
  if (as_bits) dtype = raw;
  return {dtype ? load<double>({reinterpret_cast<std::byte*>(data.data()), *dtype, shape,
                                dense_strides(shape), true})
                : decode_integers(data, shape, width, code[0] == 'i'),
          dtype, has_integers && !as_bits ? width : 0};
}

NpyHeader parse_npy_header(std::string_view bytes) {
  if (!bytes.starts_with(kMagic))
    throw Error("it is not a .npy file; save it with numpy.save, or as .npz or .safetensors");
  if (bytes.size() < 12) throw Error("it ends inside its header");
  if (bytes[6] < 1 || bytes[6] > 3) throw Error("its format version is not 1, 2 or 3");
  const size_t start = bytes[6] == 1 ? 10 : 12;
  const size_t length = little_endian(bytes.substr(8, start - 8));
  if (length > bytes.size() - start) throw Error("it ends inside its header");
  const std::string_view header = bytes.substr(start, length);

  std::string_view type = field(header, "descr");
  if (type.starts_with('[')) throw Error("it holds records, not numbers");
  type = type.substr(1, type.find(type[0], 1) - 1);
  const bool big_endian = type.starts_with('>');
  if (type.find_first_of("<>|=") == 0) type.remove_prefix(1);
  return {std::string(type), parse_shape(field(header, "shape")), big_endian,
          field(header, "fortran_order").starts_with("True"), start + length};
}

NpyArray parse_npy(std::string_view bytes, DType raw, bool as_bits) {
  auto [type, shape, big_endian, fortran, header_bytes] = parse_npy_header(bytes);
  element_type(parts_code(type), raw);
  const size_t width = parts_code(type)[1] - '0';
  std::string data(bytes.substr(header_bytes));
  for (size_t at = 0; big_endian && at + width <= data.size(); at += width) {
    std::reverse(&data[at], &data[at] + width);
  }
  if (fortran) std::ranges::reverse(shape);
  NpyArray array = decode_array(type, std::move(data), shape, raw, as_bits);
  Shape order = reversed_order(shape.size());
  if (array.is_complex) order.push_back(std::ssize(order));
  if (fortran) array.values = array.values.permuted(order).dense();
  return array;
}

std::string npy_bytes(const Values& values, DType dtype, bool is_complex) {
  if (dtype == DType::kBF16 || is_minifloat(dtype)) dtype = DType::kF32;
  if (is_packed(dtype)) dtype = DType::kI8;
  const auto code = std::ranges::find(type_codes(), dtype, [](const auto& e) { return e.second; });
  const Shape& shape = values.shape();
  const Shape stated = owners_shape(shape, is_complex);
  std::string header = cat(
      "{'descr': '<", is_complex ? cat("c", 2 * byte_size(dtype)) : code->first,
      "', 'fortran_order': False, 'shape': (", join(stated), stated.size() == 1 ? "," : "", "), }");
  header.resize((((header.size() + 10) / 64) * 64) + 53, ' ');  // The data starts at 64 n.
  header += '\n';
  std::string bytes = cat(kMagic, '\1', '\0', static_cast<char>(header.size() % 256),
                          static_cast<char>(header.size() / 256), header);
  const size_t start = bytes.size();
  bytes.resize(start + (values.size() * byte_size(dtype)));
  store(values, {reinterpret_cast<std::byte*>(&bytes[start]), dtype, shape, dense_strides(shape)});
  return bytes;
}

}  // namespace opcheck
