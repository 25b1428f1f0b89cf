// A view of a tensor of 8 bits or fewer: fp8, fp6, fp4, e8m0 and small integers. Optional; C++17 or
// CUDA; nothing to link.
//
//   const opcheck::Codes w(call.tensor("w"));
//   for (int64_t i = 0; i < w.size(); ++i) out[i] = w[i] * scale[i / 32];
#ifndef OPCHECK_CODES_H
#define OPCHECK_CODES_H

#include <opcheck/view.h>

namespace opcheck {

// Elements by their row-major position, whatever the layout and the packing.
class Codes {
 public:
  explicit Codes(const opcheck_tensor& tensor)
      : bytes_(as_bytes(tensor)), type_(tensor.dtype.code), bits_(tensor.dtype.bits) {
    require(bits_ <= 8, "a dtype of 8 bits or fewer");
  }

  OPCHECK_ANYWHERE explicit operator bool() const { return static_cast<bool>(bytes_); }
  OPCHECK_ANYWHERE int64_t size() const { return bytes_.size(); }
  OPCHECK_ANYWHERE int64_t size(int axis) const { return bytes_.size(axis); }

  OPCHECK_ANYWHERE int code(int64_t i) const {
    return (bits_ == 4 ? bytes_.data()[i / 2] >> (i % 2 * 4) : bytes_[i]) & ((1 << bits_) - 1);
  }
  // Two elements of 4 bits share a byte, so one thread must write both.
  OPCHECK_ANYWHERE void set_code(int64_t i, int code) const {
    const int shift = bits_ == 4 ? static_cast<int>(i % 2 * 4) : 0;
    uint8_t& byte = bits_ == 4 ? bytes_.data()[i / 2] : bytes_[i];
    byte = static_cast<uint8_t>((bits_ == 4 ? byte & (0xF0 >> shift) : 0) |
                                ((code & ((1 << bits_) - 1)) << shift));
  }

  OPCHECK_ANYWHERE float operator[](int64_t i) const { return value_of(code(i)); }
  // Rounds to nearest, with ties to even, and saturates.
  OPCHECK_ANYWHERE void set(int64_t i, float x) const { set_code(i, code_of(x)); }

  OPCHECK_ANYWHERE float value_of(int code) const {
    const int sign = 1 << (bits_ - 1);
    if (is_integer()) return static_cast<float>(type_ == OPCHECK_INT ? (code ^ sign) - sign : code);
    if (type_ == OPCHECK_FLOAT8_E8M0) return code == 255 ? NAN : std::ldexp(1.0F, code - 127);
    const int magnitude = code & (sign - 1);
    const int field = magnitude >> fraction_bits() > 0 ? (magnitude >> fraction_bits()) - 1 : 0;
    float size = std::ldexp(static_cast<float>(magnitude - (field << fraction_bits())),
                            field + min_exponent() - fraction_bits());
    if (magnitude > largest_code()) size = magnitude == 124 ? INFINITY : NAN;
    return code == magnitude ? size : -size;
  }

  OPCHECK_ANYWHERE int code_of(float x) const {
    const int sign = 1 << (bits_ - 1);
    if (is_integer()) {
      const auto lowest = static_cast<float>(type_ == OPCHECK_INT ? -sign : 0);
      const float largest = lowest + static_cast<float>((2 * sign) - 1);
      return static_cast<int>(std::fmin(std::fmax(std::rint(x), lowest), largest)) &
             ((2 * sign) - 1);
    }
    const bool is_scale = type_ == OPCHECK_FLOAT8_E8M0;
    if (x != x || (is_scale && x < 0)) return bits_ < 8 ? 0 : (is_scale ? 255 : 127);
    const float size = std::fmin(std::fabs(x), value_of(largest_code()));
    int exponent = 0;
    const float fraction = std::frexp(size, &exponent);
    if (is_scale) return size < 0x1p-127F ? 0 : exponent + (fraction < 0.75F ? 126 : 127);
    exponent = size == 0 || exponent - 1 < min_exponent() ? min_exponent() : exponent - 1;
    // The leading one carries into the exponent's field, and so does rounding up.
    const int magnitude =
        static_cast<int>(std::rint(std::ldexp(size, fraction_bits() - exponent))) +
        ((exponent - min_exponent()) << fraction_bits());
    return magnitude | (std::signbit(x) ? sign : 0);
  }

 private:
  static View<uint8_t> as_bytes(opcheck_tensor tensor) {
    tensor.dtype = {OPCHECK_UINT, 8, 1};
    return View<uint8_t>(tensor);
  }
  OPCHECK_ANYWHERE bool is_integer() const { return type_ < OPCHECK_FLOAT8_E4M3FN; }
  OPCHECK_ANYWHERE int fraction_bits() const {
    if (type_ == OPCHECK_FLOAT4_E2M1) return 1;
    return type_ == OPCHECK_FLOAT8_E4M3FN || type_ == OPCHECK_FLOAT6_E2M3 ? 3 : 2;
  }
  OPCHECK_ANYWHERE int min_exponent() const { return 2 - (1 << (bits_ - 2 - fraction_bits())); }
  OPCHECK_ANYWHERE int largest_code() const {
    if (bits_ < 8) return (1 << (bits_ - 1)) - 1;
    return type_ == OPCHECK_FLOAT8_E8M0 ? 254 : (type_ == OPCHECK_FLOAT8_E5M2 ? 123 : 126);
  }

  View<uint8_t> bytes_;
  int type_;
  int bits_;
};

}  // namespace opcheck

#endif
