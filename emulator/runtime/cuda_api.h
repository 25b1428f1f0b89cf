// What the functions of the CUDA runtime share. They follow the ABI of CUDA 13, but need none of
// its headers, so that the emulator builds where there is no toolkit.
#pragma once

#include "emulator/runtime/device.h"

namespace opcheck::emulator {

// Some values of cudaError_t.
enum Status : int32_t {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kInvalidConfiguration = 9,
  kInvalidSymbol = 13,
  kInvalidDeviceFunction = 98,
  kInvalidDevice = 101,
  kInvalidHandle = 400,
  kLaunchFailure = 719,
};

// Runs the body of one function, which may throw a Status or Stopped.
//
// While faults are collected they are no errors, since host code that meets one often ends its
// process. But for what the emulator lacks, Stopped is thrown on through the host code, which
// cannot go on without results.
Status api_call(const std::function<void(Device&)>& body);

inline void require_that(bool holds, Status otherwise = kInvalidValue) {
  if (!holds) throw otherwise;
}

inline StreamNumber stream_in(const Device& device, const void* handle) {
  const std::optional<StreamNumber> stream = device.stream_of(handle);
  require_that(stream.has_value(), kInvalidHandle);
  return *stream;
}

// What nvcc's start-up code has registered under the address of a host function or variable.
const Kernel& registered_kernel(Device& device, const void* function);
Region& registered_variable(Device& device, const void* symbol);

}  // namespace opcheck::emulator
