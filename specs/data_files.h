// Tensors in files: .npy, NumPy's .npz archives, and safetensors.
#pragma once

#include "ops/tensor/npy.h"

namespace opcheck {

// The tensors of a file, or of a folder of .npy files. Only one that is asked for is read.
class TensorFile {
 public:
  struct Header {
    Shape shape;
    bool holds_floats = false;  // of 16 bits or more
  };

  // Throws Error, which names the file. So do the other functions.
  explicit TensorFile(std::filesystem::path path);

  const std::vector<std::string>& names() const { return names_; }
  Header header(size_t i) const;
  // `raw` and `as_bits` are as for parse_npy.
  NpyArray read(size_t i, DType raw = DType::kF32, bool as_bits = false) const;

  class Reader;

 private:
  std::filesystem::path file_of(size_t i) const;

  std::filesystem::path path_;
  std::vector<std::string> names_;
  std::shared_ptr<const Reader> reader_;
};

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
