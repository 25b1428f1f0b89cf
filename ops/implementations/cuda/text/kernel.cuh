// The frame of every generated kernel. T and OPCHECK_STEP are defined ahead of it. Shapes and
// dtypes are arguments, so that one kernel serves a primitive, and conversions use no header.
namespace opcheck::cuda {

// The code of infinity, or else of NaN, or else the first that there is not.
inline int past_largest(const KernelOperand& x) {
  return (1 << (x.bits - 1)) - (x.has_infinity ? 1 << x.fraction_bits : x.has_nan);
}

inline float decode(int bits, const KernelOperand& x) {
  if (!x.is_signed) return bits == 255 ? __int_as_float(0x7FFFFFFF) : ldexp(1.0f, bits - 127);
  const int one = 1 << x.fraction_bits;
  const int magnitude = bits & ((1 << (x.bits - 1)) - 1);
  const int field = magnitude < one ? 0 : (magnitude >> x.fraction_bits) - 1;
  float size = ldexp(float(magnitude - field * one), field + x.min_exponent - x.fraction_bits);
  if (magnitude >= past_largest(x)) {
    size = __int_as_float(x.has_infinity && magnitude == past_largest(x) ? 0x7F800000 : 0x7FFFFFFF);
  }
  return bits == magnitude ? size : -size;
}

inline int exponent_of(T size, int least) {
  int exponent = 0;
  frexp(size, &exponent);
  return size == 0 || exponent - 1 < least ? least : exponent - 1;
}

inline int encode(T value, const KernelOperand& x) {
  const int sign = 1 << (x.bits - 1);
  const T size = fabs(value);
  const int exponent = exponent_of(size, x.min_exponent);
  const T code = rint(ldexp(size, x.fraction_bits - exponent)) +
                 T((exponent - x.min_exponent) * (1 << x.fraction_bits));
  // e8m0 has no zero, so its codes start one sooner.
  if (!x.is_signed) return value >= 0 && code < 256 ? (code < 1 ? 0 : int(code) - 1) : 255;
  if (value != value) return x.has_nan ? sign - 1 : 0;
  const int most = past_largest(x) - !x.has_nan;
  return (code < most ? int(code) : most) | (copysign(T(1), value) < 0 ? sign : 0);
}

// As ops/tensor/quantise.h. Integers have -1 fraction bits.
inline T quantised(T x, int fraction_bits, int min_exponent, T lowest, T largest, int direction,
                   bool overflows, T beyond) {
  const bool is_finite = x - x == 0;
  const int shift =
      fraction_bits < 0 || !is_finite ? 0 : fraction_bits - exponent_of(fabs(x), min_exponent);
  const T steps = ldexp(fabs(x), shift);
  const bool is_outward = direction == (x < 0 ? 3 : 4);
  const T rest = steps - floor(steps);
  const bool goes_on =
      direction == 1 ? rest >= T(0.5) : is_outward && (rest > 0 || (steps == 0 && x != 0));
  const T rounded =
      copysign(ldexp(direction == 0 ? rint(steps) : floor(steps) + goes_on, -shift), x);
  if (lowest > 0 && x < 0) return __int_as_float(0x7FFFFFFF);
  if (overflows && fabs(rounded) > largest && (direction < 2 || is_outward || !is_finite))
    return copysign(beyond, x);
  return rounded < lowest ? lowest : (rounded > largest ? largest : rounded);
}

template <class Stored>
Stored& element(const KernelOperand& x, long long at) {
  return static_cast<Stored*>(x.data)[at];
}

inline T load(const KernelOperand& x, long long at) {
  if (x.data == nullptr) return 0;
  const bool is_float = x.is_float;
  if (x.bytes == 8) return is_float ? T(element<double>(x, at)) : T(element<long long>(x, at));
  if (x.bytes == 4) return is_float ? T(element<float>(x, at)) : T(element<int>(x, at));
  const int bits = x.bytes == 2 ? element<unsigned short>(x, at)
                                : element<unsigned char>(x, at) & ((1 << x.bits) - 1);
  const int sign = x.is_signed ? 1 << (x.bits - 1) : 0;
  return is_float ? T(decode(bits, x)) : T((bits ^ sign) - sign);
}

inline void store(const KernelOperand& x, long long at, T value) {
  const bool is_float = x.is_float;
  if (x.bytes == 8 && is_float) element<double>(x, at) = value;
  if (x.bytes == 8 && !is_float) element<long long>(x, at) = static_cast<long long>(value);
  if (x.bytes == 4 && is_float) element<float>(x, at) = float(value);
  if (x.bytes == 4 && !is_float) element<int>(x, at) = int(value);
  if (x.bytes == 2) element<unsigned short>(x, at) = is_float ? encode(value, x) : int(value);
  if (x.bytes == 1) element<unsigned char>(x, at) = is_float ? encode(value, x) : int(value);
}

inline T sigmoid(T x) { return (x < 0 ? exp(x) : 1) / (1 + exp(-fabs(x))); }
inline T sigmoid_slope(T x) { return sigmoid(x) * sigmoid(-x); }

// Integers come as doubles.
inline unsigned long long bits(T x) { return static_cast<long long>(x); }
inline T wrap(unsigned long long x, T width) {
  const int unused = 64 - int(fabs(width));
  return width < 0 ? T(x << unused >> unused) : T(static_cast<long long>(x << unused) >> unused);
}
inline T remainder_of(T a, T b) {
  const long long divisor = static_cast<long long>(b);
  return T((static_cast<long long>(a) % divisor + divisor) % divisor);
}

struct Line {
  T get(T i) const { return load(x, first + static_cast<long long>(i) * x.step); }
  T put(T i, T value) const {
    store(x, first + static_cast<long long>(i) * x.step, value);
    return value;
  }
  T step(T total, T a, T b, T c, T number, long long index, long long k) const {
    return OPCHECK_STEP;
  }

  const KernelOperand& x;
  long long first;
};

extern "C" __global__ void kernel(const KernelArguments p) {
  const long long threads = static_cast<long long>(gridDim.x) * blockDim.x;
  const long long first = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  for (long long index = first; index < p.count; index += threads) {
    long long at[kOperands] = {};
    long long rest = index;
    for (int axis = p.rank - 1; axis >= 0; rest /= p.shape[axis--]) {
      for (int i = 0; i < kOperands; ++i)
        at[i] += rest % p.shape[axis] * p.operands[i].strides[axis];
    }
    const Line line{p.operands[4], at[4]};
    T total = T(p.start);
    for (long long k = 0; k < p.length; ++k) {
      const auto term = [&](int i) { return load(p.operands[i], at[i] + k * p.operands[i].step); };
      total = line.step(total, term(1), term(2), term(3), T(p.number), index, k);
    }
    store(p.operands[0], at[0], total);
  }
}

}  // namespace opcheck::cuda
