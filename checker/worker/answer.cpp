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

CallServer::CallServer(int arena, const std::atomic<bool>* is_spoilt)
    : file_(arena), process_(getpid()), is_spoilt_(is_spoilt) {}

void CallServer::open(const Message& request) {
  naming_.op = request["op"];
  naming_.is_forward = request["forward"];
  is_guarded_ = request["guarded"];
}

std::string CallServer::answer(const Message& request, const CallFunction& kernel) {
  const femode_t before = float_mode();
  const FencedOutcome made = call(request, kernel);
  if (getpid() != process_) _exit(0);  // a child of the kernel's, which returned too
  const femode_t after = float_mode();
  fesetmode(&before);
  Message more;
  if ((is_spoilt_ != nullptr && *is_spoilt_) || std::memcmp(&before, &after, sizeof before) != 0)
    more["spoilt"] = true;
  if (!made.tensor.empty()) more["overread"] = Message::array({made.tensor, made.place});
  return outcome_text(made.outcome, std::move(more));
}

void CallServer::take_places(const Message& places) {
  arena_.cover(file_, places["arena"]);
  const auto tensors = [&](const char* key) { return read_tensors(places[key], arena_.data()); };
  placed_ = {.inputs = tensors("inputs"),
             .outputs = tensors("outputs"),
             .saved = tensors("saved"),
             .arena = {arena_.data(), static_cast<size_t>(arena_.size())},
             .used = places["used"]};
  size_t next = 0;
  for (auto& [name, size] : naming_.dimensions) size = places["dims"].at(next++);
}

void CallServer::take_naming(const Message& naming) {
  naming_.inputs = naming["inputs"];
  naming_.outputs = naming["outputs"];
  naming_.saved = naming["saved"];
  naming_.dimensions = naming["dims"];
  naming_.attributes.clear();
  for (const Message& each : naming["attrs"]) {
    // JSON has no infinity, so the number comes as its bits.
    naming_.attributes.push_back(
        {each[0], each[1], std::bit_cast<double>(each[2].get<uint64_t>())});
  }
}

FencedOutcome CallServer::call(const Message& request, const CallFunction& kernel) try {
  if (request.contains("naming")) take_naming(request["naming"]);
  if (request.contains("places")) take_places(request["places"]);
  Call call = placed_;  // A wrong kernel may write to the shapes that it is shown.
  call.order = request["call"];
  if (!is_guarded_) return {kernel(call)};
  if (!request.contains("fence")) return {call_between_poison(call, naming_, kernel)};
  return call_against_fences(call, naming_, kernel, request["fence"], request["patience"]);
} catch (const std::exception& error) {
  return {
      {Outcome::Status::kCrashed, std::string("the kernel threw an exception: ") + error.what()}};
}

}  // namespace opcheck
