// On SLEEF. glibc's libmvec is up to 7 times as fast, but is wrong by up to three units in the last
// place.
#include "ops/tensor/elementary.h"

#include <sleef.h>

#include <cstring>

namespace opcheck::elementary {
namespace {

// The widest vector of this build, and SLEEF's name for a function on it. In these variants, unlike
// the plain ones, no lane's result depends on its neighbours.
#if defined(__AVX2__) && defined(__FMA__)
using Lanes = __m256d;
#define OPCHECK_SLEEF(name, accuracy) Sleef_finz_##name##d4_##accuracy##avx2
#elif defined(__SSE2__)
using Lanes = __m128d;
#define OPCHECK_SLEEF(name, accuracy) Sleef_cinz_##name##d2_##accuracy##sse2
#else
using Lanes = double;
#define OPCHECK_SLEEF(name, accuracy) Sleef_cinz_##name##d1_##accuracy##purec
#endif

constexpr int64_t kLanes = sizeof(Lanes) / sizeof(double);

// Missing lanes hold zero.
Lanes load_lanes(const double* first, int64_t count) {
  Lanes lanes{};
  std::memcpy(&lanes, first, count * sizeof(double));
  return lanes;
}

template <class Function, class... Pointers>
void apply_to_block(const Function& function, int64_t count, double* out, Pointers... in) {
  const auto step = [&](int64_t at, int64_t lanes) {
    const Lanes result = function(load_lanes(in + at, lanes)...);
    std::memcpy(out + at, &result, lanes * sizeof(double));
  };
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) step(at, kLanes);
  if (at < count) step(at, count - at);
}

// Some of SLEEF's functions overflow a little too early, so libm has the last word on an infinity.
template <class Exact, class... Pointers>
void recheck_infinities(const Exact& exact, int64_t count, double* out, Pointers... in) {
  int64_t infinities = 0;
  for (int64_t i = 0; i < count; ++i) infinities += std::abs(out[i]) == HUGE_VAL ? 1 : 0;
  if (infinities == 0) return;
  for (int64_t i = 0; i < count; ++i)
    if (std::isinf(out[i])) out[i] = static_cast<double>(exact(in[i]...));
}

// As `map`, for a function of vectors. `exact` is the same function in long double.
template <class Function, class Exact, class... Rest>
Values map_lanes(const Function& function, const Exact& exact, const Values& first,
                 const Rest&... rest) {
  constexpr int64_t kElementsPerThread = int64_t{1} << 14;
  const auto block = [&](double* out, int64_t, int64_t count, const auto*... in) {
    apply_to_block(function, count, out, in...);
    recheck_infinities(exact, count, out, in...);
  };
  return detail::map_blocks<double>(kElementsPerThread, block, first, rest...);
}

}  // namespace

Values exp(const Values& x) { return map_lanes(OPCHECK_SLEEF(exp, u10), expl, x); }
Values exp2(const Values& x) { return map_lanes(OPCHECK_SLEEF(exp2, u10), exp2l, x); }
Values expm1(const Values& x) { return map_lanes(OPCHECK_SLEEF(expm1, u10), expm1l, x); }
Values log(const Values& x) { return map_lanes(OPCHECK_SLEEF(log, u10), logl, x); }
Values log2(const Values& x) { return map_lanes(OPCHECK_SLEEF(log2, u10), log2l, x); }
Values log10(const Values& x) { return map_lanes(OPCHECK_SLEEF(log10, u10), log10l, x); }
Values log1p(const Values& x) { return map_lanes(OPCHECK_SLEEF(log1p, u10), log1pl, x); }
Values sin(const Values& x) { return map_lanes(OPCHECK_SLEEF(sin, u10), sinl, x); }
Values cos(const Values& x) { return map_lanes(OPCHECK_SLEEF(cos, u10), cosl, x); }
Values tan(const Values& x) { return map_lanes(OPCHECK_SLEEF(tan, u10), tanl, x); }
Values sinh(const Values& x) { return map_lanes(OPCHECK_SLEEF(sinh, u10), sinhl, x); }
Values cosh(const Values& x) { return map_lanes(OPCHECK_SLEEF(cosh, u10), coshl, x); }
Values tanh(const Values& x) { return map_lanes(OPCHECK_SLEEF(tanh, u10), tanhl, x); }
Values asin(const Values& x) { return map_lanes(OPCHECK_SLEEF(asin, u10), asinl, x); }
Values acos(const Values& x) { return map_lanes(OPCHECK_SLEEF(acos, u10), acosl, x); }
Values atan(const Values& x) { return map_lanes(OPCHECK_SLEEF(atan, u10), atanl, x); }
Values asinh(const Values& x) { return map_lanes(OPCHECK_SLEEF(asinh, u10), asinhl, x); }
Values acosh(const Values& x) { return map_lanes(OPCHECK_SLEEF(acosh, u10), acoshl, x); }
Values atanh(const Values& x) { return map_lanes(OPCHECK_SLEEF(atanh, u10), atanhl, x); }
Values cbrt(const Values& x) { return map_lanes(OPCHECK_SLEEF(cbrt, u10), cbrtl, x); }
Values atan2(const Values& y, const Values& x) {
  return map_lanes(OPCHECK_SLEEF(atan2, u10), atan2l, y, x);
}
Values erf(const Values& x) { return map_lanes(OPCHECK_SLEEF(erf, u10), erfl, x); }
Values erfc(const Values& x) { return map_lanes(OPCHECK_SLEEF(erfc, u15), erfcl, x); }
Values pow(const Values& x, const Values& exponent) {
  return map_lanes(OPCHECK_SLEEF(pow, u10), powl, x, exponent);
}

}  // namespace opcheck::elementary

#undef OPCHECK_SLEEF
