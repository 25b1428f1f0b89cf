// Typed views over plugin.h. Optional; C++17 or CUDA; nothing to link.
//
//   template <class T>
//   int relu(const opcheck::KernelCall& call) {
//     const auto x = call.input<T>("x");  // or by its slot, 0
//     const auto out = call.output<T>("out");
//     for (int64_t i = 0; i < x.size(); ++i) out[i] = x[i] < 0 ? T(0) : x[i];
//     return OPCHECK_OK;
//   }
//   OPCHECK_KERNEL(opcheck_relu, relu)
//
// For a kernel that takes pointers and sizes:  my_relu(call["out"], call["x"], call["N"]);
#ifndef OPCHECK_VIEW_H
#define OPCHECK_VIEW_H

#include <opcheck/plugin.h>

#include <cmath>
#include <complex>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#ifdef __CUDACC__
#define OPCHECK_ANYWHERE __host__ __device__
#else
#define OPCHECK_ANYWHERE
#endif

struct __nv_bfloat16;
struct float2;
struct double2;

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

// Any other type counts as the IEEE float of its size, unless this is specialised for it.
template <class T>
inline constexpr int kTypeCode = std::is_integral_v<T> ? OPCHECK_INT : OPCHECK_FLOAT;
template <>
inline constexpr int kTypeCode<uint8_t> = OPCHECK_UINT;
template <>
inline constexpr int kTypeCode<bool> = OPCHECK_BOOL;
template <>
inline constexpr int kTypeCode<BFloat16> = OPCHECK_BFLOAT;
template <>
inline constexpr int kTypeCode<__nv_bfloat16> = OPCHECK_BFLOAT;
// The complex numbers of C++, FFTW, CUDA and C.
template <class T>
inline constexpr int kTypeCode<std::complex<T>> = OPCHECK_COMPLEX;
template <class T>
inline constexpr int kTypeCode<T[2]> = OPCHECK_COMPLEX;  // NOLINT(modernize-avoid-c-arrays)
template <>
inline constexpr int kTypeCode<float2> = OPCHECK_COMPLEX;
template <>
inline constexpr int kTypeCode<double2> = OPCHECK_COMPLEX;
#if defined(__GNUC__) && !defined(__CUDACC__)
__extension__ template <>
inline constexpr int kTypeCode<__complex__ float> = OPCHECK_COMPLEX;
__extension__ template <>
inline constexpr int kTypeCode<__complex__ double> = OPCHECK_COMPLEX;
#endif

template <class T>
bool holds(const opcheck_tensor& tensor) {
  return tensor.dtype.code == kTypeCode<T> && tensor.dtype.bits == 8 * sizeof(T);
}

// As a spec spells it.
inline std::string type_name(int code, size_t bits) {
  switch (code) {
    case OPCHECK_INT: return "i" + std::to_string(bits);
    case OPCHECK_UINT: return "u" + std::to_string(bits);
    case OPCHECK_BFLOAT: return "bf" + std::to_string(bits);
    case OPCHECK_COMPLEX: return "c" + std::to_string(bits);
    case OPCHECK_BOOL: return "bool";
    case OPCHECK_FLOAT8_E4M3FN: return "f8e4m3fn";
    case OPCHECK_FLOAT8_E5M2: return "f8e5m2";
    case OPCHECK_FLOAT8_E8M0: return "f8e8m0";
    case OPCHECK_FLOAT6_E2M3: return "f6e2m3";
    case OPCHECK_FLOAT6_E3M2: return "f6e3m2";
    case OPCHECK_FLOAT4_E2M1: return "f4e2m1";
    default: return "f" + std::to_string(bits);
  }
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

class Argument;

// A name that the call does not have throws std::invalid_argument, which fails the case.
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

  // From order 1, this also finds what order 0 gave and saved.
  template <class T>
  View<const T> input(std::string_view name) const {
    const opcheck_tensor* found = find(name, inputs, input_names, n_inputs);
    return View<const T>(typed<T>(name, found != nullptr ? found : find_saved(name), "input"));
  }
  template <class T>
  View<T> output(std::string_view name) const {
    return View<T>(typed<T>(name, find(name, outputs, output_names, n_outputs), "output"));
  }
  template <class T>
  View<const T> saved_output(std::string_view name) const {
    return View<const T>(typed<T>(name, find_saved(name), "saved tensor"));
  }

  // A tensor's data, a dimension or an attribute: whichever the parameter that it is passed to
  // takes. A gradient that is not wanted gets memory all the same; an absent input is null.
  Argument operator[](const char* name) const;

  const opcheck_tensor& tensor(const char* name) const {
    require_names();
    const opcheck_tensor* found = opcheck_tensor_named(this, name);
    if (found == nullptr) refuse("tensor", name);
    return *found;
  }

  // What call[name] gives a T*. A void* takes any dtype, a uint16_t* any of 16 bits, and a uint8_t*
  // any of 8 or fewer.
  template <class T>
  T* data(const char* name) const {
    const opcheck_tensor& found = tensor(name);
    using Plain = std::remove_cv_t<T>;
    if constexpr (!std::is_void_v<T>) {
      const bool takes_bits = (std::is_same_v<Plain, uint16_t> && found.dtype.bits == 16) ||
                              (std::is_same_v<Plain, uint8_t> && found.dtype.bits <= 8);
      if (!takes_bits) typed<Plain>(name, &found, "");
    }
    for (int slot = 0; slot < n_outputs; ++slot) {
      if (&found == &outputs[slot]) return static_cast<T*>(writable(this, slot));
    }
    return static_cast<T*>(found.data);
  }

  int64_t dim(const char* name) const {
    require_names();
    const int64_t found = opcheck_dim_named(this, name);
    if (found < 0) refuse("dimension", name);
    return found;
  }

  // The leading dimension of a matrix: the stride of its rows, or of its columns if it is
  // column-major.
  int64_t ld(const char* name) const {
    const opcheck_tensor& found = tensor(name);
    require(found.ndim >= 2, "matrices");
    const int64_t* last = found.strides + found.ndim - 1;
    return last[0] > 1 ? last[0] : last[-1];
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

 private:
  void require_names() const {
    if (size < sizeof(opcheck_call)) throw std::invalid_argument("names need opcheck 0.2");
  }

  const opcheck_tensor* find(std::string_view name, const opcheck_tensor* tensors,
                             const char* const* names, int count) const {
    require_names();
    for (int i = 0; i < count; ++i) {
      if (name == names[i]) return &tensors[i];
    }
    return nullptr;
  }
  const opcheck_tensor* find_saved(std::string_view name) const {
    return find(name, saved, saved_names, n_saved);
  }

  // The dtype of a gradient counts even if it is not wanted, since it may be given memory.
  template <class T>
  const opcheck_tensor& typed(std::string_view name, const opcheck_tensor* found,
                              const char* kind) const {
    if (found == nullptr) refuse(kind, name);
    if (holds<T>(*found) || (found->data == nullptr && found->ndim == 0)) return *found;
    throw Unsupported(std::string(name) + " is " + type_name(found->dtype.code, found->dtype.bits) +
                      ", but this kernel takes it as " + type_name(kTypeCode<T>, 8 * sizeof(T)));
  }

  [[noreturn]] void refuse(const char* kind, std::string_view name) const {
    std::string text = std::string("there is no ") + kind + " \"" + std::string(name) + "\".";
    const auto list = [&text](const char* title, int count, auto name_of) {
      for (int i = 0; i < count; ++i)
        text += std::string(i == 0 ? title : ", ") + name_of(i) + (i + 1 == count ? "." : "");
    };
    list(" Inputs: ", n_inputs, [this](int i) { return input_names[i]; });
    list(" Outputs: ", n_outputs, [this](int i) { return output_names[i]; });
    list(" Saved: ", n_saved, [this](int i) { return saved_names[i]; });
    list(" Dimensions: ", n_dims, [this](int i) { return dims[i].name; });
    list(" Attributes: ", n_attrs, [this](int i) { return attrs[i].name; });
    throw std::invalid_argument(text);
  }
};

// What call["name"] gives. Pass it on at once; where a type is deduced, use `data<T>` or `dim`.
class Argument {
 public:
  Argument(const KernelCall& call, const char* name) : call_(call), name_(name) {}

  template <class T>
  operator T*() const {  // NOLINT(google-explicit-constructor)
    return call_.data<T>(name_);
  }

  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  operator T() const {  // NOLINT(google-explicit-constructor)
    for (int i = 0; i < call_.n_attrs; ++i) {
      if (std::strcmp(call_.attrs[i].name, name_) == 0) return static_cast<T>(call_.number(name_));
    }
    if (std::is_same_v<T, bool> && opcheck_tensor_named(&call_, name_) != nullptr)
      return static_cast<T>(opcheck_data_named(&call_, name_) != nullptr);
    return static_cast<T>(call_.dim(name_));
  }

 private:
  const KernelCall& call_;
  const char* name_;
};

inline Argument KernelCall::operator[](const char* name) const { return {*this, name}; }

// Gives what `body` returns, and turns its exceptions into return codes.
template <class Body>
int with_return_code(const opcheck_call* raw, Body body) {
  try {
    return body(KernelCall(*raw));
  } catch (const std::exception& error) {
    static_cast<void>(std::snprintf(raw->message, raw->message_size, "%s", error.what()));
    return dynamic_cast<const Unsupported*>(&error) != nullptr ? OPCHECK_UNSUPPORTED
                                                               : OPCHECK_ERROR;
  }
}

// Calls `kernel(T{}, call)` with the first input's type, and turns exceptions into return codes.
template <class Kernel>
int dispatch(const opcheck_call* raw, Kernel kernel) {
  return with_return_code(raw, [&kernel](const KernelCall& call) -> int {
    if (holds<double>(call.inputs[0]) || holds<std::complex<double>>(call.inputs[0]))
      return kernel(double{}, call);
    if (holds<Half>(call.inputs[0])) return kernel(Half{}, call);
    if (holds<BFloat16>(call.inputs[0])) return kernel(BFloat16{}, call);
    return kernel(float{}, call);
  });
}

}  // namespace opcheck

// Exports `symbol`, which calls `function<T>(call)` for f64, f32, f16 or bf16. For a complex first
// input, T is the type of its parts.
#define OPCHECK_KERNEL(symbol, function)                                              \
  OPCHECK_EXPORT int symbol(const opcheck_call* raw) {                                \
    return opcheck::dispatch(raw, [](auto type, const opcheck::KernelCall& call) {    \
      return function<decltype(type)>(call); /* NOLINT(bugprone-macro-parentheses) */ \
    });                                                                               \
  }

#endif
