// The calls after the first. They stop at the first failure, which diagnosis then takes up.
#pragma once

#include "checker/checks/verification.h"

namespace opcheck {

// All of them: those below, new data, integers, fewer gradients, other layouts and equal bits.
void run_variations(Verification& verification);

// Calls `first_calls`. Where a core would idle, it works out the results of later calls meanwhile.
void work_ahead_during(Verification& verification, int highest_order,
                       const std::function<void()>& first_calls);

// Results that the kernel adds to start with other values than zero.
void run_accumulation(Verification& verification);
// Another forward pass comes between the first and its backward pass.
void run_interleaved(Verification& verification);
// Cotangents are expanded and transposed, as autograd sends them.
void run_autograd_layouts(Verification& verification);
// The arguments of activations reach into their tails.
void run_tails(Verification& verification);
// The data for that, from the case's own inputs.
TailData& data_in_tails(Verification& verification, const Arrays& inputs);
// A call of order 0 is made again as training makes it, and under no_grad.
void run_grad_modes(Verification& verification, const Invocation& call);
// Results of a few elements are computed on enough data to show a bias.
void run_few_elements(Verification& verification);
// One row of an input holds NaN, and the results of the other rows must stay as they were.
void run_nan_rows(Verification& verification);
// Each tensor ends at a page that cannot be read.
void run_fenced(Verification& verification);

// Such a case gets fewer calls, and no second reference where it can do without.
bool is_large(const Program& program);

// Makes a call that the case asks for. If the kernel does not support it, the case is inconclusive.
void call_claimed(Verification& verification, Invocation& invocation);
// Makes the call for each gradient alone, and unless the case is large, for all but each one. With
// up to three, that is every subset. False if that leaves a gradient that no call gave.
bool run_subsets(Verification& verification, const Invocation& whole);
// True if these calls tried the subsets of gradients too.
bool run_new_data(Verification& verification);

}  // namespace opcheck
