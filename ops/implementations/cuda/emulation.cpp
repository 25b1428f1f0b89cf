#include "ops/implementations/cuda/emulation.h"

namespace opcheck::cuda {

// An output that is computed in place has the address of its input.
Call Emulation::lent(Call call) {
  std::map<std::byte*, std::byte*> addresses;
  size_t number = 0;
  for (auto* tensors : {&call.inputs, &call.outputs, &call.saved}) {
    for (TensorView& tensor : *tensors) {
      const std::string name = number < call.names.size() ? call.names[number++] : "a tensor";
      if (tensor.data == nullptr) continue;
      const size_t bytes = bytes_for(tensor.dtype, span_of(tensor.shape, tensor.strides));
      std::byte*& address = addresses[tensor.data];
      if (address == nullptr) address = emulator_.lend(name, {tensor.data, bytes});
      tensor.data = address;
    }
  }
  call.gpu = &gpu_;
  return call;
}

// What the emulator has found comes first, since it explains whatever the host code did next.
Outcome Emulation::call(const Call& call, const Kernel& kernel) {
  using Kind = emulator::Fault::Kind;
  emulator::Settings settings = call.emulation;
  settings.needs_stream = !call.uses_default_stream;
  emulator_.begin(settings);
  Outcome outcome;
  try {
    outcome = kernel(lent(call));
  } catch (const OutOfMemory& error) {
    outcome = {Outcome::Status::kUnavailable, error.what()};
  } catch (const std::exception& error) {
    outcome = {Outcome::Status::kCrashed,
               std::string("the kernel threw an exception: ") + error.what()};
  }
  const emulator::Report report = emulator_.end();
  if (!report.faults.empty()) {
    const auto& [kind, text] = report.faults[0];
    outcome = {kind == Kind::kUnsupported ? Outcome::Status::kUnsupported
                                          : (kind == Kind::kTooSlow ? Outcome::Status::kUnavailable
                                                                    : Outcome::Status::kFaulted),
               text};
  }
  for (const emulator::Fault& fault : report.faults) {
    if (fault.kind < Kind::kUnsupported)
      outcome.faults.push_back({kind_name(fault.kind), fault.text});
  }
  for (const emulator::Fault& read : report.suspicions)
    outcome.suspicions.push_back({kind_name(read.kind), read.text});
  return outcome;
}

}  // namespace opcheck::cuda
