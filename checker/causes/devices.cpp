#include "checker/causes/devices.h"

#include "checker/causes/advice.h"

namespace opcheck {
namespace {

Observation called_with(const Verification& verification, const Invocation& call,
                        const CallPlan& plan) {
  return verification.harness.call(call.order, call.inputs, call.saved, plan);
}

bool ends_alike(const Observation& a, const Observation& b) {
  const auto are_equal = [](const Values& x, const Values& y) {
    return !x || count_if(differs, x, y) == 0;
  };
  return a.outcome.status == b.outcome.status &&
         std::ranges::equal(a.outputs, b.outputs, are_equal);
}

// The emulator repeats itself bit for bit, so any difference comes from the garbage.
bool depends_on_garbage(const Verification& verification, const Invocation& failure) {
  if (!failure.seen.outcome.has_read_garbage()) return false;
  CallPlan plan = failure.plan;
  if (!ends_alike(failure.seen, called_with(verification, failure, plan))) return false;
  for (const uint8_t garbage : emulator::kGarbageBytes) {
    plan.emulation.garbage = garbage;
    if (garbage != failure.plan.emulation.garbage &&
        !ends_alike(failure.seen, called_with(verification, failure, plan)))
      return true;
  }
  return false;
}

// Two orders of adding may lie on either side of the budget, but not far apart.
bool depends_on_order(const Verification& verification, const Invocation& failure) {
  if (failure.causes || !failure.seen.done() || failure.expected.empty()) return false;
  CallPlan plan = failure.plan;
  plan.emulation.is_reversed = !plan.emulation.is_reversed;
  const Observation other = called_with(verification, failure, plan);
  const auto is_far = [](double x, double y, double allowed) {
    return differs(x, y) && !(std::abs(x - y) <= limits::kBeyondReordering * allowed);
  };
  bool are_far = false;
  for (size_t i = 0; i < other.outputs.size(); ++i) {
    const Values& own = failure.seen.outputs[i];
    are_far = are_far ||
              (own && count_if(is_far, own, other.outputs[i], failure.criterion(i).allowed()) > 0);
  }
  return are_far && ends_alike(failure.seen, called_with(verification, failure, failure.plan));
}

std::vector<Cause> causes_on_emulator(const Verification& verification, const Invocation& failure) {
  std::vector<Cause> causes;
  const auto add = [&](const std::vector<DeviceFault>& faults, const std::string& only = "") {
    for (const DeviceFault& each : faults) {
      if (only.empty() || each.cause == only) causes.push_back({each.cause, each.text + "."});
    }
  };
  const Outcome& outcome = failure.seen.outcome;
  add(outcome.faults);
  // A read that comes too early finds garbage too, and a kernel that hangs is not run again.
  if (!causes.empty() && contains(std::array{"race", "barrier", "timeout"}, causes[0].cause))
    return causes;
  if (depends_on_garbage(verification, failure)) add(outcome.suspicions, "uninitialised");
  if (!causes.empty() || !depends_on_order(verification, failure)) return causes;
  add(outcome.suspicions, "race");
  if (!causes.empty()) return causes;
  return {{"race",
           "the result depends on the order in which threads run, though their accesses are atomic "
           "or volatile."}};
}

// A card cannot say which stream a kernel ran on. One that does not wait for its inputs gives other
// results once they are ready for the whole device.
std::vector<Cause> causes_on_card(const Verification& verification, const Invocation& failure) {
  if (!verification.target.name.fills_buffers() || verification.spec().stream == Stream::kDefault ||
      !failure.seen.done() || failure.causes || !failure.seen.faults.empty())
    return {};
  CallPlan plan = failure.plan;
  plan.uses_default_stream = true;
  const Observation ready = called_with(verification, failure, plan);
  if (!ready.done() || ends_alike(failure.seen, ready) ||
      !ends_alike(failure.seen, called_with(verification, failure, failure.plan)))
    return {};
  return {
      {"stream",
       "the kernel does not wait for the call's stream, so it runs before its inputs are ready."}};
}

}  // namespace

std::vector<Cause> device_causes(const Verification& verification, const Invocation& failure,
                                 const VerifyOptions& options) {
  if (verification.target.device == Device::kCpu) return {};
  std::vector<Cause> causes = verification.target.device == Device::kEmulated
                                  ? causes_on_emulator(verification, failure)
                                  : causes_on_card(verification, failure);
  if (!causes.empty() && causes[0].cause == "stream")
    causes[0].allow = stream_line(verification, options);
  return causes;
}

}  // namespace opcheck
