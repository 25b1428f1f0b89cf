// The calls that vary what a real card, or an autotuner, would choose by itself.
#include "checker/checks/variations.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

Invocation varied(Invocation call, const std::string& how) {
  call.run += call.run.empty() ? how : ", " + how;
  return call;
}

Findings check_other_garbage(const Verification& verification, const Invocation& before) {
  Findings found;
  for (const uint8_t garbage : std::span(emulator::kGarbageBytes).subspan(1)) {
    if (!before.seen.outcome.has_read_garbage() || found.failed()) break;
    Invocation invocation = varied(before, "with different garbage in uninitialised memory");
    invocation.plan.emulation.garbage = garbage;
    found += verification.call_claimed(invocation);
  }
  return found;
}

Findings check_open_choices(const Verification& verification, const Invocation& before) {
  if (verification.target.device != Device::kEmulated) return {};
  Findings found = check_other_garbage(verification, before);
  Invocation reversed = varied(before, "with blocks and warps in the reverse order");
  reversed.plan.emulation.is_reversed = true;
  if (!found.failed()) found += verification.call_claimed(reversed);
  if (!found.failed()) found += check_other_garbage(verification, reversed);
  return found;
}

Findings check_configuration(const Verification& verification, int order, int configuration) {
  Invocation invocation =
      varied(verification.first[order], cat("with autotuning configuration ", configuration + 1));
  invocation.plan.configuration = configuration;
  Findings found = verification.call_claimed(invocation);
  if (!found.failed()) found += check_open_choices(verification, invocation);
  if (found.failed())
    found.hints.push_back("the configuration that fails: " + join(invocation.seen.chosen, "; "));
  return found;
}

}  // namespace

Findings check_emulated_choices(const Verification& verification) {
  return for_each_order(verification, [&](int order) {
    const Invocation& first = verification.first[order];
    Findings found = check_open_choices(verification, first);
    for (int i = 1; i < first.seen.configurations && !found.failed(); ++i)
      found += check_configuration(verification, order, i);
    return found;
  });
}

}  // namespace opcheck
