// The calls after the first. Each check stops at its first failure.
#pragma once

#include "checker/checks/verification.h"

namespace opcheck {

// All of them, until one fails: those below, other layouts and equal bits.
Findings check_later_calls(const Verification& verification);

// A call of order 0 is made again as training makes it, and under no_grad.
Findings check_grad_modes(const Verification& verification, const Invocation& call);
// Results that the kernel adds to start with other values than zero.
Findings check_accumulation(const Verification& verification);
// Another forward pass comes between the first and its backward pass.
Findings check_interleaved(const Verification& verification);
// Sums of products are computed on small integers.
Findings check_integers(const Verification& verification, int order);
// That, new random values, and fewer gradients.
Findings check_new_data(const Verification& verification);
// Results of a few elements are computed on enough data to show a bias.
Findings check_few_elements(const Verification& verification);
// Cotangents are expanded and transposed, as autograd sends them.
Findings check_autograd_layouts(const Verification& verification);
// The arguments of activations reach into their tails.
Findings check_tails(const Verification& verification);
// One row of an input holds NaN, and the results of the other rows must stay as they were.
Findings check_nan_rows(const Verification& verification);
// On the emulator: each autotuning configuration, threads in the reverse order, and other garbage.
Findings check_emulated_choices(const Verification& verification);
// Each tensor ends at a page that cannot be read.
Findings check_guard_pages(const Verification& verification);

}  // namespace opcheck
