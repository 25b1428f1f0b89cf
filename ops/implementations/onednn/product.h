// Matrix products on oneDNN's matmul primitive.
#pragma once

#include <opcheck/view.h>

#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <optional>
#include <vector>

namespace opcheck::onednn {

using Dims = dnnl::memory::dims;
using Type = dnnl::memory::data_type;

// A strided tensor, in the caller's memory or in its own.
struct Tensor {
  void* data = nullptr;
  Type type = Type::f32;
  Dims shape;
  Dims strides;
  std::shared_ptr<std::vector<float>> owned;

  explicit Tensor(const opcheck_tensor& tensor);
  // Dense and zero.
  Tensor(Dims shape, Type type);

  int64_t size() const;
  // With the last two axes swapped, if `swap`.
  Tensor transposed(bool swap = true) const;
  // Copies first if it is not dense.
  Tensor reshaped(const Dims& to) const;
  Tensor as(Type wanted) const;
  dnnl::memory memory() const;
};

// oneDNN's reorder: any strides to any strides, with conversion.
void copy(const Tensor& from, const Tensor& to);

struct Epilogue {
  float alpha = 1;
  std::optional<Tensor> addend;  // of the result's rank; it broadcasts
  std::optional<dnnl::algorithm> activation;
};

// activation(alpha a b + addend), as one primitive. The operands have one rank, and batches
// broadcast.
Tensor product(const Tensor& a, const Tensor& b, Type type, const Epilogue& epilogue = {});

// The cotangent times the activation's slope at z, in f32.
Tensor activation_backward(dnnl::algorithm activation, const Tensor& z, const Tensor& cotangent);

// Undoes a broadcast from `shape`, which has the same rank, and scales. In f32.
Tensor sum_to(const Tensor& x, const Dims& shape, float scale = 1);

}  // namespace opcheck::onednn
