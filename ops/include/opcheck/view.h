// Typed views over plugin.h. Optional; C++17 or CUDA; nothing to link.
//
//   template <class T>
//   int relu(const opcheck::KernelCall& call) {
//     const auto x = call.input<T>(0);
//     const auto out = call.output<T>(0);
//     for (int64_t i = 0; i < x.size(); ++i) out[i] = x[i] < 0 ? T(0) : x[i];
//     return OPCHECK_OK;
//   }
//   OPCHECK_KERNEL(opcheck_relu, relu)
#ifndef OPCHECK_VIEW_H
#define OPCHECK_VIEW_H

#include <opcheck/plugin.h>

#include <cmath>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#ifdef __CUDACC__
#define OPCHECK_ANYWHERE __host__ __device__
#else
#define OPCHECK_ANYWHERE
#endif

namespace opcheck {

// A 16-bit float for storage. It converts to float, and from float with rounding to nearest.
template <int kFractionBits>
class Narrow {
 public:
  Narrow() = default;
  OPCHECK_ANYWHERE Narrow(float x) {  // NOLINT(google-explicit-constructor)
    const float size = std::fabs(x);
    int exponent = 0;
    std::frexp(size, &exponent);
    exponent = size == 0 || exponent - 1 < kLowest ? kLowest : exponent - 1;
    // The leading one carries into the exponent's field, and so does rounding up.
    const float code = std::rint(std::ldexp(size, kFractionBits - exponent)) +
                       static_cast<float>((exponent - kLowest) * kOne);
    const int magnitude = code < kInfinite ? static_cast<int>(code) : kInfinite;
    bits_ = static_cast<uint16_t>((x != x ? 0x7FFF : magnitude) | (std::signbit(x) ? 0x8000 : 0));
  }

  OPCHECK_ANYWHERE operator float() const {  // NOLINT(google-explicit-constructor)
    const int magnitude = bits_ & 0x7FFF;
    // Moved into a float's fields, it lacks only the difference of the two biases.
    const auto moved = static_cast<uint32_t>(magnitude) << (23 - kFractionBits);
    float size = 0;
    memcpy(&size, &moved, sizeof size);
    if (kLowest == -14)
      size = magnitude < kOne ? static_cast<float>(magnitude) * 0x1p-24F : size * 0x1p112F;
    if (magnitude >= kInfinite) size = magnitude == kInfinite ? INFINITY : NAN;
    return bits_ == magnitude ? size : -size;
  }

 private:
  static constexpr int kOne = 1 << kFractionBits;
  static constexpr int kInfinite = 0x8000 - kOne;
  static constexpr int kLowest = 2 - (1 << (14 - kFractionBits));  // exponent of a normal number
  uint16_t bits_;
};

using Half = Narrow<10>;
using BFloat16 = Narrow<7>;

// What a kernel for T should compute in.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class T>
bool holds(const opcheck_tensor& tensor) {
  int code = std::is_integral_v<T> ? OPCHECK_INT : OPCHECK_FLOAT;
  if (std::is_same_v<T, uint8_t>) code = OPCHECK_UINT;
  if (std::is_same_v<T, bool>) code = OPCHECK_BOOL;
  if (std::is_same_v<T, BFloat16>) code = OPCHECK_BFLOAT;
  return tensor.dtype.code == code && tensor.dtype.bits == 8 * sizeof(T);
}

// Thrown inside OPCHECK_KERNEL, this skips the case.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline void require(bool supported, const char* what) {
  if (!supported) throw Unsupported(std::string("this kernel needs ") + what);
}

// Elements by their coordinates, whatever the layout. It can be passed to a CUDA kernel by value.
template <class T>
class View {
 public:
  explicit View(const opcheck_tensor& tensor)
      : data_(static_cast<T*>(tensor.data)), rank_(tensor.ndim) {
    require(data_ == nullptr || holds<std::remove_const_t<T>>(tensor), "other dtypes");
    require(rank_ <= kMostAxes, "fewer axes");
    int64_t count = 1;
    for (int axis = rank_ - 1; axis >= 0; count *= shape_[axis--]) {
      shape_[axis] = tensor.shape[axis];
      strides_[axis] = tensor.strides[axis];
      dense_ = dense_ && strides_[axis] == count;
    }
  }

  // False for an absent input, or a gradient that is not wanted.
  OPCHECK_ANYWHERE explicit operator bool() const { return data_ != nullptr; }
  OPCHECK_ANYWHERE T* data() const { return data_; }
  OPCHECK_ANYWHERE int rank() const { return rank_; }
  // A negative axis counts from the end.
  OPCHECK_ANYWHERE int64_t size(int axis) const { return shape_[axis < 0 ? axis + rank_ : axis]; }
  OPCHECK_ANYWHERE int64_t stride(int axis) const {
    return strides_[axis < 0 ? axis + rank_ : axis];
  }
  OPCHECK_ANYWHERE int64_t size() const {
    int64_t count = 1;
    for (int axis = 0; axis < rank_; ++axis) count *= shape_[axis];
    return count;
  }

  // One index for each axis.
  template <class... Index>
  OPCHECK_ANYWHERE T& operator()(Index... index) const {
    int axis = 0;
    int64_t offset = 0;
    ((offset += static_cast<int64_t>(index) * strides_[axis++]), ...);
    return data_[offset];
  }

  // By row-major position.
  OPCHECK_ANYWHERE T& operator[](int64_t position) const {
    if (dense_) return data_[position];
    int64_t offset = 0;
    for (int axis = rank_ - 1; axis >= 0; position /= shape_[axis--])
      offset += position % shape_[axis] * strides_[axis];
    return data_[offset];
  }

  // With the last two axes swapped, if `swap`.
  View transposed(bool swap = true) const {
    View result = *this;
    if (!swap || rank_ < 2) return result;
    result.dense_ = false;
    std::swap(result.shape_[rank_ - 1], result.shape_[rank_ - 2]);
    std::swap(result.strides_[rank_ - 1], result.strides_[rank_ - 2]);
    return result;
  }

 private:
  static constexpr int kMostAxes = 8;
  T* data_;
  int rank_;
  bool dense_ = true;
  int64_t shape_[kMostAxes]{};    // NOLINT(modernize-avoid-c-arrays): std::array is not for devices
  int64_t strides_[kMostAxes]{};  // NOLINT(modernize-avoid-c-arrays)
};

struct KernelCall : opcheck_call {
  explicit KernelCall(const opcheck_call& call) : opcheck_call(call) {}

  template <class T>
  View<const T> input(int slot) const {
    return View<const T>(inputs[slot]);
  }
  template <class T>
  View<T> output(int slot) const {
    return View<T>(outputs[slot]);
  }
  template <class T>
  View<const T> saved_output(int slot) const {
    return View<const T>(saved[slot]);
  }

  const opcheck_attr& attribute(const char* name) const {
    for (int i = 0; i < n_attrs; ++i) {
      if (std::strcmp(attrs[i].name, name) == 0) return attrs[i];
    }
    throw std::invalid_argument(std::string("the op has no attribute ") + name);
  }
  double number(const char* name) const { return attribute(name).number; }
  bool flag(const char* name) const { return attribute(name).number != 0; }
  std::string text(const char* name) const { return attribute(name).text; }
};

// Calls `kernel(T{}, call)` with the first input's type, and turns exceptions into return codes.
template <class Kernel>
int dispatch(const opcheck_call* raw, Kernel kernel) {
  try {
    const KernelCall call(*raw);
    if (holds<double>(call.inputs[0])) return kernel(double{}, call);
    if (holds<Half>(call.inputs[0])) return kernel(Half{}, call);
    if (holds<BFloat16>(call.inputs[0])) return kernel(BFloat16{}, call);
    return kernel(float{}, call);
  } catch (const std::exception& error) {
    static_cast<void>(std::snprintf(raw->message, raw->message_size, "%s", error.what()));
    return dynamic_cast<const Unsupported*>(&error) != nullptr ? OPCHECK_UNSUPPORTED
                                                               : OPCHECK_ERROR;
  }
}

}  // namespace opcheck

// Exports `symbol`, which calls `function<T>(call)` for f64, f32, f16 or bf16.
#define OPCHECK_KERNEL(symbol, function)                                              \
  OPCHECK_EXPORT int symbol(const opcheck_call* raw) {                                \
    return opcheck::dispatch(raw, [](auto type, const opcheck::KernelCall& call) {    \
      return function<decltype(type)>(call); /* NOLINT(bugprone-macro-parentheses) */ \
    });                                                                               \
  }

#endif
