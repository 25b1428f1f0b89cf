// The CUDA runtime's errors.
#include <cstdio>

#include "emulator/runtime/cuda_api.h"

namespace opcheck::emulator {
namespace {

Status& last_error() {
  thread_local Status status = kSuccess;
  return status;
}

std::pair<const char*, const char*> words_for(Status status) {
  switch (status) {
    case kSuccess: return {"cudaSuccess", "no error"};
    case kInvalidValue: return {"cudaErrorInvalidValue", "invalid argument"};
    case kOutOfMemory: return {"cudaErrorMemoryAllocation", "out of memory"};
    case kInvalidConfiguration:
      return {"cudaErrorInvalidConfiguration", "invalid configuration argument"};
    case kInvalidSymbol: return {"cudaErrorInvalidSymbol", "invalid device symbol"};
    case kInvalidDeviceFunction:
      return {"cudaErrorInvalidDeviceFunction", "invalid device function"};
    case kInvalidDevice: return {"cudaErrorInvalidDevice", "invalid device ordinal"};
    case kInvalidHandle: return {"cudaErrorInvalidResourceHandle", "invalid resource handle"};
    case kLaunchFailure: return {"cudaErrorLaunchFailure", "unspecified launch failure"};
  }
  return {"cudaErrorUnknown", "unknown error"};
}

}  // namespace

Status api_call(const std::function<void(Device&)>& body) {
  Device& device = Device::one();
  const std::scoped_lock lock(device.mutex);
  try {
    body(device);
  } catch (const Status status) {
    return last_error() = status;
  } catch (const std::bad_alloc&) {
    return last_error() = kOutOfMemory;
  } catch (const Stopped& stopped) {
    device.machine.note({stopped.kind, stopped.what()});
    if (stopped.kind >= Fault::Kind::kUnsupported && device.is_collecting()) throw;
  }
  if (device.is_collecting() || device.machine.report().faults.empty()) return kSuccess;
  for (const Fault& fault : device.machine.take_report().faults)
    std::fprintf(stderr, "opcheck's emulator: %s: %s.\n", kind_name(fault.kind),
                 fault.text.c_str());
  return last_error() = kLaunchFailure;
}

// What stands in for a function of NVIDIA's that the emulator lacks calls this.
OPCHECK_EMULATOR_API Status opcheck_emulator_lacks(const char* function) {
  return api_call([&](Device&) {
    throw Stopped(Fault::Kind::kUnsupported,
                  std::string("the host code calls ") + function + ", which the emulator lacks");
  });
}

OPCHECK_EMULATOR_API Status cudaGetLastError() { return std::exchange(last_error(), kSuccess); }
OPCHECK_EMULATOR_API Status cudaPeekAtLastError() { return last_error(); }
OPCHECK_EMULATOR_API const char* cudaGetErrorName(Status status) { return words_for(status).first; }
OPCHECK_EMULATOR_API const char* cudaGetErrorString(Status status) {
  return words_for(status).second;
}

}  // namespace opcheck::emulator
