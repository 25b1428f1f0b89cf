// NumPy's .npy files: header versions 1 to 3, both byte orders, C and Fortran order.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "ops/tensor/array.h"
#include "ops/tensor/dtype.h"

namespace opcheck {

struct NpyArray {
  Values values;
  std::optional<DType> dtype;  // none for integers that take their tensor's dtype, such as int8
  size_t integer_bytes = 0;    // of each element, if they were read as integers
  bool is_complex = false;
};

struct NpyHeader {
  std::string code;  // of the element type, such as "f4"
  Shape shape;
  bool is_big_endian = false;
  bool is_fortran = false;
  size_t bytes = 0;
};

// `bytes` need only begin the file.
NpyHeader parse_npy_header(std::string_view bytes);

// NumPy saves bf16 and fp8 as raw bytes. Two are read as bf16; one is read as `raw`, if that is an
// fp8 type. With `as_bits`, integers are the bits of `raw`.
NpyArray parse_npy(std::string_view bytes, DType raw, bool as_bits = false);
// The same for little-endian, row-major elements alone. `code` is NumPy's, such as "f4".
NpyArray decode_array(std::string_view code, std::string data, const Shape& shape, DType raw,
                      bool as_bits);

// bf16 and fp8 are written as f32, which holds them exactly and which plain NumPy can read.
std::string npy_bytes(const Values& values, DType dtype, bool is_complex = false);

}  // namespace opcheck
