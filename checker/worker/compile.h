// Turns an implementation's name into something that a worker can load.
#pragma once

#include "specs/case.h"

namespace opcheck {

struct Target {
  ImplementationName name;
  Device device = Device::kCpu;
  std::filesystem::path library;     // of a plug-in or an aot kernel
  std::string hash;                  // SHA-256 of the user's file
  std::vector<std::string> defined;  // the kernels that its source defines, exported or not
  std::string missing;               // why it cannot run on this machine
};

// Compiles source on demand, in `folder`. The cache is keyed by the compiler, the flags and the
// preprocessed text, so a change to any header is seen. Throws Error with the compiler's words.
Target prepare(const ImplementationName& name, const std::vector<std::string>& flags,
               const std::filesystem::path& folder);

// As 64 hexadecimal digits.
std::string sha256(std::string_view bytes);

}  // namespace opcheck
