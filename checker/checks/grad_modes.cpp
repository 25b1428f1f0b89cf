// A forward pass can tell whether it is being trained, and kernels take other paths when it is:
// they save tensors, fuse the gradient into a loss, or switch to an inference routine under
// no_grad.
#include "checker/budget/cost.h"
#include "checker/checks/variations.h"
#include "ops/support/text.h"

namespace opcheck {
namespace {

// In a case that is about gradients, a result that the reference detaches must be detached.
Findings check_attached(const Verification& verification, Invocation& call) {
  const Case& c = verification.spec();
  const auto is_trained = [](const auto& entry) { return entry.second.is_trained; };
  if (c.order == 0 && (c.order_stated || std::ranges::none_of(c.sources, is_trained))) return {};
  Findings found;
  call.causes.emplace();
  for (const std::string& name : call.seen.attached) {
    found.add("reference", call, name,
              {.status = Status::kFailed,
               .worst_ratio = kInfinity,
               .message = "it carries a gradient, but the reference's result is detached"});
  }
  return found;
}

Invocation in_mode(const Invocation& own, GradMode mode, const std::string& words) {
  Invocation call = own;
  call.run += cat(own.run.empty() ? "" : ", ", words);
  call.plan.grad_mode = mode;
  return call;
}

Findings check_training(const Verification& verification, const Invocation& own,
                        std::vector<size_t> trained, const std::string& words) {
  Invocation call = in_mode(own, GradMode::kTraining, words);
  call.plan.trained = std::move(trained);
  call.seen = verification.harness.call(0, call.inputs, {}, call.plan);
  // A kernel without a backward pass may refuse to be trained. It is then used for inference only,
  // and what it overwrites on the way to a gradient does not matter either.
  const bool is_for_inference = verification.orders() < 2;
  if (is_for_inference && call.seen.outcome.status == Outcome::Status::kError) return {};
  if (is_for_inference)
    std::erase_if(call.seen.faults,
                  [](const MemoryFault& x) { return x.cause == "input_changed"; });
  Findings found = verification.examine(call);
  return found += check_attached(verification, call);
}

}  // namespace

Findings check_grad_modes(const Verification& verification, const Invocation& call) {
  const Support& support = verification.harness.support();
  const std::vector<Slot>& slots = verification.program().at_order(0).inputs;
  std::vector<size_t> trained;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i].differentiable) trained.push_back(i);
  }
  Findings found;
  if (support.has_training_mode && !trained.empty())
    found += check_training(verification, call, trained, "when its inputs require gradients");
  if (support.has_no_grad_mode && !found.failed()) {
    Invocation without = in_mode(call, GradMode::kNoGrad, "under no_grad");
    found += verification.call(without);
  }
  if (!support.has_training_mode || !call.run.empty() || trained.size() < 2 ||
      verification.orders() < 2 || is_large(verification.program()))
    return found;
  trained.resize(std::min<size_t>(trained.size(), limits::kMostGradientsAlone));
  for (const size_t i : trained) {
    if (!found.failed())
      found += check_training(verification, call, {i},
                              cat("when only ", slots[i].name, " requires a gradient"));
  }
  return found;
}

}  // namespace opcheck
