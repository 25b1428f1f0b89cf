#include "emulator/runtime/device.h"

#include <cstring>

#include "emulator/machine/access.h"
#include "emulator/runtime/limits.h"
#include "ops/support/text.h"

namespace opcheck::emulator {
namespace {

// CUDA's handles 0 and 1 are the default stream, and 2 is each thread's own.
constexpr uint64_t kPerThreadHandle = 2;
constexpr uint64_t kFirstHandle = 0x5700;

}  // namespace

Device& Device::one() {
  static Device& device = *new Device();
  return device;
}

template <class Action>
auto Device::noting_faults(const Action& action) {
  const std::scoped_lock lock(mutex);
  try {
    return action();
  } catch (const Stopped& stopped) {
    machine.note({stopped.kind, stopped.what()});
    throw;
  }
}

void Device::begin(const Settings& settings) {
  const std::scoped_lock lock(mutex);
  wait_for(machine.streams.everything());
  machine.take_report();
  machine.settings = settings;
  machine.start = Machine::Clock::now();
  machine.lent_ready = {};
  is_collecting_ = true;
  if (!settings.needs_stream) return;
  machine.streams.begin({.stream = own_stream_});
  machine.lent_ready = machine.streams.clock_of(own_stream_);
}

Report Device::end() {
  const std::scoped_lock lock(mutex);
  const StreamClock awaited = machine.streams.clock_of(own_stream_);
  for (const Operation& each : machine.streams.operations()) {
    if (!machine.settings.needs_stream || !each.uses_lent || awaited[each.stream] >= each.number)
      continue;
    machine.note(
        {Fault::Kind::kStream,
         cat(each.name(), " runs on another stream, and the call's stream does not wait for it")});
  }
  wait_for(machine.streams.everything());
  for (const uint64_t address : std::exchange(lent_, {})) machine.memory.free(address);
  machine.settings = {};
  is_collecting_ = false;
  return machine.take_report();
}

std::byte* Device::lend(const std::string& name, std::span<std::byte> memory) {
  const std::scoped_lock lock(mutex);
  Region& region = machine.memory.map(name, memory.data(), memory.size(), false);
  region.is_lent = true;
  return pointer_to(lent_.emplace_back(region.address));
}

void Device::share(const std::string& name, std::span<std::byte> memory) {
  lent_.push_back(machine.memory.map(name, memory.data(), memory.size(), true).address);
}

std::byte* Device::allocate(const std::string& name, size_t bytes) {
  const std::scoped_lock lock(mutex);
  return pointer_to(machine.memory.allocate(name, bytes).address);
}

void Device::free(void* memory) {
  const std::scoped_lock lock(mutex);
  machine.memory.free(address_of(memory));
}

std::byte* Device::view(const void* memory, size_t bytes, bool writes) {
  return noting_faults([&] {
    machine.streams.begin({.stream = own_stream_});
    return access_from_host(machine, address_of(memory), bytes, writes);
  });
}

void Device::copy(void* to, const void* from, size_t bytes) {
  noting_faults([&] { copy(to, from, bytes, {}, own_stream_); });
}

void Device::launch(const std::string& ptx, const std::string& kernel, Dim3 grid, Dim3 block,
                    void** arguments) {
  noting_faults([&] {
    launch({&image_of(ptx).kernel(kernel, machine.memory), grid, block, 0, own_stream_}, arguments,
           false);
  });
}

LoadedImage& Device::image_of(const std::string& ptx) {
  LoadedImage*& image = images_by_text_[ptx];
  if (image == nullptr) image = &add_image({ptx});
  return *image;
}

void* Device::handle_of(StreamNumber stream) { return pointer_to(kFirstHandle + stream); }

std::optional<StreamNumber> Device::stream_of(const void* handle) const {
  if (address_of(handle) < kPerThreadHandle) return kDefaultStream;
  if (address_of(handle) == kPerThreadHandle) return per_thread_stream_;
  const StreamNumber stream = address_of(handle) - kFirstHandle;
  return machine.streams.exists(stream) ? std::optional(stream) : std::nullopt;
}

void Device::wait_for(const StreamClock& event) {
  machine.streams.make_host_wait(event);
  if (!machine.streams.is_idle()) return;
  machine.streams.forget();
  machine.memory.forget_accesses();
}

void Device::launch(Launch launch, void** arguments, bool is_cooperative) {
  if (machine.has_stopped()) return;
  const auto limit = dynamic_shared_limits.find(launch.kernel);
  require_within_limits(
      launch, limit == dynamic_shared_limits.end() ? std::nullopt : std::optional(limit->second),
      is_cooperative);
  launch.parameters.resize(launch.kernel->parameter_bytes);
  for (const Extent& each : launch.kernel->own().parameters)
    std::memcpy(launch.parameters.data() + each.offset, *arguments++, each.bytes);
  if (is_cooperative) {
    Region& workspace = machine.memory.allocate("the workspace of a cooperative launch", 64);
    workspace.states = nullptr;
    launch.workspace = workspace.address;
  }
  run_launch(machine, launch);
  machine.memory.free(launch.workspace);
}

bool Device::is_known_to_device(const void* pointer) {
  return Memory::is_device_address(address_of(pointer)) ||
         machine.memory.find(address_of(pointer), 1) != nullptr;
}

std::byte* Device::reach(const void* pointer, size_t bytes, bool writes) {
  const uint64_t address = address_of(pointer);
  return is_known_to_device(pointer) ? access_from_host(machine, address, bytes, writes)
                                     : pointer_to(address);
}

void Device::copy(void* to, const void* from, size_t bytes, Rows rows, StreamNumber stream) {
  machine.streams.begin({.stream = stream});
  for (size_t row = 0; row < rows.count && bytes > 0; ++row) {
    const std::byte* source =
        reach(pointer_to(address_of(from) + (row * rows.from_pitch)), bytes, false);
    std::memmove(reach(pointer_to(address_of(to) + (row * rows.to_pitch)), bytes, true), source,
                 bytes);
  }
}

void Device::fill(void* to, int byte, size_t bytes, Rows rows, StreamNumber stream) {
  machine.streams.begin({.stream = stream});
  for (size_t row = 0; row < rows.count && bytes > 0; ++row)
    std::memset(access_from_host(machine, address_of(to) + (row * rows.to_pitch), bytes, true),
                byte, bytes);
}

OPCHECK_EMULATOR_API Emulator* opcheck_emulator() { return &Device::one(); }

}  // namespace opcheck::emulator
