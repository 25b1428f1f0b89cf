// Kernels in shared libraries.
#pragma once

#include "ops/implementations/plugin/kernel_call.h"
#include "ops/implementations/plugin/shared_library.h"

namespace opcheck {

// Kernels written against opcheck/plugin.h. The caller keeps `naming` true throughout.
std::unique_ptr<Implementation> make_plugin(SharedLibrary library, const Naming& naming);

// One function with the signature of MindSpore's ahead-of-time custom ops.
std::unique_ptr<Implementation> make_aot(const SharedLibrary& library, const std::string& function);

}  // namespace opcheck
