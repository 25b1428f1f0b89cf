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
// The elements that the op does not read hold NaN.
Findings check_nan_unread(const Verification& verification);
// An element-wise op gets numbers of every size, and a NaN or an infinity must not vanish.
Findings check_special_values(const Verification& verification);
// Elements lie on the op's thresholds, where a slope must be between those of the two sides.
Findings check_kinks(const Verification& verification);
// A function of one input gets every value.
Findings check_every_value(const Verification& verification);
// Rows keep their bits in other batches.
Findings check_batches(const Verification& verification);
// Each autotuning configuration; on the emulator also threads in the reverse order, and other
// garbage.
Findings check_emulated_choices(const Verification& verification);
// Each tensor ends at a page that cannot be read.
Findings check_guard_pages(const Verification& verification);

}  // namespace opcheck
