// Scalar and packed arithmetic, against NVIDIA's own host versions and documented bounds.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <bit>
#include <cfenv>
#include <cmath>

#include "tests/emulator/support.cuh"

namespace {

using u64 = unsigned long long;

// Bits of every size, with many that are small, all ones, or a sign alone.
__host__ __device__ u64 scrambled(u64 i) {
  u64 x = (i + 1) * 0x9E3779B97F4A7C15;
  x = (x ^ x >> 29) * 0xBF58476D1CE4E5B9;
  x ^= x >> 32;
  const u64 special = (x & 8 ? ~u64{0} : u64{1}) << (x >> 4 & 3) * 21 % 64 << (x >> 6 & 1) * 10;
  return x % 8 == 0 ? special : (x % 8 == 1 ? x >> 58 : x);
}

// `function` gets a number below `count`, and gives bits. Both sides run it.
template <class Function>
void expect_as_on_host(const char* name, int count, Function function) {
  const Managed<u64> got(count);
  on_device(count / 128, 128,
            [out = got.data(), function] __device__(int i) { out[i] = function(i); });
  int wrong = 0;
  for (int i = 0; i < count && wrong < 3; ++i) {
    wrong += got[i] != function(i);
    EXPECT_EQ(got[i], function(i)) << name << " at " << i;
  }
  print_bits(got, name);
}

// NaNs count as equal.
template <class T>
__host__ __device__ u64 code(T x) {
  u64 bits = 0;
  memcpy(&bits, &x, sizeof x);
  return x == x ? bits : 12345;
}

template <class T>
__host__ __device__ T random_of(u64 i) {
  const u64 bits = scrambled(i);
  T x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

// With a, b and c of a type. Of a 16-bit type, a takes every value.
#define SAME(T, COUNT, ...)                                                            \
  expect_as_on_host(#__VA_ARGS__ "/" #T, COUNT, [] __host__ __device__(int i) -> u64 { \
    T a = random_of<T>(3 * i);                                                         \
    [[maybe_unused]] const T b = random_of<T>(3 * i + 1), c = random_of<T>(3 * i + 2); \
    if (sizeof(T) == 2) memcpy(&a, &i, 2);                                             \
    return code(__VA_ARGS__);                                                          \
  })

template <class T>
void check_integers() {
  using Unsigned = std::make_unsigned_t<T>;
  SAME(T, 4096, T(u64(a) * u64(b) + u64(c) - (u64(a) ^ ~u64(b))));
  SAME(T, 4096, T(b == 0 || b == T(-1) ? 0 : (a / b) ^ (c % b)));
  SAME(T, 4096, T((a >> (Unsigned(b) % (8 * sizeof a))) ^ (u64(c) << (Unsigned(b) % 16))));
  SAME(T, 4096, T(a < b ? (a > c ? a : c) : (b <= c ? b : c)));
  SAME(T, 4096, T(a / 7 ^ b % 1000));
  SAME(T, 4096, float(a) + double(b));
}

void check_wide_integers() {
  SAME(u64, 4096, u64((unsigned __int128)(a)*b >> 64));
  SAME(long long, 4096, u64((__int128)(a)*b >> 64));
  SAME(u64, 4096,
       u64(((unsigned __int128)(a) << 64 | b) * c + ((unsigned __int128)(c) << 40) >> 50));
  SAME(int, 4096, (long long)(a)*b);
}

TEST(Arithmetic, Integers) {
  check_integers<short>();
  check_integers<unsigned short>();
  check_integers<int>();
  check_integers<unsigned>();
  check_integers<long long>();
  check_integers<u64>();
  check_wide_integers();
}

#ifdef __CUDA_ARCH__
#define EITHER(DEVICE, HOST) (DEVICE)
#else
#define EITHER(DEVICE, HOST) (HOST)
#endif

[[maybe_unused]] unsigned by_bytes(unsigned a, unsigned b, int (*function)(int, int)) {
  unsigned result = 0;
  for (int i = 0; i < 32; i += 8) result |= (function(int8_t(a >> i), int8_t(b >> i)) & 0xFFU) << i;
  return result;
}

[[maybe_unused]] unsigned permuted(unsigned a, unsigned b, unsigned selectors) {
  unsigned result = 0;
  for (int i = 0; i < 4; ++i)
    result |= ((u64{b} << 32 | a) >> 8 * (selectors >> 4 * i & 7) & 0xFF) << 8 * i;
  return result;
}

[[maybe_unused]] unsigned dot_of_bytes(unsigned a, unsigned b, unsigned total) {
  for (int i = 0; i < 32; i += 8) total += int8_t(a >> i) * int8_t(b >> i);
  return total;
}

[[maybe_unused]] unsigned nth_bit(unsigned mask, int n) {
  while (--n > 0) mask &= mask - 1;
  return mask == 0 ? ~0U : std::countr_zero(mask);
}

void check_intrinsics() {
  SAME(unsigned, 4096,
       EITHER(__popc(a) + 64 * __clz(b) + 4096 * __ffs(c),
              std::popcount(a) + 64 * std::countl_zero(b) + 4096 * ffs(c)));
  SAME(u64, 4096,
       EITHER(__popcll(a) + 128 * __clzll(__brevll(b)),
              std::popcount(a) + 128 * std::countr_zero(b)));
  SAME(unsigned, 4096, EITHER(__byte_perm(a, b, c), permuted(a, b, c)));
  SAME(unsigned, 4096,
       EITHER(__funnelshift_l(a, b, c), unsigned((u64{b} << 32 | a) << c % 32 >> 32)));
  SAME(unsigned, 4096,
       EITHER(__funnelshift_rc(a, b, c), unsigned((u64{b} << 32 | a) >> std::min(c, 32U))));
  SAME(int, 4096, EITHER(__dp4a(a, b, c), int(dot_of_bytes(a, b, c))));
  SAME(unsigned, 4096, EITHER(__umul24(a, b), (a & 0xFFFFFF) * (b & 0xFFFFFF)));
  SAME(unsigned, 4096, EITHER(__usad(a, b, c), (a < b ? b - a : a - b) + c));
  SAME(unsigned, 4096, EITHER(__fns(a, 0, b % 9 + 1), nth_bit(a, b % 9 + 1)));
  SAME(unsigned, 4096, EITHER(__vsubss4(a, b), by_bytes(a, b, [](int x, int y) {
                                return std::clamp(x - y, -128, 127);
                              })));
  SAME(unsigned, 4096,
       EITHER(__vabsdiffs4(a, b), by_bytes(a, b, [](int x, int y) { return std::abs(x - y); })));
}

TEST(Arithmetic, IntegerIntrinsics) { check_intrinsics(); }

// The operands are volatile, so that the compiler leaves the operation where it stands.
template <class T, class Function>
T rounding(int mode, Function function, T x, T y, T z) {
  volatile T a = x, b = y, c = z;
  std::fesetround(mode);
  volatile T result = function(a, b, c);
  std::fesetround(FE_TONEAREST);
  return result;
}

#define DIRECTED(T, DEVICE, MODE, HOST) \
  SAME(T, 2048, EITHER(DEVICE, rounding<T>(MODE, [](T a, T b, T c) -> T { return HOST; }, a, b, c)))

#define IN_DIRECTION(R, MODE)                                           \
  DIRECTED(float, __fadd_##R(a, b), MODE, a + b);                       \
  DIRECTED(float, __fmul_##R(a, b), MODE, a* b);                        \
  DIRECTED(float, __fdiv_##R(a, b), MODE, a / b);                       \
  DIRECTED(float, __fmaf_##R(a, b, c), MODE, std::fma(a, b, c));        \
  DIRECTED(float, __fsqrt_##R(a), MODE, std::sqrt(a));                  \
  DIRECTED(double, __fma_##R(a, b, c), MODE, std::fma(a, b, c));        \
  DIRECTED(double, __drcp_##R(a), MODE, 1 / a);                         \
  DIRECTED(double, double(__double2float_##R(a)), MODE, float(a));      \
  DIRECTED(double, double(__ll2float_##R(bits_as<long long>(a))), MODE, \
           float(bits_as<long long>(a)))

void check_directions() {
  IN_DIRECTION(rn, FE_TONEAREST);
  IN_DIRECTION(rz, FE_TOWARDZERO);
  IN_DIRECTION(rd, FE_DOWNWARD);
  IN_DIRECTION(ru, FE_UPWARD);
  SAME(float, 4096,
       EITHER(__float2int_rd(a),
              a != a ? 0 : int(std::clamp<double>(std::floor(a), INT32_MIN, INT32_MAX))));
  SAME(float, 4096,
       EITHER(__float2uint_rn(a),
              a != a ? 0 : unsigned(std::clamp<double>(std::rint(a), 0, UINT32_MAX))));
  SAME(float, 4096, EITHER(__saturatef(a), a > 0 ? std::min(a, 1.0F) : 0));
  SAME(float, 4096,
       a != a || b != b || a == b ? 0 : fmaxf(a, b) + copysignf(truncf(c), fminf(a, b)));
}

TEST(Arithmetic, RoundingDirections) { check_directions(); }

// Of the two doubles around the exact result, the odd one rounds to a narrower type as that would.
[[maybe_unused]] double fma_to_odd(float a, float b, float c) {
  const auto fma = [](double x, double y, double z) { return std::fma(x, y, z); };
  const double below = rounding<double>(FE_DOWNWARD, fma, a, b, c);
  return bits_as<u64>(below) % 2 == 1 ? below : rounding<double>(FE_UPWARD, fma, a, b, c);
}

template <class T>
void check_halves() {
  SAME(T, 65536, float(a));
  SAME(T, 65536, __hadd_rn(a, b));
  SAME(T, 65536, __hmul_rn(a, b));
  SAME(T, 65536, __hsub_sat(a, b));
  SAME(T, 65536, __hmax(__hneg(a), __habs(b)));
  SAME(T, 65536, __hmin_nan(a, b));
  SAME(T, 65536, __hlt(a, b) + 2 * __hgeu(a, c) + 4 * __hne(a, a) + 8 * __hisinf(a));
  SAME(T, 65536, EITHER(__hfma(a, b, c), T(fma_to_odd(a, b, c))));
  SAME(float, 65536, T(a));
  SAME(double, 4096, T(double(float(a))));
}

// Numbers near the range of f16, with every kind of tie.
__host__ __device__ float near_halves(float x) {
  const unsigned bits = bits_as<unsigned>(x);
  return bits_as<float>((bits & (bits & 1 ? 0x807FF000 : 0x807FFFFF)) | (100 + bits % 47) << 23);
}

void check_conversions() {
  SAME(float, 65536, __float2half_rn(near_halves(a)));
  SAME(float, 65536,
       code(__float2half_rz(near_halves(a))) | code(__float2half_rd(near_halves(b))) << 16 |
           code(__float2half_ru(near_halves(c))) << 32);
  SAME(float, 65536,
       code(__float2bfloat16_rz(a)) | code(__float2bfloat16_rd(b)) << 16 |
           code(__float2bfloat16_ru(c)) << 32);
  SAME(float, 4096,
       code(__floats2half2_rn(near_halves(a), 1).x) | code(__floats2bfloat162_rn(b, c).y) << 16);
  SAME(__half, 65536, code(__half2int_rz(a)) | code(__half2ushort_rz(a)) << 32);
  SAME(int, 4096, code(__int2half_rd(a >> (b & 31))) | code(__int2half_rn(a >> (b & 31))) << 16);
  SAME(__half, 65536, __hisnan(a) ? 0 : __nv_fp8_e4m3(a).__x | __nv_fp8_e5m2(a).__x << 8);
  SAME(__half, 65536,
       code(__hmul2_rn({a, b}, {b, c}).x) | code(__hadd2_rn({a, b}, {b, c}).y) << 16 |
           u64(__hle2_mask({a, b}, {c, a})) << 32);
}

TEST(Arithmetic, EveryHalf) { check_halves<__half>(); }
TEST(Arithmetic, EveryBfloat) { check_halves<__nv_bfloat16>(); }
TEST(Arithmetic, Conversions) { check_conversions(); }

// The largest error of a function over a range, in units of the last place.
template <class T, class Function>
double worst_ulps(Function function, long double (*exact)(long double), double low, double high) {
  constexpr int kCount = 1 << 15;
  const Managed<T> x(kCount), y(kCount);
  for (int i = 0; i < kCount; ++i) x[i] = low + (high - low) * (i + 0.37) / kCount;
  on_device(kCount / 128, 128, [in = x.data(), out = y.data(), function] __device__(int i) {
    out[i] = function(in[i]);
  });
  double worst = 0;
  for (int i = 0; i < kCount; ++i) {
    const long double ulp =
        std::ldexp(1.0L, std::ilogb(exact(x[i])) + 1 - std::numeric_limits<T>::digits);
    const double error = std::abs(y[i] - exact(x[i])) / ulp;
    worst = error <= worst ? worst : error;
  }
  return worst;
}

#define ULPS(T, DEVICE, HOST, LOW, HIGH)                                                        \
  worst_ulps<T>([] __device__(T x) { return DEVICE; }, [](long double x) { return HOST; }, LOW, \
                HIGH)

// The CUDA guide counts from the correctly rounded result, which is half a unit off itself.
#define WITHIN(T, F, LOW, HIGH, BOUND)                        \
  {                                                           \
    const double worst = ULPS(T, F(x), std::F(x), LOW, HIGH); \
    EXPECT_LE(worst, BOUND + 0.5) << #F;                      \
  }

void check_libdevice() {
  WITHIN(float, exp, -80, 80, 2);
  WITHIN(float, exp2, -120, 120, 2);
  WITHIN(float, expm1, -5, 5, 1);
  WITHIN(float, log, 1e-3, 50, 1);
  WITHIN(float, log2, 1e-3, 50, 1);
  WITHIN(float, log1p, -0.9, 9, 1);
  WITHIN(float, sin, -2e5, 2e5, 2);
  WITHIN(float, tan, -10, 10, 4);
  WITHIN(float, tanh, -6, 6, 2);
  WITHIN(float, erf, -5, 5, 2);
  WITHIN(float, erfc, -3, 9, 4);
  WITHIN(float, atan, -20, 20, 2);
  WITHIN(float, acos, -1, 1, 2);
  WITHIN(float, cbrt, -90, 90, 1);
  WITHIN(float, tgamma, 0.1, 30, 5);
  WITHIN(double, exp, -700, 700, 1);
  WITHIN(double, log, 1e-3, 50, 1);
  WITHIN(double, cos, -1e10, 1e10, 2);
  WITHIN(double, tanh, -6, 6, 1);
  WITHIN(double, erf, -5, 5, 2);
  WITHIN(double, asin, -1, 1, 2);
  WITHIN(double, cbrt, -90, 90, 1);
}

TEST(Arithmetic, LibdeviceKeepsItsBounds) { check_libdevice(); }

// Neither better than a card, nor worse than it may be.
void check_approximations() {
  const double root = ULPS(float, rsqrtf(x), 1 / std::sqrt(x), 0.01, 100);
  const double power = ULPS(float, exp2f(x), std::exp2(x), -10, 10);
  const double quotient = ULPS(float, __fdividef(3.3F, x), 3.3F / x, 1, 100);
  for (const double worst : {root, power, quotient}) {
    EXPECT_GT(worst, 0.8);
    EXPECT_LE(worst, 2.5);
  }
  const double tangent = ULPS(float, __tanhf(x), std::tanh(x), 0.1, 3);
  EXPECT_GT(tangent, 50);
  EXPECT_LE(tangent, 1 << 13);
  SAME(int, 128,
       EITHER(exp2f(a % 100) + rsqrtf(1 << 2 * (b & 7)),
              std::exp2f(a % 100) + 1.0F / (1 << (b & 7))));
}

TEST(Arithmetic, ApproximationsErr) { check_approximations(); }

}  // namespace
