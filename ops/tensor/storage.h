// Tensors as kernels see them: typed, strided memory that someone else owns.
#pragma once

#include <cstddef>

#include "ops/tensor/array.h"
#include "ops/tensor/dtype.h"

namespace opcheck {

struct TensorView {
  std::byte* data = nullptr;  // null: the tensor is absent
  DType dtype = DType::kF32;
  Shape shape;
  Shape strides;            // in elements; dense if they are packed
  bool unpacked = false;    // elements of 4 bits have a byte each
  bool is_complex = false;  // its last axis holds the parts, side by side
};

// Calls `visit(position, offset, count, stride)` for each run of elements along the last axis:
// its row-major position, and its offset and stride in memory, in elements.
void for_each_run(const Shape& shape, const Shape& strides,
                  const std::function<void(int64_t, int64_t, int64_t, int64_t)>& visit);

// Dense; no array for an absent tensor.
template <class T>
Array<T> load(const TensorView& tensor);

// The same, but compact if it is large and floats hold it.
Values load_to_keep(const TensorView& tensor);

// As `load`, but without a copy if the tensor is already such an array.
template <class T>
Array<T> borrow(const TensorView& tensor) {
  const bool fits = tensor.data != nullptr &&
                    tensor.dtype == (sizeof(T) == 8 ? DType::kF64 : DType::kF32) &&
                    are_dense_strides(tensor.strides, tensor.shape) &&
                    reinterpret_cast<uintptr_t>(tensor.data) % 64 == 0;
  return fits ? Array<T>::borrowed(reinterpret_cast<T*>(tensor.data), tensor.shape)
              : load<T>(tensor);
}

// Rounds each element once, to nearest.
template <class T>
void store(const Array<T>& values, const TensorView& tensor);

template <class T>
Array<T> rounded(const Array<T>& values, const Format& format) {
  if (format.holds(sizeof(T) == 4 ? kF32 : kF64)) return values;
  return map([format](T x) { return round_to(format, x); }, values);
}

// The same bits as another dtype, in row-major order. The bits of both must be as many.
Values reinterpreted(const Values& values, DType from, DType to, const Shape& shape);

// The values that a tensor of this dtype holds after `values` are stored in it. Many floats are
// compact.
Values stored_as(const Values& values, DType dtype);

}  // namespace opcheck
