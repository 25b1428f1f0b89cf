// Python processes: those that serve a framework's kernels, and those that import references.
#pragma once

#include "checker/worker/worker.h"
#include "specs/references.h"

namespace opcheck {

// `opcheck.check` and `opcheck::Check` serve calls themselves, on descriptors named in the
// environment.
std::optional<Descriptor> callers(const char* variable);

std::unique_ptr<Worker> start_worker(const ImplementationName& name, int arena,
                                     const std::filesystem::path& library = {});

// They start a Python when one is first needed, and so must be used first on the main thread.
AskPython python_importers();

}  // namespace opcheck
