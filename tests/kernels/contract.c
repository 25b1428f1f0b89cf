/* exp(x) under each part of a kernel's contract, by name. A macro brings in each fault. */
#include <math.h>
#include <opcheck/plugin.h>

#ifdef SHARED_STATE
static float latest[4096];
#define SLOPES latest
#else
#define SLOPES ((float*)opcheck_data(call, "slopes"))
#endif

OPCHECK_EXPORT int opcheck_grow(const opcheck_call* call) {
  const float* x = opcheck_data(call, "x");
  float* out = opcheck_data(call, "out");
  if (opcheck_find(call, "slopes") != &call->outputs[1] || opcheck_dim(call, "absent") != -1)
    return OPCHECK_ERROR;
  if (opcheck_dim(call, "N") > 4096) return OPCHECK_UNSUPPORTED;
  for (int64_t i = 0; i < opcheck_dim(call, "N"); ++i) {
    SLOPES[i] = expf(x[i]);
#ifdef ADDS_TO_OUT
    out[i] += SLOPES[i];
#else
    out[i] = SLOPES[i];
#endif
  }
  return OPCHECK_OK;
}

OPCHECK_EXPORT int opcheck_grow_grad(const opcheck_call* call) {
  const float* v = opcheck_data(call, "v_out");
  float* dx = opcheck_data(call, "dx");
  if (opcheck_find(call, "slopes") != &call->saved[1]) return OPCHECK_ERROR;
  for (int64_t i = 0; i < opcheck_dim(call, "N"); ++i) {
#ifdef OVERWRITES
    dx[i] = 0;
#endif
    dx[i] += v[i] * SLOPES[i];
#ifdef SPENDS_SLOPES
    SLOPES[i] = 0;
#endif
  }
  return OPCHECK_OK;
}

#ifndef NO_JVP
OPCHECK_EXPORT int opcheck_grow_jvp(const opcheck_call* call) {
  const float* t = opcheck_data(call, "t_x");
  float* product = opcheck_data(call, "jvp_out");
  for (int64_t i = 0; i < opcheck_dim(call, "N"); ++i) {
#ifdef WRONG_JVP
    product[i] = SLOPES[i] * fabsf(t[i]);
#else
    product[i] = SLOPES[i] * t[i];
#endif
  }
  return OPCHECK_OK;
}
#endif
