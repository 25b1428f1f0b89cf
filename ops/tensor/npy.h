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
  std::optional<DType> dtype;  // none for a type that kernels do not get, such as int8
};

// NumPy saves bf16 and fp8 as raw bytes. Two are read as bf16; one is read as `raw`, if that is an
// fp8 type.
NpyArray parse_npy(std::string_view bytes, DType raw);
NpyArray read_npy(const std::filesystem::path& path, DType raw);

// bf16 and fp8 are written as f32, which holds them exactly and which plain NumPy can read.
std::string npy_bytes(const Values& values, DType dtype);

}  // namespace opcheck
