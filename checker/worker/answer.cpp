#include "checker/worker/answer.h"

#include <unistd.h>

#include <cfenv>
#include <cstring>

namespace opcheck {
namespace {

// The rounding direction, the flush flags and the traps.
femode_t float_mode() {
  femode_t mode{};
  std::feclearexcept(FE_ALL_EXCEPT);
  fegetmode(&mode);
#ifdef __x86_64__
  mode.__mxcsr &= ~2U;  // says only that a subnormal was met
#endif
  return mode;
}

}  // namespace

void CallServer::open(const Message& request) {
  naming_ = {.dimensions = request["dims"], .is_forward = request["forward"]};
  for (const Message& each : request["attrs"]) {
    // JSON has no infinity, so the number comes as its bits.
    naming_.attributes.push_back(
        {each[0], each[1], std::bit_cast<double>(each[2].get<uint64_t>())});
  }
  is_guarded_ = request["guarded"];
}

Message CallServer::answer(const Message& request, const CallFunction& kernel) {
  const pid_t self = getpid();
  const femode_t before = float_mode();
  Message reply = call(request, kernel);
  if (getpid() != self) _exit(0);  // a child of the kernel's, which returned too
  const femode_t after = float_mode();
  fesetmode(&before);
  if (std::memcmp(&before, &after, sizeof before) != 0) reply["spoilt"] = true;
  return reply;
}

Message CallServer::call(const Message& request, const CallFunction& kernel) try {
  arena_.cover(file_, request["arena"]);
  const auto tensors = [&](const char* key) { return read_tensors(request[key], arena_.data()); };
  const Call call{request["call"],
                  tensors("inputs"),
                  tensors("outputs"),
                  tensors("saved"),
                  {arena_.data(), static_cast<size_t>(arena_.size())},
                  request["used"]};
  naming_.inputs = request["names"][0];
  naming_.outputs = request["names"][1];
  naming_.saved = request["names"][2];
  if (!is_guarded_) return outcome_message(kernel(call));
  const Fence fence = request["fence"];
  if (fence == Fence::kNone) return outcome_message(call_between_poison(call, naming_, kernel));
  const FencedOutcome fenced =
      call_against_fences(call, naming_, kernel, fence, request["patience"]);
  Message reply = outcome_message(fenced.outcome);
  if (!fenced.tensor.empty()) reply["overread"] = Message::array({fenced.tensor, fenced.place});
  return reply;
} catch (const std::exception& error) {
  return outcome_message(
      {Outcome::Status::kCrashed, std::string("the kernel threw an exception: ") + error.what()});
}

}  // namespace opcheck
