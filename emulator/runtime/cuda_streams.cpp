// The CUDA runtime's streams and events. All work has ended by the time that anyone asks.
#include "emulator/runtime/cuda_api.h"

namespace opcheck::emulator {
namespace {

struct RecordedEvent {
  StreamClock clock;
  Machine::Clock::time_point time;
};

// By handle.
std::map<uint64_t, RecordedEvent>& recorded_events() {
  static auto& events = *new std::map<uint64_t, RecordedEvent>();
  return events;
}

RecordedEvent& event_of(const void* handle) {
  const auto found = recorded_events().find(address_of(handle));
  require_that(found != recorded_events().end(), kInvalidHandle);
  return found->second;
}

}  // namespace

OPCHECK_EMULATOR_API Status cudaStreamCreateWithFlags(void** stream, unsigned is_non_blocking) {
  return api_call([&](Device& device) {
    *stream = Device::handle_of(device.machine.streams.create(is_non_blocking == 0));
  });
}

OPCHECK_EMULATOR_API Status cudaStreamCreateWithPriority(void** stream, unsigned flags) {
  return cudaStreamCreateWithFlags(stream, flags);
}

OPCHECK_EMULATOR_API Status cudaStreamCreate(void** stream) {
  return cudaStreamCreateWithFlags(stream, 0);
}
OPCHECK_EMULATOR_API Status cudaStreamDestroy() { return kSuccess; }

OPCHECK_EMULATOR_API Status cudaStreamSynchronize(void* stream) {
  return api_call([&](Device& device) {
    device.wait_for(device.machine.streams.clock_of(stream_in(device, stream)));
  });
}

OPCHECK_EMULATOR_API Status cudaStreamQuery(void* stream) { return cudaStreamSynchronize(stream); }

OPCHECK_EMULATOR_API Status cudaDeviceSynchronize() {
  return api_call([](Device& device) { device.wait_for(device.machine.streams.everything()); });
}

OPCHECK_EMULATOR_API Status cudaStreamIsCapturing(void*, int* status) {
  *status = 0;
  return kSuccess;
}

OPCHECK_EMULATOR_API Status cudaLaunchHostFunc(void*, void (*function)(void*), void* data) {
  function(data);
  return kSuccess;
}

OPCHECK_EMULATOR_API Status cudaEventCreate(void** event) {
  return api_call([&](Device&) {
    auto& events = recorded_events();
    *event = pointer_to(
        events.try_emplace(events.empty() ? 1 : events.rbegin()->first + 1).first->first);
  });
}

OPCHECK_EMULATOR_API Status cudaEventCreateWithFlags(void** event) {
  return cudaEventCreate(event);
}

OPCHECK_EMULATOR_API Status cudaEventDestroy(void* event) {
  return api_call([&](Device&) {
    require_that(recorded_events().erase(address_of(event)) > 0, kInvalidHandle);
  });
}

OPCHECK_EMULATOR_API Status cudaEventRecord(void* event, void* stream) {
  return api_call([&](Device& device) {
    event_of(event) = {device.machine.streams.clock_of(stream_in(device, stream)),
                       Machine::Clock::now()};
  });
}

OPCHECK_EMULATOR_API Status cudaStreamWaitEvent(void* stream, void* event) {
  return api_call([&](Device& device) {
    device.machine.streams.make_wait(stream_in(device, stream), event_of(event).clock);
  });
}

OPCHECK_EMULATOR_API Status cudaEventSynchronize(void* event) {
  return api_call([&](Device& device) { device.wait_for(event_of(event).clock); });
}

OPCHECK_EMULATOR_API Status cudaEventQuery(void* event) { return cudaEventSynchronize(event); }

OPCHECK_EMULATOR_API Status cudaEventElapsedTime(float* milliseconds, void* start, void* end) {
  return api_call([&](Device&) {
    *milliseconds =
        std::chrono::duration<float, std::milli>(event_of(end).time - event_of(start).time).count();
  });
}

}  // namespace opcheck::emulator
