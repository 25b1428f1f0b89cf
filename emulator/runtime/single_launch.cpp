// A C function that makes one launch on the host's own memory. Triton's driver calls it.
#include <nlohmann/json.hpp>

#include "emulator/runtime/device.h"
#include "ops/support/ranges.h"

namespace opcheck::emulator {
namespace {

Dim3 size_in(const nlohmann::json& sizes) { return {sizes.at(0), sizes.at(1), sizes.at(2)}; }

void launch_as_asked(Device& device, const std::string& ptx, const nlohmann::json& request,
                     void** arguments) {
  for (const nlohmann::json& each : request.at("memory"))
    device.share(each.at(0), {pointer_to(each.at(1)), each.at(2).get<size_t>()});
  const Kernel& kernel = device.image_of(ptx).kernel(request.at("kernel"), device.machine.memory);
  if (request.at("arguments") != kernel.own().parameters.size())
    throw Stopped(Fault::Kind::kUnsupported, "the arguments do not fit the kernel " + kernel.name);
  device.dynamic_shared_limits[&kernel] = card::kSharedBytesOptIn;
  device.launch(
      {&kernel, size_in(request.at("grid")), size_in(request.at("block")), request.at("shared")},
      arguments, request.at("is_cooperative"));
}

}  // namespace

// The request is a JSON object with the fields of Settings, and "kernel", "grid", "block",
// "shared", "is_cooperative", the number of "arguments", and the "memory" that the kernel may use
// as [name, address, bytes]. The answer, which lasts until the thread's next call, has "faults" and
// "suspicions", each as [kind, text].
OPCHECK_EMULATOR_API const char* opcheck_emulate_launch(const char* ptx, const char* request,
                                                        void** arguments) {
  Device& device = Device::one();
  const std::scoped_lock lock(device.mutex);
  const nlohmann::json asked = nlohmann::json::parse(request);
  device.begin({.garbage = asked.at("garbage"),
                .is_reversed = asked.at("is_reversed"),
                .seconds = asked.at("seconds")});
  try {
    launch_as_asked(device, ptx, asked, arguments);
  } catch (const Stopped& stopped) {
    device.machine.note({stopped.kind, stopped.what()});
  }
  const Report report = device.end();
  const auto pair_of = [](const Fault& x) {
    return nlohmann::json::array({kind_name(x.kind), x.text});
  };
  thread_local std::string answer;
  answer = nlohmann::json{{"faults", collect(report.faults, pair_of)},
                          {"suspicions", collect(report.suspicions, pair_of)}}
               .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return answer.c_str();
}

}  // namespace opcheck::emulator
