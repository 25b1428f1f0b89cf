#include "ops/tensor/storage.h"

#include <cstring>

namespace opcheck {
namespace {

template <class Stored>
struct NativeCodec {
  using Bits = Stored;
  static double decode(Bits bits) { return static_cast<double>(bits); }
  static Bits encode(double x) { return static_cast<Bits>(x); }
};

// Sign, exponent and fraction, as IEEE 754 lays them out.
template <class Word, const Format& kFormat, int kBits = 8 * sizeof(Word)>
struct NarrowCodec {
  using Bits = Word;
  static constexpr int kFraction = kFormat.fraction_bits;
  static constexpr int kSignBit = kBits - 1;
  static constexpr uint64_t kNaNBits = (uint64_t{1} << kSignBit) - 1;
  static constexpr uint64_t kInfinityBits = kNaNBits >> kFraction << kFraction;
  static constexpr uint64_t kRebias = uint64_t{1022 + kFormat.min_exponent} << kFraction;
  static constexpr double kNormal =
      std::bit_cast<double>(uint64_t{1023 + kFormat.min_exponent} << 52);

  static double decode(Bits bits) {
    const uint64_t size = bits & kNaNBits;
    const bool subnormal = size >> kFraction == 0;
    // A subnormal is read as if it had a leading one, which is then taken off.
    double x = std::bit_cast<double>((size + kRebias + (subnormal ? 1U << kFraction : 0))
                                     << (52 - kFraction)) -
               (subnormal ? kNormal : 0);
    if (kFormat.has_infinity && size == kInfinityBits) x = kInfinity;
    if (kFormat.has_nan && (kFormat.has_infinity ? size > kInfinityBits : size == kNaNBits))
      x = kNaN;
    return ((bits >> kSignBit) & 1) != 0 ? -x : x;
  }

  static Bits encode(double x) {
    const double size = std::abs(round_to(kFormat, x));
    const bool subnormal = size < kNormal;
    uint64_t bits =
        (std::bit_cast<uint64_t>(subnormal ? size + kNormal : size) >> (52 - kFraction)) - kRebias -
        (subnormal ? 1U << kFraction : 0);
    if (size == kInfinity) bits = kInfinityBits;
    if (std::isnan(size)) bits = kFormat.has_nan ? kNaNBits : 0;
    return static_cast<Bits>(bits | (std::bit_cast<uint64_t>(x) >> 63 << kSignBit));
  }
};

// An exponent alone.
struct ScaleCodec {
  using Bits = uint8_t;
  static double decode(Bits bits) { return bits == 255 ? kNaN : std::ldexp(1.0, bits - 127); }
  static Bits encode(double x) {
    const double power = round_to(kF8E8M0, x);
    return x >= 0 && !std::isnan(power) ? std::ilogb(std::abs(power)) + 127 : 255;
  }
};

template <int kSign>
struct NibbleCodec {
  using Bits = uint8_t;
  static double decode(Bits bits) { return ((bits & 15) ^ kSign) - kSign; }
  static Bits encode(double x) { return std::isnan(x) ? 0 : static_cast<int>(x) & 15; }
};

// A code that is not defined, as that of 0 / 0, is stored as 0.
template <class Stored>
struct IntegerCodec : NativeCodec<Stored> {
  static Stored encode(double x) { return static_cast<Stored>(std::isnan(x) ? 0 : x); }
};

// A stride that is known to be 1 lets the loop vectorise.
template <class Use>
void with_unit_stride(int64_t stride, const Use& use) {
  stride == 1 ? use(std::integral_constant<int64_t, 1>()) : use(stride);
}

template <class Use>
void with_codec(DType dtype, const Use& use) {
  switch (dtype) {
    case DType::kF64: return use(NativeCodec<double>{});
    case DType::kF32: return use(NativeCodec<float>{});
    case DType::kF16: return use(NarrowCodec<uint16_t, kF16>{});
    case DType::kBF16: return use(NarrowCodec<uint16_t, kBF16>{});
    case DType::kF8E4M3: return use(NarrowCodec<uint8_t, kF8E4M3>{});
    case DType::kF8E5M2: return use(NarrowCodec<uint8_t, kF8E5M2>{});
    case DType::kF8E8M0: return use(ScaleCodec{});
    case DType::kF6E2M3: return use(NarrowCodec<uint8_t, kF6E2M3, 6>{});
    case DType::kF6E3M2: return use(NarrowCodec<uint8_t, kF6E3M2, 6>{});
    case DType::kF4E2M1: return use(NarrowCodec<uint8_t, kF4E2M1, 4>{});
    case DType::kI4: return use(NibbleCodec<8>{});
    case DType::kU4: return use(NibbleCodec<0>{});
    case DType::kI32: return use(IntegerCodec<int32_t>{});
    case DType::kI64: return use(IntegerCodec<int64_t>{});
    case DType::kI16: return use(IntegerCodec<int16_t>{});
    case DType::kI8: return use(IntegerCodec<int8_t>{});
    case DType::kU8:
    case DType::kBool: return use(IntegerCodec<uint8_t>{});
  }
}

bool is_kept_compact(DType dtype, const Shape& shape) {
  return is_float(dtype) && dtype != DType::kF64 && element_count(shape) >= kLeastCompact;
}

}  // namespace

void for_each_run(const Shape& shape, const Shape& strides,
                  const std::function<void(int64_t, int64_t, int64_t, int64_t)>& visit) {
  const int64_t size = element_count(shape);
  if (size == 0) return;
  if (are_dense_strides(strides, shape)) {
    parallel_for(size, detail::kThreadGrain,
                 [&](int64_t begin, int64_t end) { visit(begin, begin, end - begin, 1); });
    return;
  }
  for (int64_t position = 0; position < size; position += shape.back()) {
    int64_t offset = 0;
    int64_t rest = position;
    for (size_t i = shape.size(); i-- > 0; rest /= shape[i]) offset += rest % shape[i] * strides[i];
    visit(position, offset, shape.back(), strides.back());
  }
}

template <class T>
Array<T> load(const TensorView& tensor) {
  if (tensor.data == nullptr) return {};
  if (is_packed(tensor.dtype) && !tensor.unpacked) {
    std::vector<std::byte> codes(element_count(tensor.shape) + 1);
    for (size_t i = 0; i + 1 < codes.size(); i += 2) {
      codes[i] = tensor.data[i / 2];
      codes[i + 1] = tensor.data[i / 2] >> 4;
    }
    return load<T>({codes.data(), tensor.dtype, tensor.shape, tensor.strides, true});
  }
  Array<T> values(tensor.shape);
  with_codec(tensor.dtype, [&]<class Codec>(Codec) {
    for_each_run(tensor.shape, tensor.strides,
                 [&](int64_t position, int64_t offset, int64_t count, int64_t stride) {
                   const auto* in = reinterpret_cast<const Codec::Bits*>(tensor.data) + offset;
                   T* __restrict out = values.data() + position;
                   with_unit_stride(stride, [=](auto step) {
                     for (int64_t i = 0; i < count; ++i)
                       out[i] = static_cast<T>(Codec::decode(in[i * step]));
                   });
                 });
  });
  return values;
}

template <class T>
void store(const Array<T>& values, const TensorView& tensor) {
  ensure(values.shape() == tensor.shape, "store: shapes differ");
  if (is_packed(tensor.dtype) && !tensor.unpacked) {
    std::vector<std::byte> codes(values.size() + 1);
    store(values, {codes.data(), tensor.dtype, tensor.shape, tensor.strides, true});
    for (size_t i = 0; i + 1 < codes.size(); i += 2)
      tensor.data[i / 2] = codes[i] | (codes[i + 1] << 4);
    return;
  }
  with_codec(tensor.dtype, [&]<class Codec>(Codec) {
    for_each_run(tensor.shape, tensor.strides,
                 [&](int64_t position, int64_t offset, int64_t count, int64_t stride) {
                   const auto block = [&](int64_t at, int64_t length, const T* in) {
                     auto* __restrict out = reinterpret_cast<Codec::Bits*>(tensor.data) + offset +
                                            ((at - position) * stride);
                     with_unit_stride(stride, [=](auto step) {
                       for (int64_t i = 0; i < length; ++i) out[i * step] = Codec::encode(in[i]);
                     });
                   };
                   detail::for_blocks(position, position + count, block, values);
                 });
  });
}

Values load_to_keep(const TensorView& tensor) {
  return tensor.data != nullptr && is_kept_compact(tensor.dtype, tensor.shape)
             ? Values::compact(load<float>(tensor))
             : load<double>(tensor);
}

Values reinterpreted(const Values& values, DType from, DType to, const Shape& shape) {
  std::vector<double> room(values.size() + 1);
  auto* bytes = reinterpret_cast<std::byte*>(room.data());
  store(values, {bytes, from, values.shape(), dense_strides(values.shape())});
  return load<double>({bytes, to, shape, dense_strides(shape)});
}

Values stored_as(const Values& values, DType dtype) {
  if (is_code_float(dtype)) return reinterpreted(values, dtype, dtype, values.shape());
  if (dtype == DType::kF32 && values.is_compact() && values.floats().is_dense()) return values;
  if (is_kept_compact(dtype, values.shape()))
    return Values::compact(map_to<float>(
        [format = format_of(dtype)](double x) { return round_to(format, x); }, values));
  if (is_float(dtype)) return rounded(values, format_of(dtype));
  if (dtype == DType::kBool) return map([](double x) { return x != 0; }, values);
  const auto [least, most] = range_of(dtype);
  return map([=](double x) { return std::clamp(std::floor(x), least, most); }, values);
}

template Array<float> load(const TensorView&);
template Array<double> load(const TensorView&);
template void store(const Array<float>&, const TensorView&);
template void store(const Array<double>&, const TensorView&);

}  // namespace opcheck
