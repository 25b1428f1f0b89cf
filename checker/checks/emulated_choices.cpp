// The calls that vary what a real card, or an autotuner, would choose by itself.
#include "checker/checks/variations.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

Findings check_other_garbage(const Verification& verification, const Invocation& before) {
  Findings found;
  for (const uint8_t garbage : limits::kOtherGarbage) {
    if (before.seen.outcome.garbage_reads.empty() || found.failed()) break;
    Invocation invocation = before;
    invocation.run = cat(before.run, before.run.empty() ? "" : ", ", "with other garbage in unwritten memory");
    invocation.plan.emulation.garbage = garbage;
    found += verification.call_claimed(invocation);
  }
  return found;
}

Findings check_configuration(const Verification& verification, int order, int configuration) {
  Invocation invocation = verification.first[order];
  invocation.run = cat("with autotuning configuration ", configuration + 1);
  invocation.plan.configuration = configuration;
  Findings found = verification.call_claimed(invocation);
  if (found.failed()) found.hints.push_back("the configuration that fails: " + join(invocation.seen.chosen, "; "));
  return found.failed() ? found : found += check_other_garbage(verification, invocation);
}

}  // namespace

Findings check_emulated_choices(const Verification& verification) {
  if (verification.target.device != Device::kEmulated) return {};
  return for_each_order(verification, [&](int order) {
    const Invocation& first = verification.first[order];
    Findings found = check_other_garbage(verification, first);
    Invocation reversed = first;
    reversed.run = "with blocks and warps in the reverse order";
    reversed.plan.emulation.is_reversed = true;
    if (!found.failed()) found += verification.call_claimed(reversed);
    for (int i = 1; i < first.seen.configurations && !found.failed(); ++i)
      found += check_configuration(verification, order, i);
    return found;
  });
}

}  // namespace opcheck
