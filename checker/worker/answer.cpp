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

CallServer::CallServer(int arena, const std::atomic<bool>* is_contaminated)
    : file_(arena), process_(getpid()), is_contaminated_(is_contaminated) {}

void CallServer::open(const Message& request) {
  naming_.op = request["op"];
  naming_.is_forward = request["forward"];
  is_guarded_ = request["guarded"];
}

Message CallServer::answer(const Message& request, const CallFunction& kernel) {
  const femode_t before = float_mode();
  const GuardedOutcome made = call(request, kernel);
  if (getpid() != process_) _exit(0);  // a child of the kernel's, which returned too
  const femode_t after = float_mode();
  fesetmode(&before);
  Message reply = outcome_message(made.outcome);
  if ((is_contaminated_ != nullptr && *is_contaminated_) ||
      std::memcmp(&before, &after, sizeof before) != 0)
    reply["contaminated"] = true;
  if (!made.tensor.empty()) reply["overread"] = Message::array({made.tensor, made.place});
  return reply;
}

void CallServer::take_naming(const Message& naming) {
  naming["inputs"].get_to(naming_.inputs);
  naming["outputs"].get_to(naming_.outputs);
  naming["saved"].get_to(naming_.saved);
  naming_.dimensions = naming["dims"];
  naming_.attributes.clear();
  for (const Message& each : naming["attrs"]) {
    // JSON has no infinity, so the number comes as its bits.
    naming_.attributes.push_back(
        {each[0], each[1], std::bit_cast<double>(each[2].get<uint64_t>())});
  }
}

GuardedOutcome CallServer::call(const Message& request, const CallFunction& kernel) try {
  if (request.contains("naming")) take_naming(request["naming"]);
  naming_.reads_past = request["reads_past"];
  arena_.cover(file_, request["arena"]);
  const auto tensors = [&](const char* key) { return read_tensors(request[key], arena_.data()); };
  Call call{request["call"],
            tensors("inputs"),
            tensors("outputs"),
            tensors("saved"),
            {arena_.data(), static_cast<size_t>(arena_.size())},
            request["used"]};
  call.uses_default_stream = request.value("default_stream", false);
  if (request.contains("emulation")) {
    const Message& settings = request["emulation"];
    call.emulation = {.garbage = settings["garbage"],
                      .is_reversed = settings["is_reversed"],
                      .seconds = settings["seconds"]};
    request["names"].get_to(call.names);
  }
  if (!is_guarded_) return {kernel(call)};
  if (!request.contains("guard_page")) return {call_between_poison(call, naming_, kernel)};
  return call_against_guard_pages(call, naming_, kernel, request["guard_page"],
                                  request["patience"]);
} catch (const std::exception& error) {
  return {
      {Outcome::Status::kCrashed, std::string("the kernel threw an exception: ") + error.what()}};
}

}  // namespace opcheck
