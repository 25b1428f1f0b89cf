/* exp(x) under each part of a kernel's contract, by name. A macro brings in each fault. */
#include <math.h>
#include <opcheck/plugin.h>

#ifdef SHARED_STATE
static float latest[4096];
#define SLOPES latest
#else
#define SLOPES ((float*)opcheck_data_named(call, "slopes"))
#endif

OPCHECK_EXPORT int opcheck_grow(const opcheck_call* call) {
  const float* x = opcheck_data_named(call, "x");
  float* out = opcheck_data_named(call, "out");
  if (opcheck_tensor_named(call, "slopes") != &call->outputs[1] ||
      opcheck_dim_named(call, "absent") != -1)
    return OPCHECK_ERROR;
  if (opcheck_dim_named(call, "N") > 4096) return OPCHECK_UNSUPPORTED;
  for (int64_t i = 0; i < opcheck_dim_named(call, "N"); ++i) {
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
  const float* v = opcheck_data_named(call, "v_out");
  float* dx = opcheck_data_named(call, "dx");
  if (opcheck_tensor_named(call, "slopes") != &call->saved[1]) return OPCHECK_ERROR;
  for (int64_t i = 0; i < opcheck_dim_named(call, "N"); ++i) {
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
  const float* t = opcheck_data_named(call, "t_x");
  float* product = opcheck_data_named(call, "jvp_out");
  for (int64_t i = 0; i < opcheck_dim_named(call, "N"); ++i) {
#ifdef WRONG_JVP
    product[i] = SLOPES[i] * fabsf(t[i]);
#else
    product[i] = SLOPES[i] * t[i];
#endif
  }
  return OPCHECK_OK;
}
#endif
