// Turns what a Check has set into a spec.
#pragma once

#include <opcheck/caller.h>

#include <string>

namespace opcheck {

// These throw Error. The first is for a job without a spec file.
std::string spec_of(const opcheck_job& job);
// As specs/front_ends.h takes them.
std::string changes_of(const opcheck_job& job);

// The highest of the orders in a job's bits; negative if there is none.
int highest_order(uint32_t orders);
// "forward", "backward", "backward(2)", "jvp" and so on.
std::string function_name(int order, bool is_jvp);

}  // namespace opcheck
