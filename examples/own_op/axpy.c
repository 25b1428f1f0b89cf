#include <opcheck/plugin.h>
#include <string.h>

static void axpy(int64_t count, float alpha, const float* x, const float* y, float* z) {
  for (int64_t i = 0; i < count; ++i) z[i] = alpha * x[i] + y[i];
}

OPCHECK_EXPORT int opcheck_axpy(const opcheck_call* call) {
  const opcheck_tensor* x = &call->inputs[0];
  if (x->dtype.bits != 32 || x->ndim != 1 || call->inputs[1].shape[0] != x->shape[0])
    return OPCHECK_UNSUPPORTED;
  axpy(x->shape[0], (float)call->attrs[0].number, x->data, call->inputs[1].data,
       call->outputs[0].data);
  return OPCHECK_OK;
}

/* The parameters are the inputs, then the outputs. This signature has no attributes. */
int twice_x_plus_y(int nparam, void** params, int* ndims, int64_t** shapes, const char** dtypes,
                   void* stream, void* extra) {
  (void)stream, (void)extra;
  if (nparam != 3 || ndims[0] != 1 || strcmp(dtypes[0], "float32") != 0) return 1;
  axpy(shapes[0][0], 2, params[0], params[1], params[2]);
  return 0;
}
