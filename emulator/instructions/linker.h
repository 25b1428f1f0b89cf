// Turns a kernel of a module, and the functions that it may call, into code that can run.
#pragma once

#include <map>

#include "emulator/machine/code.h"

namespace opcheck::emulator {

// Those of a module's global and constant variables, and of its functions.
using Addresses = std::map<std::string_view, uint64_t>;

// A statement that the emulator does not know stops the kernel only if a thread executes it.
Kernel link_kernel(const ptx::Module& module, const ptx::Function& function,
                   const Addresses& addresses);

}  // namespace opcheck::emulator
