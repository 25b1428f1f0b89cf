/* relu, with a fault that changes no result. The number of elements chooses it. */
#include <opcheck/plugin.h>
#include <stdlib.h>
#include <unistd.h>

static float peek(const volatile float* address) { return *address; }

OPCHECK_EXPORT int opcheck_relu(const opcheck_call* call) {
  const float* x = call->inputs[0].data;
  float* out = call->outputs[0].data;
  const int64_t n = call->inputs[0].shape[0];
  for (int64_t i = 0; i < n; ++i) out[i] = x[i] > 0 ? x[i] : 0;
  if (n == 101 || n == 1024) peek(x + n);
  if (n == 102) peek(x - 2);
  if (n == 103) peek((float*)call->scratch(call, 4 * n) + n);
  if (n == 104) {
    float* own = calloc(n, 4);
    peek(own + n);
    free(own);
  }
  if (n == 105) {
    volatile int sum = INT32_MAX;
    sum += (int)n;
  }
  /* These are right, since they never claimed to take unaligned tensors. */
  if (n == 106 && (uintptr_t)x % 256 != 0) abort();
  if (n == 107 && (uintptr_t)x % 256 != 0) pause();
  if (n == 108 && (uintptr_t)x % 256 != 0) out[0] = 7 + peek(x + n);
  /* This one is not: it reads past its alignment too. */
  if (n == 109 && (uintptr_t)x % 256 != 0) return OPCHECK_ERROR;
  if (n == 109) peek(x + 128);
  return OPCHECK_OK;
}
