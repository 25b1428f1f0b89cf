// Holds plugin.h against DLPack's own header. A difference fails the build.
#include <dlpack/dlpack.h>

#include <cstddef>
#include <utility>

#include "opcheck/plugin.h"

#define SAME_FIELD(ours, theirs)                                               \
  static_assert(offsetof(opcheck_tensor, ours) == offsetof(DLTensor, theirs)); \
  static_assert(sizeof(std::declval<opcheck_tensor>().ours) ==                 \
                sizeof(std::declval<DLTensor>().theirs))

static_assert(sizeof(opcheck_tensor) == sizeof(DLTensor));
static_assert(alignof(opcheck_tensor) == alignof(DLTensor));
SAME_FIELD(data, data);
SAME_FIELD(device.type, device.device_type);
SAME_FIELD(device.id, device.device_id);
SAME_FIELD(ndim, ndim);
SAME_FIELD(dtype.code, dtype.code);
SAME_FIELD(dtype.bits, dtype.bits);
SAME_FIELD(dtype.lanes, dtype.lanes);
SAME_FIELD(shape, shape);
SAME_FIELD(strides, strides);
SAME_FIELD(byte_offset, byte_offset);

#undef SAME_FIELD

static_assert(int{OPCHECK_CPU} == int{kDLCPU});
static_assert(int{OPCHECK_CUDA} == int{kDLCUDA});
static_assert(int{OPCHECK_INT} == int{kDLInt});
static_assert(int{OPCHECK_FLOAT} == int{kDLFloat});
static_assert(int{OPCHECK_BFLOAT} == int{kDLBfloat});
#if DLPACK_VERSION >= 80 || DLPACK_MAJOR_VERSION >= 1
static_assert(int{OPCHECK_BOOL} == int{kDLBool});
#endif
#if DLPACK_MAJOR_VERSION > 1 || (DLPACK_MAJOR_VERSION == 1 && DLPACK_MINOR_VERSION >= 1)
static_assert(int{OPCHECK_FLOAT8_E4M3FN} == int{kDLFloat8_e4m3fn});
static_assert(int{OPCHECK_FLOAT8_E5M2} == int{kDLFloat8_e5m2});
static_assert(int{OPCHECK_FLOAT8_E8M0} == int{kDLFloat8_e8m0fnu});
static_assert(int{OPCHECK_FLOAT6_E2M3} == int{kDLFloat6_e2m3fn});
static_assert(int{OPCHECK_FLOAT6_E3M2} == int{kDLFloat6_e3m2fn});
static_assert(int{OPCHECK_FLOAT4_E2M1} == int{kDLFloat4_e2m1fn});
#endif
