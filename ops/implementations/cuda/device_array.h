// Arrays on a GPU: strided views as on the host, in any dtype, and generated kernels over them.
#pragma once

#include <set>

#include "ops/implementations/cuda/gpu.h"
#include "ops/implementations/implementation.h"

namespace opcheck::cuda {

// One call's surroundings.
struct Context {
  Gpu& gpu;
  Settings settings;
  DType working = DType::kF32;  // what kernels compute in
  DType operand = DType::kF32;  // what matrix products multiply
  std::set<std::string> paths;  // what ran, for the report
};

class DeviceArray {
 public:
  // No array: stands for an absent tensor.
  DeviceArray() = default;
  // Memory that someone else owns.
  DeviceArray(Context& context, TensorView view) : context_(&context), view_(std::move(view)) {}
  // Dense and poisoned.
  DeviceArray(Context& context, const Shape& shape, DType dtype);

  explicit operator bool() const { return view_.data != nullptr; }
  Context& context() const { return *context_; }
  std::byte* data() const { return view_.data; }
  DType dtype() const { return view_.dtype; }
  const Shape& shape() const { return view_.shape; }
  const Shape& strides() const { return view_.strides; }
  int64_t size() const { return element_count(shape()); }

  // A dense copy in new memory.
  DeviceArray copy(DType dtype) const;
  // The memory of a dense array, as another.
  DeviceArray as(DType dtype, const Shape& shape) const;
  DeviceArray reshaped(const Shape& to) const;
  DeviceArray permuted(const Shape& order) const;
  DeviceArray expanded(const Shape& to) const;
  DeviceArray sliced(const Slice& slice) const;
  DeviceArray transposed() const { return permuted(matrix_transposition(shape().size())); }

 private:
  DeviceArray view(Shape shape, Shape strides) const;

  Context* context_ = nullptr;
  TensorView view_;
  std::shared_ptr<std::byte> owned_;
};

// A kernel, by what it does to each element.
struct Step {
  std::string text;  // C++, in a, b, c, number, index and, for a fold, total and k
  double number = 0;
  double start = 0;  // of a fold's total
};

// Writes the step's result on `operands`, which have the shape of `result`.
void compute_into(const DeviceArray& result, const Step& step,
                  const std::vector<DeviceArray>& operands);
// The same in new memory: in `dtype`, or in the working precision if that is narrower.
DeviceArray computed(const Step& step, const std::vector<DeviceArray>& operands,
                     DType dtype = DType::kF64);
DeviceArray constant(Context& context, const Shape& shape, double value);

// In an array, every element has a byte or more. These two pack and unpack, as kernels have it.
DeviceArray bytes_of(const DeviceArray& x, DType dtype);
DeviceArray from_bytes(const DeviceArray& bytes, DType dtype, const Shape& shape);

// `values` must outlive the call.
DeviceArray uploaded(Context& context, const Values& values);

// Runs the step along the last axis of the operands, and gives each final total.
DeviceArray folded(const Step& step, const std::vector<DeviceArray>& operands);
// Runs it along `axis`, where it may get(i) and put(i, value) the elements of that line of
// `target`.
void walk_lines(const DeviceArray& target, int64_t axis, const Step& step,
                std::vector<DeviceArray> operands);
DeviceArray gathered(const DeviceArray& x, const DeviceArray& places, int64_t axis);

// Reductions keep their axes, at size 1.
DeviceArray sum_over(const DeviceArray& x, Axes axes);
DeviceArray max_over(const DeviceArray& x, Axes axes);
// [B, M, K] by [B, K, N], with one thread for each element of the result.
DeviceArray plain_product(const DeviceArray& a, const DeviceArray& b);

}  // namespace opcheck::cuda
