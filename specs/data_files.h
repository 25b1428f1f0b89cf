// Tensors in files: .npy, NumPy's .npz archives, and safetensors.
#pragma once

#include "ops/tensor/npy.h"

namespace opcheck {

struct TensorInFile {
  std::filesystem::path file;
  std::string name;         // in a file of several
  bool is_stated = false;   // else the name is the input's, and a file's only tensor will do too
  DType raw = DType::kF32;  // as for parse_npy
  bool as_bits = false;     // integers are the bits of `raw`

  auto operator<=>(const TensorInFile&) const = default;
};

// Throws Error, which names the file.
NpyArray read_tensor_file(const TensorInFile& wanted);

}  // namespace opcheck
