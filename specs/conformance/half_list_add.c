/* Adds a list of f16 tensors. It shows how a plug-in declines the dtypes that it lacks. */
#include <opcheck/plugin.h>
#include <stdio.h>

OPCHECK_EXPORT int opcheck_list_add(const opcheck_call* call) {
  const opcheck_tensor* out = &call->outputs[0];
  if (out->dtype.code != OPCHECK_FLOAT || out->dtype.bits != 16) {
    (void)snprintf(call->message, call->message_size, "this kernel adds f16 only");
    return OPCHECK_UNSUPPORTED;
  }
  int64_t count = 1;
  for (int axis = 0; axis < out->ndim; ++axis) count *= out->shape[axis];
  for (int64_t i = 0; i < count; ++i) {
    float total = 0;
    for (int k = 0; k < call->n_inputs; ++k)
      total += (float)((const _Float16*)call->inputs[k].data)[i];
    ((_Float16*)out->data)[i] = (_Float16)total;
  }
  return OPCHECK_OK;
}
